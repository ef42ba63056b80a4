//! A global allocator that bypasses `malloc` is an error, never a pass, unless it is in a `Traced`.

use crate::command::{Heapcheck, builds, growth, in_crates, live_below, sites, text};
use crate::project::Project;

/// Each feature gets a folder of its own, since the builds would replace each other's binary.
fn with(feature: &str, words: &str) -> Heapcheck {
    in_crates(&format!("{words} -p allocators --features {feature}"))
        .env("CARGO_TARGET_DIR", builds(feature))
}

#[test]
fn mimalloc_is_named() {
    for words in ["test", "run --bin allocators"] {
        with("mimalloc", words).exits(3).says("global allocator (mimalloc) that bypasses malloc")
            .says("static ALLOCATOR: heapcheck::Traced<mimalloc::MiMalloc> = heapcheck::Traced::new(mimalloc::MiMalloc);");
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

/// Requires that an allocator in a `Traced` is measured exactly, and each block counted once.
/// Builds in one `folder` replace each other's binary, so they must take turns.
pub fn require_exact_in_traced(allocator: &str, folder: &str) {
    let traced = |words: &str| {
        in_crates(&format!("{words} -p allocators --features traced-{allocator}"))
            .env("CARGO_TARGET_DIR", builds(folder))
    };
    let outcome = traced("test --max-iterations 300").config("defaults.peak = '1 MB'").exits(1);
    let (plain, awkward) = (outcome.check("leaks"), outcome.check("leaks_awkwardly"));
    assert_eq!((growth(plain), growth(awkward)), (56.0, 1003.0), "{allocator}");
    let process = &awkward["processes"][0];
    assert_eq!(
        [&process["peak"], &process["allocated"], &process["allocations"]],
        [1003, 1006, 5],
        "{allocator}"
    );
    assert_eq!(
        Vec::from_iter(sites(plain).map(|site| text(&site["type"]))),
        ["Box<[u8; 56]>"],
        "{allocator}"
    );
    outcome.says("std::mem::forget(std::hint::black_box(Box::new([1u8; 56])));");
    let run = traced("run --bin allocators").exits(0);
    assert_eq!(live_below(&run.checks()[0], |function| function == "allocators::main"), (56, 1));
}

#[test]
fn any_allocator_in_a_traced_is_exact_and_counted_once() {
    for allocator in ["system", "arena", "mimalloc"] {
        require_exact_in_traced(allocator, "traced");
    }
}
