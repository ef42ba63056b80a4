//! Holds the C interface to the layout of its version, and `heapcheck.h` to the Rust definition.

#![cfg(all(
    target_os = "linux",
    any(target_arch = "x86_64", target_arch = "aarch64"),
    target_env = "gnu",
    not(miri)
))]

#[path = "../src/interface.rs"]
mod interface;

use std::fs;
use std::mem::offset_of;
use std::path::Path;
use std::process::Command;

use interface::{Interface, Limits, NOT_DRIVEN, OwnersInterface, STOP, VERSION};

/// Asserts that a structure consists of exactly these fields, of eight bytes each, in this order.
macro_rules! assert_words {
    ($structure:ty: $($field:ident),*) => {
        let offsets = [$(offset_of!($structure, $field)),*];
        let expected = Vec::from_iter((0..size_of::<$structure>()).step_by(8));
        assert_eq!(offsets[..], expected, "{}", stringify!($structure));
    };
}

#[test]
fn version_1_keeps_its_layout() {
    assert_eq!((VERSION, STOP, NOT_DRIVEN), (1, 0, u32::MAX));
    assert_words!(Limits: live, peak, allocated, allocations, growth);
    assert_words!(
        Interface: acquired, releasing, restored, pause, resume, observe, begin, iterated, abandon,
        moving, snapshot
    );
    assert_words!(OwnersInterface: acquired, released, owner_comes, owner_goes, enter, restore);
}

/// A Rust type that has a counterpart in C.
trait CType {
    fn c_name() -> String;
}

macro_rules! plain_c_types {
    ($($rust:ty => $c:literal),*) => {$(
        impl CType for $rust {
            fn c_name() -> String {
                $c.to_owned()
            }
        }
    )*};
}

plain_c_types!(
    () => "void", u32 => "uint32_t", u64 => "uint64_t", usize => "size_t", *const u8 => "const char *"
);

macro_rules! function_c_types {
    ($($function:ty => $($argument:ident)*),*) => {$(
        impl<R: CType, $($argument: CType),*> CType for $function {
            fn c_name() -> String {
                format!("{} (*)({})", R::c_name(), [$($argument::c_name()),*].join(", "))
            }
        }
    )*};
}

function_c_types!(
    extern "C" fn(A) -> R => A,
    unsafe extern "C" fn(A, B) -> R => A B,
    unsafe extern "C" fn(A, B, C) -> R => A B C
);

/// Returns C assertions that the header's field `name` has this offset and the type `T`.
fn field_assertions<T: CType>(name: &str, offset: usize, _: fn(OwnersInterface) -> T) -> String {
    let c_type = T::c_name();
    format!(
        r#"
_Static_assert(offsetof(struct heapcheck_tracer, {name}) == {offset}, "the offset of {name}");
_Static_assert(_Generic(table.{name}, {c_type}: 1, default: 0), "the type of {name}");
"#
    )
}

#[test]
fn the_header_has_the_same_layout_types_and_version() {
    macro_rules! fields {
        ($($field:ident),*) => {
            [$(field_assertions(
                stringify!($field),
                offset_of!(OwnersInterface, $field),
                |table| table.$field,
            )),*]
        };
    }
    let assertions = fields!(acquired, released, owner_comes, owner_goes, enter, restore).concat();
    let size = size_of::<OwnersInterface>();
    let source = format!(
        r#"
#include <stddef.h>
#include "heapcheck.h"

static struct heapcheck_tracer table;
_Static_assert(sizeof table == {size}, "the size of the table");
{assertions}
const struct heapcheck_tracer *heapcheck_owners_interface(uint32_t version) {{
    return version == {VERSION} ? &table : NULL;
}}

int main(void) {{ return heapcheck_find_tracer() != &table; }}
"#
    );

    let program = Path::new(env!("CARGO_TARGET_TMPDIR")).join("c_interface");
    let source_path = program.with_extension("c");
    fs::write(&source_path, source).unwrap();
    let compiled = Command::new("cc")
        .args(["-std=c11", "-Wall", "-Werror", "-rdynamic"])
        .arg(concat!("-I", env!("CARGO_MANIFEST_DIR"), "/include"))
        .arg(&source_path)
        .args(["-ldl", "-o"])
        .arg(&program)
        .output()
        .expect("this test needs a C compiler named `cc`");
    assert!(compiled.status.success(), "{}", String::from_utf8_lossy(&compiled.stderr));
    let status = Command::new(&program).status().unwrap();
    assert!(status.success(), "the header does not ask for version {VERSION}");
}
