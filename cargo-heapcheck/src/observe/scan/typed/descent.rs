//! Goes down from a value, through its live fields, to what lies at one address in it.

use std::ops::Range;
use std::rc::Rc;

use super::view::{Slots, View};
use crate::model::library_internals::Known;
use crate::model::pointer::{PointerKind, Step};
use crate::observe::dwarf::Entry;
use crate::observe::scan::pages::Pages;
use crate::observe::types::{Field, Metadata, Shape, Type, TypeReader};

/// The deepest nesting that is followed. Only damaged debug info has types that contain themselves.
const DEEPEST: usize = 256;

/// What a word is, by the type of the value that it is in.
#[derive(Clone)]
pub struct Word {
    pub kind: PointerKind,
    pub target: Target,
    /// Whether it is in a union or a slot that may not be in use.
    pub is_doubtful: bool,
}

/// What a word's type says of the block that it points to.
#[derive(Clone)]
pub enum Target {
    Unknown,
    Value {
        pointee: Entry,
        metadata: Metadata,
    },
    /// A buffer, of which so many bytes are in use from there on.
    Bytes(u64),
    /// The buffer of a container, which must span these addresses.
    Buffer {
        view: View,
        span: Range<u64>,
    },
}

impl Word {
    fn plain(kind: PointerKind) -> Self {
        Self { kind, target: Target::Unknown, is_doubtful: false }
    }
}

/// What the values around a field say of it.
#[derive(Clone, Copy, Default)]
struct Context {
    depth: usize,
    pointer_kind: Option<PointerKind>,
    /// Whether a container has been named, whose insides then are not.
    is_in_container: bool,
    /// How many elements of the next array are in use.
    length: Option<u64>,
    /// Whether the next union can be taken to hold its value.
    is_initialised: bool,
}

/// Reads the typed values of a stopped process.
pub struct Descent<'a> {
    pub types: TypeReader<'a>,
    pub pages: Pages<'a>,
    /// The steps to the latest word.
    pub steps: Vec<Rc<Step>>,
    /// Whether the value of an `Rc` without references may be in the middle of being dropped.
    pub is_teardown: bool,
}

impl Descent<'_> {
    /// Tells what the word at an address in a block or a local is.
    pub fn word_in(&mut self, view: &View, address: u64) -> Word {
        self.steps.clear();
        let Some(slot) = view.slot(address, &mut self.pages) else {
            return Word::plain(PointerKind::Stale);
        };
        let word = self.descend(&view.element, slot, address, Context::default());
        match view.slots {
            Slots::Guessed if word.kind.is_approximate() => {
                self.steps.clear();
                Word::plain(PointerKind::Likely)
            }
            // C has no spare capacity to speak of, and no other way to point to an array.
            Slots::Guessed if !view.element.entry.is_rust() => word,
            Slots::Guessed | Slots::Unknown => Word { is_doubtful: true, ..word },
            _ => word,
        }
    }

    /// Does the same in a static. That starts as zeroes, so what is not initialised has no pointer.
    pub fn word_in_static(&mut self, value: &Type, start: u64, address: u64) -> Word {
        self.steps.clear();
        self.descend(value, start, address, Context { is_initialised: true, ..Context::default() })
    }

    fn descend(&mut self, value: &Type, start: u64, address: u64, mut context: Context) -> Word {
        context.depth += 1;
        if let Some(step) = value.container.as_ref().filter(|_| !context.is_in_container) {
            self.steps.push(Rc::clone(step));
            context.is_in_container = true;
        }
        let offset = address - start;
        match &value.shape {
            _ if context.depth > DEEPEST => Word::plain(PointerKind::Likely),
            Shape::Opaque => Word::plain(PointerKind::Likely),
            &Shape::Pointer { kind, pointee, metadata } if offset == 0 => Word {
                kind: context.pointer_kind.filter(|_| kind == PointerKind::Raw).unwrap_or(kind),
                target: pointee
                    .map_or(Target::Unknown, |pointee| Target::Value { pointee, metadata }),
                is_doubtful: false,
            },
            Shape::Struct(_)
                if value.known == Some(Known::Counts)
                    && !self.is_teardown
                    && self.pages.word(start) == 0 =>
            {
                Word::plain(PointerKind::Stale)
            }
            Shape::Struct(fields) => self.descend_into(value, fields, start, address, context),
            Shape::Enum { .. } => {
                let variant = value.live_variant(|offset| self.pages.word(start + offset));
                let fields = variant.map_or(&[][..], |variant| &variant.fields);
                self.descend_into(value, fields, start, address, context)
            }
            Shape::Union(fields) => self.descend_union(fields, start, address, context),
            &Shape::Array(element) => {
                let element = self.types.get(element);
                let index = offset / element.size.max(1);
                let length = context.length.take();
                if length.is_some_and(|length| index >= length) {
                    return Word::plain(PointerKind::Stale);
                }
                context.is_initialised = length.is_some();
                self.descend(&element, start + index * element.size, address, context)
            }
            &Shape::Sequence { element, pointer, capacity, length, head } if offset == pointer => {
                let mut word = |offset: u64| self.pages.word(start + offset);
                let (first, capacity, length) = (word(pointer), word(capacity), word(length));
                let slots = Slots::Ring { head: head.map_or(0, word), length, capacity };
                let view = View { element: self.types.get(element), start: first, slots };
                let end = first.saturating_add(capacity.saturating_mul(view.element.size));
                buffer(view, first..end, length <= capacity)
            }
            &Shape::Table { element, control, bucket_mask, items } if offset == control => {
                let mut word = |offset: u64| self.pages.word(start + offset);
                let (control, items) = (word(control), word(items));
                let buckets = word(bucket_mask).saturating_add(1);
                let element = self.types.get(element);
                let first = control.saturating_sub(buckets.saturating_mul(element.size));
                let view = View { element, start: first, slots: Slots::Table { buckets, items } };
                buffer(view, first..control.saturating_add(buckets), items <= buckets)
            }
            Shape::Number
            | Shape::Pointer { .. }
            | Shape::Sequence { .. }
            | Shape::Table { .. } => Word::plain(PointerKind::Number),
        }
    }

    fn descend_into(
        &mut self,
        value: &Type,
        fields: &[Field],
        start: u64,
        address: u64,
        mut context: Context,
    ) -> Word {
        let Some(field) = fields.iter().find(|field| field.contains(address - start)) else {
            // C++ may leave the type of a field undescribed, so a gap need not be padding.
            let is_padding = value.entry.is_rust();
            return Word::plain(if is_padding { PointerKind::Stale } else { PointerKind::Likely });
        };
        if value.known == Some(Known::TreeNode) {
            let edges = u64::from(field.name == "edges");
            context.length = self.length_of_node(value, start).map(|length| length + edges);
        }
        let mut word = self.descend_field(field, start, address, context);
        if value.known == Some(Known::ByteView)
            && field.name == "ptr"
            && let Some(length) = value.field("len")
        {
            word.target = Target::Bytes(self.pages.word(start + length.offset));
        }
        word
    }

    fn descend_field(
        &mut self,
        field: &Field,
        start: u64,
        address: u64,
        mut context: Context,
    ) -> Word {
        if let Some(step) = &field.step {
            self.steps.push(Rc::clone(step));
            context.is_in_container = false;
        }
        context.pointer_kind = field.pointer_kind.or(context.pointer_kind);
        let value = self.types.get(field.type_entry);
        self.descend(&value, start + field.offset, address, context)
    }

    /// Takes the first member of a union that has a pointer at the address.
    fn descend_union(
        &mut self,
        fields: &[Field],
        start: u64,
        address: u64,
        context: Context,
    ) -> Word {
        let (steps, mut best) = (self.steps.len(), PointerKind::Stale);
        for field in fields.iter().filter(|field| field.contains(address - start)) {
            let inner = Context { is_initialised: false, ..context };
            let word = self.descend_field(field, start, address, inner);
            if !word.kind.is_approximate() {
                return Word { is_doubtful: word.is_doubtful || !context.is_initialised, ..word };
            }
            best = best.min(word.kind);
            self.steps.truncate(steps);
        }
        Word::plain(best)
    }

    /// Reads the number of keys in a node of a `BTreeMap`. An inner node begins with a leaf.
    fn length_of_node(&mut self, node: &Type, start: u64) -> Option<u64> {
        let leaf = node.field("data").map(|leaf| self.types.get(leaf.type_entry));
        let length = leaf.as_deref().unwrap_or(node).field("len")?;
        Some(self.pages.word(start + length.offset) & u64::from(u16::MAX))
    }
}

fn buffer(view: View, span: Range<u64>, is_consistent: bool) -> Word {
    if !is_consistent {
        return Word::plain(PointerKind::Stale);
    }
    Word { kind: PointerKind::Owning, target: Target::Buffer { view, span }, is_doubtful: false }
}
