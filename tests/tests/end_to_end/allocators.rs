//! A global allocator that bypasses `malloc` is an error, never a pass.

use crate::command::{Heapcheck, builds, growth, in_crates, live_below};
use crate::project::Project;

/// Each feature gets a folder of its own, since the builds would replace each other's binary.
fn with(feature: &str, words: &str) -> Heapcheck {
    in_crates(&format!("{words} -p allocators --features {feature}"))
        .env("CARGO_TARGET_DIR", builds(feature))
}

#[test]
fn mimalloc_is_named() {
    for words in ["test", "run --bin allocators"] {
        with("mimalloc", words).exits(3).says("global allocator (mimalloc) that bypasses malloc");
    }
}

#[test]
fn an_allocator_of_the_users_own_is_noticed() {
    for words in
        ["test", "test --release", "run --bin allocators", "run --bin allocators --release"]
    {
        with("arena", words).exits(3).says("global allocator that bypasses malloc");
    }
}

#[test]
fn a_wrapper_of_the_systems_allocator_is_measured() {
    let outcome = with("wrapper", "test").exits(1);
    assert_eq!(growth(outcome.check("leaks")), 56.0);
    outcome.says("std::mem::forget(");
    for words in ["run --bin allocators", "run --bin allocators --release"] {
        let outcome = with("wrapper", words).exits(0);
        assert_eq!(
            live_below(&outcome.checks()[0], |function| function == "allocators::main"),
            (56, 1)
        );
    }
}

#[test]
fn a_c_program_with_a_malloc_of_its_own_is_an_error() {
    let source = "static char pool[1 << 20], *next = pool;
        void *malloc(unsigned long n) { return (next += (n + 15) & ~15ul) - ((n + 15) & ~15ul); }
        void free(void *p) {}
        int main(void) { return !malloc(10); }";
    Project::empty()
        .with_program("own", source, "-fno-builtin")
        .heapcheck("run -- ./own")
        .exits(3)
        .says("bypasses malloc");
}
