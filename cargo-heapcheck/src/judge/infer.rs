//! Names a block's type from the frames between `malloc` and the caller.
//!
//! A frame's file tells the container, and its name in the debug info has the type arguments.
//! Neither depends on the mangling scheme.

use crate::model::names::{self, simple_type};
use crate::model::stack::{Frame, Stack};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TypeName {
    pub name: String,
    /// The optimiser merges functions that differ only in types of the same layout.
    pub is_approximate: bool,
}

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

const SEQUENCES: [(&str, &str); 2] = [
    ("alloc/src/collections/vec_deque", "VecDeque"),
    ("alloc/src/collections/binary_heap", "BinaryHeap"),
];

/// A frame of std or of hashbrown.
struct Step<'a> {
    /// From the crate's folder on.
    file: String,
    function: &'a str,
    method: &'a str,
    arguments: Vec<&'a str>,
}

impl<'a> Step<'a> {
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

    fn among<T: Copy>(&self, files: &[(&str, T)]) -> Option<T> {
        files.iter().find(|(file, _)| self.file.starts_with(file)).map(|&(_, value)| value)
    }

    /// The innermost frames know only the allocator's type, and a closure has its function's arguments.
    fn element(&self) -> Option<(Family, &'a str)> {
        let first = self.arguments.first().filter(|first| !is_allocator(first))?;
        Some((self.among(&FAMILIES).filter(|_| !self.method.starts_with('{'))?, first))
    }
}

fn is_allocator(argument: &str) -> bool {
    names::is_standard(argument) && argument.ends_with("::Global") && !argument.contains('<')
        || argument.starts_with("allocator_api2::")
}

pub fn infer(stack: &Stack) -> Option<TypeName> {
    let frames = stack.callers();
    let steps: Vec<Step> = frames.iter().map_while(Step::of).collect();
    let typed = steps.iter().enumerate().find_map(|(index, step)| Some((index, step.element()?)));
    let Some((first, (family, element))) = typed else {
        let is_string = steps.iter().any(|step| step.among(&TEXTS) == Some("String"));
        return is_string.then(|| TypeName { name: "String".to_owned(), is_approximate: false });
    };
    let steps = &steps[first..];
    let name = match family {
        Family::Vec => sequence(steps, element),
        Family::Table | Family::Map | Family::Set => table(steps, element),
        Family::Box => boxed(steps, element),
        Family::Arc => format!("Arc<{}>", pointee(steps, element)),
        Family::Rc => format!("Rc<{}>", pointee(steps, element)),
    };
    let is_approximate = frames[first].detail.as_ref().is_some_and(|detail| detail.is_optimised);
    Some(TypeName { name: simple_type(&name), is_approximate })
}

fn sequence<'a>(steps: &[Step<'a>], innermost: &'a str) -> String {
    // An outer frame is more likely to be inlined into the caller, and so not merged with another.
    let own = steps.iter().take_while(|step| step.among(&FAMILIES) == Some(Family::Vec)).count();
    let element = steps[..own].iter().rev().find_map(Step::element).map_or(innermost, |it| it.1);
    let mut name = format!("Vec<{element}>");
    if steps[..own].iter().any(|step| step.method == "into_boxed_slice") {
        name = format!("Box<[{element}]>");
    }
    for (index, step) in steps.iter().enumerate().skip(own) {
        let is_same = step.arguments.first() == Some(&element);
        if let Some(text) = step.among(&TEXTS).filter(|_| element == "u8") {
            if name == "String" {
                break;
            }
            name = text.to_owned();
        } else if step.method.contains("read_to_string") && element == "u8" {
            name = "String".to_owned();
        } else if let Some(wrapper) = step.among(&SEQUENCES).filter(|_| is_same || index == own) {
            return format!("{wrapper}<{}>", step.arguments.first().unwrap_or(&element));
        } else if step.file.starts_with("alloc/src/boxed") && index == own {
            name = format!("Box<[{element}]>");
        } else if step.element().is_some() && !is_same {
            // This is a container of what was allocated.
            break;
        }
    }
    name
}

fn table(steps: &[Step], entry: &str) -> String {
    let is_hashing = |step: &&Step| {
        matches!(step.among(&FAMILIES), Some(Family::Table | Family::Map | Family::Set))
    };
    let outermost =
        steps.iter().take_while(is_hashing).filter(|step| step.element().is_some()).last();
    let pair = entry.strip_prefix('(').and_then(|rest| rest.strip_suffix(')'));
    let pair = pair.map(|pair| names::split(pair, ", ")).unwrap_or_default();
    match (outermost.map(|step| (step.among(&FAMILIES), &step.arguments[..])), &pair[..]) {
        (Some((Some(Family::Set), [key, ..])), _) => format!("HashSet<{key}>"),
        (Some((Some(Family::Map), [key, value, ..])), _) | (_, [key, value]) => {
            format!("HashMap<{key}, {value}>")
        }
        _ => format!("HashTable<{entry}>"),
    }
}

fn boxed(steps: &[Step], element: &str) -> String {
    let (base, arguments) = names::arguments(element);
    match (names::is_standard(base).then(|| names::last_segment(base)), &arguments[..]) {
        (Some("MaybeUninit"), [inner]) => boxed(steps, inner),
        (Some("ArcInner"), [inner]) => format!("Arc<{}>", initialised(inner)),
        (Some("RcInner"), [inner]) => format!("Rc<{}>", initialised(inner)),
        (Some("LeafNode" | "InternalNode"), [key, value]) if value.ends_with("::SetValZST") => {
            format!("BTreeSet<{key}>")
        }
        (Some("LeafNode" | "InternalNode"), [key, value]) => format!("BTreeMap<{key}, {value}>"),
        (Some("Node"), [item]) if base.contains("linked_list") => format!("LinkedList<{item}>"),
        _ => match listed_in_macro(steps, element) {
            Some(item) => format!("Vec<{item}>"),
            None => format!("Box<{}>", pointee(steps, element)),
        },
    }
}

/// `vec![a, b]` makes an uninitialised box of an array in the caller's own frame.
fn listed_in_macro<'a>(steps: &[Step], element: &'a str) -> Option<&'a str> {
    let array = names::split(element.strip_prefix('[')?.strip_suffix(']')?, "; ");
    (steps[0].method == "new_uninit" && array.len() == 2).then(|| array[0])
}

fn initialised(name: &str) -> &str {
    match names::arguments(name) {
        (base, arguments) if base.ends_with("::MaybeUninit") && arguments.len() == 1 => {
            arguments[0]
        }
        _ => name,
    }
}

fn pointee<'a>(steps: &[Step], element: &'a str) -> &'a str {
    let is_text = element == "[u8]" && steps.iter().any(|step| step.function.contains("<str>"));
    if is_text { "str" } else { initialised(element) }
}

#[cfg(test)]
mod tests;
