//! Each case is a stack, innermost frame first, and the type that it must give.

use std::sync::Arc;

use super::infer;
use crate::model::stack::{Detail, Frame, Origin, Stack};

/// Makes a frame from `file instance`, where the instance is the function's name in the debug info.
/// A file of `-` stands for a frame without debug info.
fn frame(text: &str, is_optimised: bool) -> Frame {
    let (file, instance) = text.split_once(' ').unwrap();
    let (file, origin) = match file.split_once('/') {
        None => (None, Origin::Runtime),
        Some(("src", _)) => (Some(file.to_owned()), Origin::User),
        Some(("hashbrown", rest)) => {
            (Some(format!("/rust/deps/hashbrown-0.15.2/src/{rest}")), Origin::Runtime)
        }
        Some((package, rest)) => {
            (Some(format!("/rustc/0a1b/library/{package}/src/{rest}")), Origin::Runtime)
        }
    };
    let detail = Detail { instance: instance.to_owned(), is_optimised, ..Detail::default() };
    Frame {
        function: Some(instance.into()),
        detail: file.is_some().then(|| Arc::new(detail)),
        file: file.map(Arc::from),
        line: None,
        module: None,
        address: None,
        origin,
    }
}

#[track_caller]
fn check(cases: &[(&[&str], &str)]) {
    for (frames, expected) in cases {
        let stack = Stack(frames.iter().map(|text| frame(text, false)).collect());
        let name = infer(&stack).map(|inferred| inferred.name);
        assert_eq!(name.as_deref().unwrap_or("unknown"), *expected, "{frames:#?}");
    }
}

const GROW: &str = "alloc/raw_vec/mod.rs finish_grow<alloc::alloc::Global>";
const TOKENS: &str = "alloc/raw_vec/mod.rs grow_one<app::Token, alloc::alloc::Global>";
const BYTES: &str = "alloc/raw_vec/mod.rs with_capacity_in<u8, alloc::alloc::Global>";
const STRING: &str = "alloc/string.rs push";
const TABLE: &str = "hashbrown/raw/mod.rs reserve<(u8, app::Row), alloc::alloc::Global>";

#[test]
fn a_box_is_named_for_its_contents() {
    check(&[
        (&["alloc/boxed.rs new<app::Session>"], "Box<app::Session>"),
        (&["alloc/boxed.rs new<app::run::{closure_env#0}>"], "Box<app::run::{closure}>"),
        (&["alloc/boxed.rs new<core::mem::MaybeUninit<app::Row>>"], "Box<app::Row>"),
        (&["alloc/boxed.rs new<[app::Token; 2]>"], "Box<[app::Token; 2]>"),
        (&[TOKENS, "alloc/boxed/convert.rs from<app::Token>"], "Box<[app::Token]>"),
        (&[TOKENS, "alloc/vec/mod.rs into_boxed_slice<app::Token>"], "Box<[app::Token]>"),
    ]);
}

#[test]
fn a_counted_pointer_is_named_without_its_counts() {
    check(&[
        (&["alloc/boxed.rs new<alloc::rc::RcInner<app::Row>>"], "Rc<app::Row>"),
        (&["alloc/boxed.rs new<alloc::sync::ArcInner<app::Row>>"], "Arc<app::Row>"),
        (&["alloc/boxed.rs new<alloc::sync::ArcInner<core::mem::MaybeUninit<u8>>>"], "Arc<u8>"),
        (&["alloc/boxed.rs new<app::ArcInner<u8>>"], "Box<app::ArcInner<u8>>"),
        (&["alloc/rc.rs allocate_for_layout<[app::Token]>"], "Rc<[app::Token]>"),
        (&["alloc/sync.rs allocate_for_layout<[u8]>"], "Arc<[u8]>"),
        (&["alloc/sync.rs allocate_for_layout<[u8]>", "alloc/sync.rs from<str>"], "Arc<str>"),
    ]);
}

#[test]
fn a_sequence_is_named_for_its_elements() {
    check(&[
        (&[GROW, TOKENS, "alloc/vec/mod.rs push<app::Token>"], "Vec<app::Token>"),
        (&[BYTES], "Vec<u8>"),
        (&["alloc/raw_vec/mod.rs grow_one<alloc::string::String>"], "Vec<String>"),
        (&["alloc/boxed.rs new_uninit<[app::Token; 2]>"], "Vec<app::Token>"),
        (&[TOKENS, "alloc/collections/vec_deque/mod.rs grow<app::Token>"], "VecDeque<app::Token>"),
        (
            &[TOKENS, "alloc/collections/binary_heap/mod.rs push<app::Token>"],
            "BinaryHeap<app::Token>",
        ),
    ]);
}

#[test]
fn bytes_are_text_if_a_text_type_made_them() {
    check(&[
        (&[BYTES, STRING], "String"),
        (&[BYTES, "alloc/str.rs to_owned"], "String"),
        (&[BYTES, "alloc/fmt.rs format"], "String"),
        (&[BYTES, "std/fs.rs read_to_string<&str>"], "String"),
        (&[BYTES, "alloc/ffi/c_str.rs new<&str>"], "CString"),
        (&[BYTES, "std/ffi/os_str.rs to_os_string"], "OsString"),
        (&[BYTES, "std/sys/os_str/bytes.rs to_owned"], "OsString"),
        (&[BYTES, "std/ffi/os_str.rs to_os_string", "std/path.rs from<str>"], "PathBuf"),
        (&[BYTES, STRING, "std/path.rs display"], "String"),
        (&[TOKENS, STRING], "Vec<app::Token>"),
        (&[GROW, "- alloc::string::String::push"], "String"),
    ]);
}

#[test]
fn a_hash_table_is_named_for_its_outermost_collection() {
    check(&[
        (&[TABLE], "HashMap<u8, app::Row>"),
        (&["hashbrown/raw/mod.rs reserve<app::Row>"], "HashTable<app::Row>"),
        (&["hashbrown/map.rs insert<u8, app::Row>"], "HashMap<u8, app::Row>"),
        (&["hashbrown/rustc_entry.rs rustc_entry<u8, app::Row>"], "HashMap<u8, app::Row>"),
        (&[TABLE, "std/collections/hash/map.rs insert<i8, app::Row>"], "HashMap<i8, app::Row>"),
        (&["hashbrown/map.rs insert<u8, ()>", "hashbrown/set.rs insert<u8>"], "HashSet<u8>"),
        (
            &["hashbrown/map.rs insert<u8, ()>", "std/collections/hash/set.rs from<u8>"],
            "HashSet<u8>",
        ),
    ]);
}

#[test]
fn a_node_is_named_for_its_collection() {
    check(&[
        (&["alloc/boxed.rs new<alloc::btree::LeafNode<u8, app::Row>>"], "BTreeMap<u8, app::Row>"),
        (&["alloc/boxed.rs new<alloc::btree::InternalNode<u8, u16>>"], "BTreeMap<u8, u16>"),
        (&["alloc/boxed.rs new<alloc::btree::LeafNode<u8, alloc::SetValZST>>"], "BTreeSet<u8>"),
        (&["alloc/boxed.rs new<alloc::linked_list::Node<app::Row>>"], "LinkedList<app::Row>"),
    ]);
}

#[test]
fn a_cloned_element_is_not_named_for_its_container() {
    let clone = "alloc/slice.rs to_vec<u8>";
    let outer = "alloc/vec/mod.rs clone<alloc::vec::Vec<u8>>";
    check(&[(&[BYTES, clone, outer, STRING], "Vec<u8>"), (&[BYTES, STRING, outer], "String")]);
}

#[test]
fn frames_that_cannot_know_the_type_are_passed_over() {
    check(&[
        (&["src/lib.rs __rust_alloc", TOKENS], "Vec<app::Token>"),
        (&["alloc/vec/mod.rs {closure#0}<u8>", TOKENS], "Vec<app::Token>"),
        (&["hashbrown/raw/mod.rs new<allocator_api2::Global>", TABLE], "HashMap<u8, app::Row>"),
        // The optimiser has merged the inner function with that of another type.
        (&[TOKENS, "alloc/vec/mod.rs push<app::Row>"], "Vec<app::Row>"),
    ]);
}

#[test]
fn a_block_that_no_container_made_has_no_type() {
    check(&[
        (&[], "unknown"),
        (&[GROW], "unknown"),
        (&["alloc/alloc.rs alloc", "src/lib.rs raw", TOKENS], "unknown"),
        (&["- app::open", TOKENS], "unknown"),
    ]);
}

#[test]
fn a_type_from_optimised_code_is_approximate() {
    for is_optimised in [false, true] {
        let inferred = infer(&Stack(vec![frame(TOKENS, is_optimised)])).unwrap();
        assert_eq!(inferred.is_approximate, is_optimised);
    }
}
