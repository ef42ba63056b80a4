//! Describes how the values of a type lie in memory, as far as finding their pointers needs that.

use std::rc::Rc;
use std::sync::Arc;

use crate::model::library_internals::Known;
use crate::model::pointer::{PointerKind, Step};
use crate::observe::dwarf::Entry;

pub struct Type {
    /// Its path and its arguments, as reports write them. A closure or an `async` body has the
    /// name of its function.
    pub name: Arc<str>,
    pub entry: Entry,
    pub size: u64,
    pub shape: Shape,
    pub known: Option<Known>,
    /// The step that names it in a path, if it is one of the standard library's containers.
    pub container: Option<Rc<Step>>,
}

pub enum Shape {
    /// Anything may be in it.
    Opaque,
    Number,
    /// The pointee is `None` for `void`, and for a struct that nothing defines.
    Pointer {
        kind: PointerKind,
        pointee: Option<Entry>,
        metadata: Metadata,
    },
    Struct(Vec<Field>),
    Union(Vec<Field>),
    Enum {
        tag: Tag,
        variants: Vec<Variant>,
    },
    Array(Entry),
    /// A `Vec` or a `VecDeque`, with the offsets of its words.
    Sequence {
        element: Entry,
        pointer: u64,
        capacity: u64,
        length: u64,
        head: Option<u64>,
    },
    /// hashbrown's table, with the offsets of its words.
    Table {
        element: Entry,
        control: u64,
        bucket_mask: u64,
        items: u64,
    },
}

/// What the word after a pointer holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Metadata {
    None,
    Length,
    Vtable,
}

#[derive(Clone)]
pub struct Field {
    pub name: &'static str,
    pub offset: u64,
    pub size: u64,
    pub type_entry: Entry,
    /// The step that names it in a path, unless its type is only a wrapper.
    pub step: Option<Rc<Step>>,
    /// What the raw pointers in it mean, if its type says so.
    pub pointer_kind: Option<PointerKind>,
}

impl Field {
    pub fn contains(&self, offset: u64) -> bool {
        offset.wrapping_sub(self.offset) < self.size
    }
}

/// The bits of an enum that tell its variant. An enum with one variant has none.
#[derive(Clone, Copy, Default)]
pub struct Tag {
    pub offset: u64,
    pub mask: u64,
}

pub struct Variant {
    pub name: &'static str,
    /// Its tag, or `None` for the variant that has all other values.
    pub value: Option<u64>,
    pub fields: Vec<Field>,
    /// Its declaration. In an `async` body, that is where it waits.
    pub entry: Entry,
}

impl Type {
    /// Lists the fields of a struct.
    pub fn fields(&self) -> &[Field] {
        match &self.shape {
            Shape::Struct(fields) => fields,
            _ => &[],
        }
    }

    pub fn field(&self, name: &str) -> Option<&Field> {
        self.fields().iter().find(|field| field.name == name)
    }

    /// Returns the live variant of an enum, given a reader of the word at each offset.
    pub fn live_variant(&self, word_at: impl FnOnce(u64) -> u64) -> Option<&Variant> {
        let Shape::Enum { tag, variants } = &self.shape else { return None };
        let value = word_at(tag.offset) & tag.mask;
        let is_live = |variant: &&Variant| variant.value.is_some_and(|own| own & tag.mask == value);
        let other = || variants.iter().find(|variant| variant.value.is_none());
        variants.iter().find(is_live).or_else(other)
    }

    /// Whether it is the state of an `async` function or block.
    pub fn is_async_body(&self) -> bool {
        self.entry.name().is_some_and(|name| name.starts_with("{async"))
    }
}
