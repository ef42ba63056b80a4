//! Says what the debug info makes of a word that points into a block.

use std::sync::Arc;

use super::names;
use super::stack::Origin;

/// How surely, and in what way, a word keeps a block. The surest kind comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PointerKind {
    /// The pointer of a `Box`, or of a container to its buffer.
    Owning,
    /// A strong reference to an `Rc` or an `Arc`.
    Counted,
    /// A raw pointer to a whole value, or any pointer of C.
    Raw,
    /// A pointer to one end of an intrusive list. It holds every member.
    ListEnd,
    /// A pointer from one member of such a list to another.
    Sibling,
    /// A reference, a weak reference, a waker, or a raw pointer to a part of a value.
    Borrowed,
    /// A word in memory whose type is unknown, or a pointer in a slot that may not be in use.
    Likely,
    /// A number, which may be a pointer in disguise.
    Number,
    /// What is left in padding, in spare capacity, or in a variant that is not the live one.
    Stale,
}

impl PointerKind {
    /// Whether its target cannot be freed while it exists.
    pub fn owns(self) -> bool {
        self <= Self::Counted
    }

    /// Whether the word only looks like a pointer.
    pub fn is_approximate(self) -> bool {
        self >= Self::Likely
    }

    /// Whether the word is reason enough to show its target as a part of its holder's leak.
    pub fn can_retain(self) -> bool {
        self <= Self::Likely
    }
}

/// One step on the way from a variable, or from the start of a block, to a pointer in it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Step {
    /// A static or a thread-local by its path, or a local as `function.name`.
    Variable { name: Arc<str>, origin: Origin },
    /// A field of a type. What a closure or an `async` body keeps is a field of its function.
    Field { type_name: Arc<str>, field: Arc<str>, origin: Origin },
    /// One of the standard library's containers.
    Container { type_name: Arc<str> },
}

impl Step {
    /// Returns its name as `held_through` has it. A container has none.
    pub fn path(&self) -> Option<String> {
        match self {
            Self::Variable { name, .. } => Some(name.to_string()),
            Self::Field { type_name, field, .. } => {
                Some(format!("{}.{field}", names::arguments(type_name).0))
            }
            Self::Container { .. } => None,
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::Variable { origin, .. } | Self::Field { origin, .. } => *origin,
            Self::Container { .. } => Origin::Runtime,
        }
    }
}

/// A place that points to blocks. All blocks of one type share theirs.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pointer {
    pub kind: PointerKind,
    pub steps: Vec<Step>,
}

impl Pointer {
    /// A word of which nothing is known.
    pub const UNTYPED: Self = Self { kind: PointerKind::Likely, steps: Vec::new() };
}
