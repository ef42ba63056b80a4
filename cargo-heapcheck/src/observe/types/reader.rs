//! Makes layouts from the entries of types, each when it is first needed.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::layout::{Field, Metadata, Shape, Tag, Type, Variant};
use crate::model::executors;
use crate::model::library_internals::{self as internals, Known};
use crate::model::names;
use crate::model::pointer::{PointerKind, Step};
use crate::model::stack::{Frame, Origin};
use crate::observe::dwarf::Entry;
use crate::observe::elf;
use crate::observe::symbols::Symbols;

/// How deep the fields of a container are searched for its pointer and its length.
const DEEPEST_FIELD: usize = 8;

pub struct TypeReader<'a> {
    symbols: &'a Symbols,
    types: FxHashMap<Entry, Rc<Type>>,
    crates: FxHashMap<&'static str, Origin>,
}

/// What the fields of a type need to know of it.
struct Parent<'a> {
    /// Its path, without arguments.
    path: &'a str,
    name: &'a Arc<str>,
    origin: Origin,
    /// Whether paths name its fields.
    has_steps: bool,
}

impl<'a> TypeReader<'a> {
    pub fn new(symbols: &'a Symbols) -> Self {
        Self { symbols, types: FxHashMap::default(), crates: FxHashMap::default() }
    }

    pub fn get(&mut self, entry: Entry) -> Rc<Type> {
        if let Some(known) = self.types.get(&entry) {
            return Rc::clone(known);
        }
        let read = Rc::new(self.read(entry));
        self.types.insert(entry, Rc::clone(&read));
        read
    }

    /// Tells whose a type, a variable or a function is.
    pub fn origin(&mut self, entry: Entry) -> Origin {
        let namespace = entry.namespace();
        if names::is_standard(namespace) || namespace.starts_with("__gnu_cxx::") {
            return Origin::Runtime;
        }
        if !entry.is_rust() {
            return declared_at(entry, None, self.symbols).origin;
        }
        // Rust's types say nothing of their files. Tuples and the like have no crate.
        let Some((package, _)) = namespace.split_once("::") else { return Origin::Runtime };
        *self.crates.entry(package).or_insert_with(|| {
            let functions = entry.catalog.functions_of(package);
            let frames =
                functions.map(|function| declared_at(function, function.symbol(), self.symbols));
            frames.map(|frame| frame.origin).min().unwrap_or(Origin::Library)
        })
    }

    /// Returns the place at which an `async` body waits while it is in this variant.
    pub fn frame(&mut self, body: Entry, variant: Entry) -> Frame {
        let function = body.function_of_closure();
        let declaration =
            function.and_then(|function| awaitee_in(function, variant)).unwrap_or(variant);
        let frame = declared_at(declaration, function.and_then(Entry::symbol), self.symbols);
        Frame { function: Some(Arc::clone(&self.get(body).name)), address: None, ..frame }
    }

    fn read(&mut self, entry: Entry) -> Type {
        let whole_path = entry.path();
        let (path, _) = names::arguments(&whole_path);
        let name: Arc<str> = match entry.function_of_closure().and_then(Entry::symbol) {
            Some(symbol) => names::plain_function(&elf::demangle(symbol)),
            _ if entry.is_rust() => names::simple_type(&whole_path),
            _ => whole_path.clone(),
        }
        .into();
        let origin = self.origin(entry);
        let has_steps = match origin {
            Origin::User => true,
            Origin::Library => !internals::is_wrapper(path),
            Origin::Runtime => false,
        };
        let parent = Parent { path, name: &name, origin, has_steps: has_steps && !name.is_empty() };
        let known = internals::known(path);
        let is_container = origin == Origin::Runtime && internals::is_container(path);
        Type {
            shape: shape(entry.without_alias(), &parent, known),
            container: is_container
                .then(|| Rc::new(Step::Container { type_name: Arc::clone(&name) })),
            name,
            entry,
            size: entry.size(),
            known,
        }
    }

    /// Makes the type of a task's block in async-task, which reckons that layout itself. `parts` is
    /// the struct with which it points into the block.
    pub fn async_task(&mut self, parts: Entry, size: u64) -> Option<Type> {
        let parts = self.get(parts);
        let part = |name: &'static str| {
            let type_entry = parts.field(name)?.type_entry.type_entry()?;
            let size = type_entry.size();
            Some(Field { name, offset: 0, size, type_entry, step: None, pointer_kind: None })
        };
        let [header, mut schedule, mut future, mut output] =
            [part("header")?, part("schedule")?, part("future")?, part("output")?];
        schedule.offset = header.size.next_multiple_of(schedule.type_entry.alignment());
        let alignment = future.type_entry.alignment().max(output.type_entry.alignment());
        future.offset = (schedule.offset + schedule.size).next_multiple_of(alignment);
        output.offset = future.offset;
        let offset = self.offset_of(header.type_entry, internals::ASYNC_TASK_STATE)?;
        let variant = |name, value, content: Option<Field>| {
            let fields = content.into_iter().chain([header.clone(), schedule.clone()]).collect();
            Variant { name, value, fields, entry: parts.entry }
        };
        let (completed, closed) = (internals::ASYNC_TASK_COMPLETED, internals::ASYNC_TASK_CLOSED);
        let variants = vec![
            variant(executors::RUNNING_STAGE, Some(0), Some(future)),
            variant("Finished", Some(completed), Some(output)),
            variant("Closed", None, None),
        ];
        Some(Type {
            name: Arc::clone(&parts.name),
            entry: parts.entry,
            size,
            shape: Shape::Enum { tag: Tag { offset, mask: completed | closed }, variants },
            known: Some(Known::TaskStage),
            container: None,
        })
    }

    /// Finds a field of a struct, or of the structs that it contains.
    fn offset_of(&mut self, entry: Entry, name: &str) -> Option<u64> {
        let value = self.get(entry);
        value.field(name).map(|field| field.offset).or_else(|| {
            let mut fields = value.fields().iter();
            fields.find_map(|field| Some(field.offset + self.offset_of(field.type_entry, name)?))
        })
    }
}

/// Makes the frame for the line that declares an entry, in the function with this symbol.
fn declared_at(entry: Entry, symbol: Option<&str>, symbols: &Symbols) -> Frame {
    symbols.frame(&entry.catalog.module, entry.declaration(symbol))
}

/// Finds the variable for what a variant awaits, if the `.await` is in a macro from another file.
/// The variant then has the macro's own line, as in `select!`, and the variable that of its use.
fn awaitee_in(function: Entry, variant: Entry) -> Option<Entry> {
    if variant.declaration(None).file == function.declaration(None).file {
        return None;
    }
    let awaited = |entry: &Entry| {
        entry.type_entry().filter(|_| entry.name() == Some(internals::AWAITEE)).map(Entry::path)
    };
    let wanted = variant.type_entry()?.children().iter().rev().find_map(awaited)?;
    function.variables().into_iter().find(|variable| awaited(variable).as_ref() == Some(&wanted))
}

fn shape(entry: Entry, parent: &Parent, known: Option<Known>) -> Shape {
    match entry.tag() {
        gimli::DW_TAG_base_type | gimli::DW_TAG_enumeration_type => Shape::Number,
        gimli::DW_TAG_array_type => match entry.type_entry() {
            // C keeps values of any type in arrays of `char`.
            Some(element) if entry.is_rust() || element.size() > 1 => Shape::Array(element),
            _ => Shape::Opaque,
        },
        gimli::DW_TAG_union_type => Shape::Union(fields(entry, parent)),
        gimli::DW_TAG_structure_type | gimli::DW_TAG_class_type => match known {
            Some(Known::Sequence) => sequence(entry).unwrap_or(Shape::Opaque),
            Some(Known::Address) => Shape::Pointer {
                kind: PointerKind::Raw,
                pointee: entry.type_argument("T"),
                metadata: Metadata::None,
            },
            Some(Known::Table) => table(entry).unwrap_or(Shape::Opaque),
            _ => match entry.children_with(gimli::DW_TAG_variant_part).next() {
                Some(part) => enumeration(part, parent),
                None => wide_pointer(entry).unwrap_or_else(|| Shape::Struct(fields(entry, parent))),
            },
        },
        _ if entry.is_pointer() => Shape::Pointer {
            kind: kind_of_pointer(entry),
            pointee: entry.type_entry(),
            metadata: Metadata::None,
        },
        _ => Shape::Opaque,
    }
}

fn kind_of_pointer(entry: Entry) -> PointerKind {
    match entry.name() {
        Some(name) if name.starts_with("alloc::boxed::Box<") => PointerKind::Owning,
        Some(name) if name.starts_with('&') => PointerKind::Borrowed,
        _ => PointerKind::Raw,
    }
}

/// Recognises Rust's pointer to a slice or a trait object, which is described as a struct.
fn wide_pointer(entry: Entry) -> Option<Shape> {
    let members = Vec::from_iter(entry.children_with(gimli::DW_TAG_member));
    let [pointer, second] = members[..] else { return None };
    let metadata = match (pointer.name()?, second.name()?) {
        ("data_ptr", "length") => Metadata::Length,
        ("pointer", "vtable") => Metadata::Vtable,
        _ => return None,
    };
    let pointee = pointer.type_entry()?.type_entry();
    let is_pointer = entry.is_rust() && entry.namespace().is_empty();
    is_pointer.then(|| Shape::Pointer { kind: kind_of_pointer(entry), pointee, metadata })
}

fn fields(entry: Entry, parent: &Parent) -> Vec<Field> {
    let mut fields = Vec::new();
    for member in entry.children() {
        let is_field = [gimli::DW_TAG_member, gimli::DW_TAG_inheritance].contains(&member.tag())
            && member.attribute(gimli::DW_AT_declaration).is_none()
            && member.attribute(gimli::DW_AT_bit_size).is_none();
        let Some(type_entry) = member.type_entry().filter(|_| is_field) else { continue };
        let name = member.name().unwrap_or_default();
        fields.push(Field {
            name,
            offset: member.number(gimli::DW_AT_data_member_location).unwrap_or(0),
            size: type_entry.size(),
            type_entry,
            step: step(parent, name),
            pointer_kind: internals::pointer_kind(parent.path, name),
        });
    }
    fields
}

/// Returns the step for a field. The compiler calls a tuple's first one `__0`, and a variable that a
/// closure borrows `_ref__name`.
fn step(parent: &Parent, field: &str) -> Option<Rc<Step>> {
    if !parent.has_steps || field.is_empty() || field == internals::AWAITEE {
        return None;
    }
    let index = field.strip_prefix("__").filter(|index| index.parse::<u32>().is_ok());
    let field = index.or(field.strip_prefix("_ref__")).unwrap_or(field).into();
    Some(Rc::new(Step::Field { type_name: Arc::clone(parent.name), field, origin: parent.origin }))
}

fn enumeration(part: Entry, parent: &Parent) -> Shape {
    let tag = part.reference(gimli::DW_AT_discr).map_or(Tag::default(), |member| {
        let bytes = member.type_entry().map_or(8, Entry::size).clamp(1, 8);
        let offset = member.number(gimli::DW_AT_data_member_location).unwrap_or(0);
        Tag { offset, mask: u64::MAX >> (64 - 8 * bytes) }
    });
    let mut variants = Vec::new();
    for variant in part.children_with(gimli::DW_TAG_variant) {
        let Some(entry) = variant.children_with(gimli::DW_TAG_member).next() else { continue };
        let Some(content) = entry.type_entry() else { continue };
        let (name, mut fields) = (content.name().unwrap_or_default(), fields(content, parent));
        if let [only] = &mut fields[..]
            && only.name == "__0"
            && !parent.path.ends_with('}')
        {
            only.step = step(parent, name);
        }
        let value = variant.number(gimli::DW_AT_discr_value);
        variants.push(Variant { name, value, fields, entry });
    }
    Shape::Enum { tag, variants }
}

/// Returns the offset of the field of this name in a struct, or else in one of its fields.
fn offset_of(entry: Entry, name: &str, depth: usize) -> Option<u64> {
    let members = Vec::from_iter(entry.children_with(gimli::DW_TAG_member));
    let offset = |member: &Entry| member.number(gimli::DW_AT_data_member_location);
    if let Some(member) = members.iter().find(|member| member.name() == Some(name)) {
        return offset(member);
    }
    members.iter().find_map(|member| {
        offset(member)?.checked_add(offset_of(member.type_entry()?, name, depth.checked_sub(1)?)?)
    })
}

fn sequence(entry: Entry) -> Option<Shape> {
    let offset = |name| offset_of(entry, name, DEEPEST_FIELD);
    Some(Shape::Sequence {
        element: entry.type_argument("T")?,
        pointer: offset("ptr")?,
        capacity: offset("cap")?,
        length: offset("len")?,
        head: offset_of(entry, "head", 0),
    })
}

fn table(entry: Entry) -> Option<Shape> {
    let offset = |name| offset_of(entry, name, DEEPEST_FIELD);
    Some(Shape::Table {
        element: entry.type_argument("T")?,
        control: offset("ctrl")?,
        bucket_mask: offset("bucket_mask")?,
        items: offset("items")?,
    })
}
