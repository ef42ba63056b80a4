//! Names a block's type from the frames between `malloc` and the caller.
//!
//! A frame's file tells the container, and its name in the debug info has the type arguments.
//! Neither depends on the mangling scheme.

use crate::model::executors;
use crate::model::library_internals;
use crate::model::names::{self, simple_type};
use crate::model::stack::{Frame, Stack};

/// A block's type, as reports write it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeName {
    pub name: String,
    /// Whether the name may be another type's. The optimiser merges functions that differ only in
    /// types of the same layout.
    pub is_approximate: bool,
}

/// The kind of container that a source file implements.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Vec,
    Table,
    Map,
    Set,
    Box,
    Arc,
    Rc,
}

/// The source files of each kind of container, by the start of their paths.
const FAMILIES: [(&str, Family); 11] = [
    ("alloc/src/raw_vec", Family::Vec),
    ("alloc/src/vec/mod.rs", Family::Vec),
    ("alloc/src/boxed.rs", Family::Box),
    ("alloc/src/sync.rs", Family::Arc),
    ("alloc/src/rc.rs", Family::Rc),
    ("std/src/collections/hash/map.rs", Family::Map),
    ("std/src/collections/hash/set.rs", Family::Set),
    ("hashbrown/raw", Family::Table),
    ("hashbrown/map.rs", Family::Map),
    ("hashbrown/rustc_entry.rs", Family::Map),
    ("hashbrown/set.rs", Family::Set),
];

/// What a `Vec<u8>` is when these files made it.
const TEXTS: [(&str, &str); 7] = [
    ("alloc/src/string.rs", "String"),
    ("alloc/src/str.rs", "String"),
    ("alloc/src/fmt.rs", "String"),
    ("alloc/src/ffi/c_str.rs", "CString"),
    ("std/src/ffi/os_str.rs", "OsString"),
    ("std/src/sys/os_str", "OsString"),
    ("std/src/path.rs", "PathBuf"),
];

/// The containers that are built on a `Vec`, by their source files.
const SEQUENCES: [(&str, &str); 2] = [
    ("alloc/src/collections/vec_deque", "VecDeque"),
    ("alloc/src/collections/binary_heap", "BinaryHeap"),
];

/// The functions of `std::alloc` that take a layout, and know no type.
const RAW_ALLOCATORS: [&str; 3] = ["alloc", "alloc_zeroed", "realloc"];

/// A frame of std or of hashbrown.
struct StdFrame<'a> {
    /// The source file, from the crate's folder on.
    file: String,
    function: &'a str,
    method: &'a str,
    arguments: Vec<&'a str>,
}

impl<'a> StdFrame<'a> {
    /// Takes a frame apart, if it is one of std or of hashbrown.
    fn of(frame: &'a Frame) -> Option<Self> {
        let file = match frame.file.as_deref() {
            Some(path) => match path.rsplit_once("/hashbrown-") {
                Some((_, rest)) => format!("hashbrown/{}", rest.split_once("/src/")?.1),
                None if frame.is_runtime() => path.rsplit_once("library/")?.1.to_owned(),
                None => return None,
            },
            // Parts of std come compiled without debug info. Their module is nearly their file.
            None => {
                let path = Some(frame.plain_name()).filter(|path| names::is_standard(path))?;
                let (package, module) = path.split_once("::")?;
                format!("{package}/src/{}.rs", module.split("::").next()?)
            }
        };
        let instance = frame.detail.as_ref().map_or("", |detail| &detail.instance);
        let (method, arguments) = names::arguments(instance);
        Some(Self { file, function: frame.name(), method, arguments })
    }

    /// Returns what a table has for this frame's file.
    fn look_up<T: Copy>(&self, files: &[(&str, T)]) -> Option<T> {
        files.iter().find(|(file, _)| self.file.starts_with(file)).map(|&(_, value)| value)
    }

    fn family(&self) -> Option<Family> {
        self.look_up(&FAMILIES)
    }

    /// Returns the type of the elements, if this is a container's frame that knows it. The
    /// innermost frames know only the allocator's type, and a closure has its function's arguments.
    fn element(&self) -> Option<&'a str> {
        let is_closure = self.method.starts_with('{');
        if is_closure || self.family().is_none() {
            return None;
        }
        self.arguments.first().copied().filter(|first| !is_allocator(first))
    }
}

fn is_allocator(argument: &str) -> bool {
    (names::is_standard(argument) && argument.ends_with("::Global") && !argument.contains('<'))
        || argument.starts_with("allocator_api2::")
}

/// Returns the type of the blocks that a stack allocates, if a container of std made them.
pub fn infer(stack: &Stack) -> Option<TypeName> {
    let callers = stack.callers();
    let frames: Vec<StdFrame> = callers.iter().map_while(StdFrame::of).collect();
    let Some(first) = frames.iter().position(|frame| frame.element().is_some()) else {
        let is_string = frames.iter().any(|frame| frame.look_up(&TEXTS) == Some("String"));
        return is_string.then(|| TypeName { name: "String".to_owned(), is_approximate: false });
    };
    let frames = &frames[first..];
    let element = frames[0].element()?;
    let name = match frames[0].family()? {
        Family::Vec => sequence(frames, element),
        Family::Table | Family::Map | Family::Set => table(frames, element),
        Family::Box => boxed(frames, element),
        Family::Arc => format!("Arc<{}>", pointee(frames, element)),
        Family::Rc => format!("Rc<{}>", pointee(frames, element)),
    };
    let is_approximate = callers[first].detail.as_ref().is_some_and(|detail| detail.is_optimised);
    Some(TypeName { name: simple_type(&name), is_approximate })
}

/// Names a block that a method of a generic type allocates by itself, after that type. Channels and
/// queues get their blocks like that.
pub fn by_allocating_type(stack: &Stack) -> Option<TypeName> {
    let callers = stack.callers();
    let inner = callers.iter().map_while(StdFrame::of).count();
    let (allocating, method) =
        (StdFrame::of(&callers[inner.checked_sub(1)?])?, callers.get(inner)?);
    if allocating.file != "alloc/src/alloc.rs" || !RAW_ALLOCATORS.contains(&allocating.method) {
        return None;
    }
    let path = method.plain_name();
    if executors::allocates_task(&path) {
        return Some(TypeName {
            name: library_internals::ASYNC_TASK_PARTS.to_owned(),
            is_approximate: false,
        });
    }
    // The symbol says how many arguments the type has. The debug info has them, before the method's.
    let (own_type, _) = path.rsplit_once("::")?;
    let (_, after_type) = method.name().split_once(own_type)?;
    let (parameters, _) = names::leading_arguments(after_type)?;
    let detail = method.detail.as_ref()?;
    let (_, arguments) = names::arguments(&detail.instance);
    let own = arguments.get(..names::split(parameters, ",").len())?.join(", ");
    Some(TypeName {
        name: simple_type(&format!("{own_type}<{own}>")),
        is_approximate: detail.is_optimised,
    })
}

/// Names a `Vec`, or the text, slice or queue that is built on it.
fn sequence<'a>(frames: &[StdFrame<'a>], innermost: &'a str) -> String {
    // An outer frame is more likely to be inlined into the caller, and so not merged with another.
    let own = frames.iter().take_while(|frame| frame.family() == Some(Family::Vec)).count();
    let element = frames[..own].iter().rev().find_map(StdFrame::element).unwrap_or(innermost);
    let mut name = format!("Vec<{element}>");
    if frames[..own].iter().any(|frame| frame.method == "into_boxed_slice") {
        name = format!("Box<[{element}]>");
    }
    for (index, frame) in frames.iter().enumerate().skip(own) {
        let is_same = frame.arguments.first() == Some(&element);
        if element == "u8"
            && let Some(text) = frame.look_up(&TEXTS)
        {
            if name == "String" {
                break;
            }
            name = text.to_owned();
        } else if frame.method.contains("read_to_string") && element == "u8" {
            name = "String".to_owned();
        } else if (is_same || index == own)
            && let Some(wrapper) = frame.look_up(&SEQUENCES)
        {
            return format!("{wrapper}<{}>", frame.arguments.first().unwrap_or(&element));
        } else if frame.file.starts_with("alloc/src/boxed") && index == own {
            name = format!("Box<[{element}]>");
        } else if frame.element().is_some() && !is_same {
            // This is a container of what was allocated.
            break;
        }
    }
    name
}

/// Names a hash table after the outermost map or set that it is part of.
fn table(frames: &[StdFrame], entry: &str) -> String {
    let is_hashing = |frame: &&StdFrame| {
        matches!(frame.family(), Some(Family::Table | Family::Map | Family::Set))
    };
    let outermost =
        frames.iter().take_while(is_hashing).filter(|frame| frame.element().is_some()).last();
    if let Some(outermost) = outermost {
        match (outermost.family(), &outermost.arguments[..]) {
            (Some(Family::Set), [key, ..]) => return format!("HashSet<{key}>"),
            (Some(Family::Map), [key, value, ..]) => return format!("HashMap<{key}, {value}>"),
            _ => {}
        }
    }
    // A raw table of pairs is a map's.
    let tuple = entry.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    match tuple.map(|tuple| names::split(tuple, ", ")).as_deref() {
        Some([key, value]) => format!("HashMap<{key}, {value}>"),
        _ => format!("HashTable<{entry}>"),
    }
}

/// Names a box, or the container whose private node it holds.
fn boxed(frames: &[StdFrame], element: &str) -> String {
    let (base, arguments) = names::arguments(element);
    match (names::is_standard(base).then(|| names::last_segment(base)), &arguments[..]) {
        (Some("MaybeUninit"), [inner]) => boxed(frames, inner),
        (Some("ArcInner"), [inner]) => format!("Arc<{}>", initialised(inner)),
        (Some("RcInner" | "RcBox"), [inner]) => format!("Rc<{}>", initialised(inner)),
        (Some("LeafNode" | "InternalNode"), [key, value]) if value.ends_with("::SetValZST") => {
            format!("BTreeSet<{key}>")
        }
        (Some("LeafNode" | "InternalNode"), [key, value]) => format!("BTreeMap<{key}, {value}>"),
        (Some("Node"), [item]) if base.contains("linked_list") => format!("LinkedList<{item}>"),
        _ => match listed_in_macro(frames, element) {
            Some(item) => format!("Vec<{item}>"),
            None => format!("Box<{}>", pointee(frames, element)),
        },
    }
}

/// Returns the element's type for `vec![a, b]`, which makes an uninitialised box of an array in the
/// caller's own frame.
fn listed_in_macro<'a>(frames: &[StdFrame], element: &'a str) -> Option<&'a str> {
    let array = names::split(element.strip_prefix('[')?.strip_suffix(']')?, "; ");
    (frames[0].method == "new_uninit" && array.len() == 2).then(|| array[0])
}

/// Returns `T` for `MaybeUninit<T>`, and any other type as it is.
fn initialised(name: &str) -> &str {
    match names::arguments(name) {
        (base, arguments) if base.ends_with("::MaybeUninit") && arguments.len() == 1 => {
            arguments[0]
        }
        _ => name,
    }
}

/// Returns the type behind a pointer. A `str` is allocated as a `[u8]`.
fn pointee<'a>(frames: &[StdFrame], element: &'a str) -> &'a str {
    let is_text = element == "[u8]" && frames.iter().any(|frame| frame.function.contains("<str>"));
    if is_text { "str" } else { initialised(element) }
}

#[cfg(test)]
mod tests;
