//! What heapcheck knows by name of the types of containers and tasks.
//!
//! Like [`super::std_internals`], none of it is a stable interface. A name that no longer matches
//! makes a path longer or approximate, or leaves a slow test undecided. It never passes or fails one.

use super::names;
use super::pointer::PointerKind;

/// A kind of struct whose meaning its fields do not tell.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Known {
    /// `Vec` and `VecDeque`.
    Sequence,
    /// hashbrown's table.
    Table,
    /// `Bytes` and `BytesMut`, which use `len` bytes of a buffer from `ptr` on.
    ByteView,
    /// The block of an `Rc` or an `Arc`, whose value is gone once its first word is 0.
    Counts,
    /// A node of a `BTreeMap`, whose arrays are in use as far as its `len` says.
    TreeNode,
    /// A number that is a pointer to the struct's type argument.
    Address,
    /// A block that holds a task.
    Task,
    /// The enum in a task that holds its future, or else its output.
    TaskStage,
}

/// The field of an `async` body that holds the future which it awaits.
pub const AWAITEE: &str = "__awaitee";

/// The struct with which async-task points to the parts of a task's block.
pub const ASYNC_TASK_PARTS: &str = "async_task::raw::RawTask";

/// The field of an async-task's header that has its state. The compiler chooses where it lies.
pub const ASYNC_TASK_STATE: &str = "state";

/// The bits of that state which say that the task has completed, and that it is closed.
pub const ASYNC_TASK_COMPLETED: u64 = 1 << 2;
pub const ASYNC_TASK_CLOSED: u64 = 1 << 3;

/// The functions that make the ring of a bounded channel or queue, which is never reallocated.
const RING_MAKERS: [&str; 5] = [
    "std::sync::mpmc::array::Channel::with_capacity",
    "crossbeam_channel::flavors::array::Channel::with_capacity",
    "crossbeam_queue::array_queue::ArrayQueue::new",
    "concurrent_queue::bounded::Bounded::new",
    "tokio::sync::broadcast::Sender::new_with_receiver_count",
];

/// Whether a function makes a ring, whose first lap only looks like a container that fills.
pub fn makes_ring(function: &str) -> bool {
    RING_MAKERS.contains(&&*names::plain_function(function))
}

/// Recognises a type by its path, without its arguments.
pub fn known(path: &str) -> Option<Known> {
    Some(match path {
        "alloc::vec::Vec" | "alloc::collections::vec_deque::VecDeque" => Known::Sequence,
        "hashbrown::raw::RawTable" | "hashbrown::raw::inner::RawTable" => Known::Table,
        "alloc::sync::ArcInner" | "alloc::rc::RcInner" | "alloc::rc::RcBox" => Known::Counts,
        "alloc::collections::btree::node::LeafNode"
        | "alloc::collections::btree::node::InternalNode" => Known::TreeNode,
        "bytes::bytes::Bytes" | "bytes::bytes_mut::BytesMut" => Known::ByteView,
        "crossbeam_epoch::atomic::Atomic" => Known::Address,
        "tokio::runtime::task::core::Cell" => Known::Task,
        "tokio::runtime::task::core::Stage" => Known::TaskStage,
        _ => return None,
    })
}

/// Returns what a raw pointer means that is in this field of this type, however deep.
pub fn pointer_kind(path: &str, field: &str) -> Option<PointerKind> {
    Some(match (path, field) {
        ("alloc::sync::Arc" | "alloc::rc::Rc", "ptr") => PointerKind::Counted,
        ("alloc::sync::Weak" | "alloc::rc::Weak" | "core::task::wake::RawWaker", _)
        | ("alloc::collections::btree::node::LeafNode", "parent")
        | ("alloc::collections::linked_list::LinkedList", "tail")
        | ("alloc::collections::linked_list::Node", "prev")
        | ("tokio::runtime::task::core::Header", "queue_next") => PointerKind::Borrowed,
        ("alloc::collections::btree::node::NodeRef", "node")
        | ("alloc::collections::btree::node::InternalNode", "edges")
        | ("alloc::collections::linked_list::LinkedList", "head")
        | ("alloc::collections::linked_list::Node", "next") => PointerKind::Owning,
        ("tokio::util::linked_list::LinkedList", _) => PointerKind::ListEnd,
        ("tokio::util::linked_list::Pointers", _) => PointerKind::Sibling,
        _ => return None,
    })
}

/// Whether a type of the standard library is one that people choose to keep things in.
pub fn is_container(path: &str) -> bool {
    const NAMES: [&str; 17] = [
        "Vec",
        "VecDeque",
        "String",
        "HashMap",
        "HashSet",
        "HashTable",
        "BTreeMap",
        "BTreeSet",
        "BinaryHeap",
        "LinkedList",
        "PathBuf",
        "OsString",
        "CString",
        "Sender",
        "SyncSender",
        "Receiver",
        "JoinHandle",
    ];
    NAMES.contains(&names::last_segment(path))
}

/// Whether a library's type only guards or wraps one value, so that a path need not name it.
pub fn is_wrapper(path: &str) -> bool {
    const NAMES: [&str; 13] = [
        "Mutex",
        "RwLock",
        "ReentrantMutex",
        "UnsafeCell",
        "AtomicCell",
        "OnceCell",
        "Lazy",
        "CachePadded",
        "ArcSwapAny",
        "Instrumented",
        "Once",
        "AtomicPtr",
        "Atomic",
    ];
    NAMES.contains(&names::last_segment(path)) || path.starts_with("tokio::util::")
}

/// Whether a function is one with which a container makes more room.
pub fn makes_room(function: &str) -> bool {
    ["finish_grow", "reserve_rehash", "reserve_inner"].iter().any(|name| function.contains(name))
}
