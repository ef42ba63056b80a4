//! Programs with allocators of their own are measured as they are, or else refused.

use serde_json::json;

use crate::command::{Heapcheck, builds, growth, in_crates, list, live_below, sites, text};
use crate::project::Project;

/// Each feature gets a folder of its own, since the builds would replace each other's binary.
fn with(feature: &str, words: &str) -> Heapcheck {
    in_crates(&format!("{words} -p allocators --features {feature}"))
        .env("CARGO_TARGET_DIR", builds(feature))
        .env("CARGO_PROFILE_RELEASE_DEBUG", "true")
}

/// Requires that the figures on an allocator are those on the system's, with `lto` in a release build.
pub fn require_exact(feature: &str, lto: Option<&str>) {
    let build = |words: &str| match lto {
        Some(lto) => {
            with(feature, &format!("{words} --release")).env("CARGO_PROFILE_RELEASE_LTO", lto)
        }
        None => with(feature, words),
    };
    require_exact_with(build, &format!("{feature}, {lto:?}"));
}

fn require_exact_with(build: impl Fn(&str) -> Heapcheck, case: &str) {
    let outcome = build("test --max-iterations 300").config("defaults.peak = '1 MB'").exits(1);
    let (plain, awkward) = (outcome.check("leaks"), outcome.check("leaks_awkwardly"));
    assert_eq!((growth(plain), growth(awkward)), (56.0, 1003.0), "{case}");
    let process = &awkward["processes"][0];
    assert_eq!(
        [&process["peak"], &process["allocated"], &process["allocations"]],
        [1003, 1006, 5],
        "{case}"
    );
    let kinds = Vec::from_iter(sites(plain).map(|site| (text(&site["type"]), &site["reachable"])));
    assert_eq!(kinds, [("Box<[u8; 56]>", &json!(false))], "{case}");
    outcome.says("std::mem::forget(std::hint::black_box(Box::new([1u8; 56])));");

    let run = build("run --bin allocators").arg("--").arg("under-load").exits(0);
    let live = |function: &str| live_below(&run.checks()[0], |name| name == function);
    assert_eq!(run.processes().len(), 4, "{case}");
    assert_eq!(
        [live("allocators::lose"), live("allocators::churn")],
        [(4 * 56, 4), (4096, 5)],
        "{case}"
    );
    let heaviest = list(&run.processes()[0]["sites"]).iter().find(|site| site["type"] == "Vec<u8>");
    assert_eq!(heaviest.unwrap()["held_by"][0], "allocators::KEPT", "{case}");
}

#[test]
fn the_systems_allocator_has_the_figures_that_all_others_must() {
    require_exact("system", None);
}

#[test]
fn mimalloc_is_measured_unless_it_is_stripped() {
    require_exact("mimalloc", None);
    let project = Project::empty();
    let program = builds("mimalloc").join("debug/allocators");
    project.run(&format!(
        "strip -o bare '{0}'; objcopy --only-keep-debug '{0}' apart.debug",
        program.display()
    ));
    project.run("objcopy --add-gnu-debuglink apart.debug bare linked");
    project.heapcheck("run -- ./bare").exits(3).says("has mimalloc built in, and no symbols");
    project.heapcheck("run -- sh -c ./bare").exits(3).says("needs its symbols");
    project.heapcheck("run --deny lost -- ./linked").exits(1).says("has lost 56 B");
}

#[test]
fn the_pages_that_mimalloc_keeps_are_seen_before_it_gives_them_back_at_exit() {
    let run = |delay: &str| {
        let run = with("mimalloc", "run --bin allocators").arg("--").arg("burst");
        run.env("MIMALLOC_PURGE_DELAY", delay).exits(0).stderr
    };
    assert!(run("600000").contains("resident memory stays at"));
    assert!(!run("0").contains("resident memory stays at"));
}

#[test]
fn an_allocator_of_the_users_own_is_measured_unless_it_is_optimised() {
    require_exact("arena", None);
    for words in ["test --release", "run --bin allocators --release"] {
        with("arena", words).exits(3).says("allocator of its own that bypasses malloc");
    }
}

const JEMALLOC_USER: &str = "#include <stdlib.h>
    #include <string.h>
    #include <jemalloc/jemalloc.h>
    void *kept[4];
    void keep(void) {
        kept[0] = strdup(\"eleven long\");
        kept[1] = rallocx(malloc(10), 100, 0);
        posix_memalign(&kept[2], 64, 1000);
        sdallocx(calloc(5, 8), 40, 0);
        free(mallocx(7, 0));
    }";

fn kept(project: &Project, program: &str) -> (i64, i64) {
    let outcome = project.heapcheck(&format!("run --deny lost -- ./{program}")).exits(0);
    live_below(&outcome.checks()[0], |function| function == "keep")
}

#[test]
#[cfg_attr(not(has = "jemalloc-archive"), ignore = "needs jemalloc's static library")]
fn jemallocs_own_functions_count_once_however_it_is_linked() {
    let program = format!("{JEMALLOC_USER} int main(void) {{ keep(); }}");
    let loader = "#include <dlfcn.h>
        int main(void) { ((void (*)(void))dlsym(dlopen(\"./plugin\", RTLD_NOW), \"keep\"))(); }";
    let project = Project::empty()
        .with_program("static", &program, "-fno-builtin -l:libjemalloc.a -lm")
        .with_program("dynamic", &program, "-fno-builtin -ljemalloc");
    assert_eq!([kept(&project, "static"), kept(&project, "dynamic")], [(1112, 3); 2]);

    // jemalloc's thread-locals need more room than a library that is loaded later has by default.
    let project = project
        .with("exports", "{ global: keep; local: *; };")
        .with_program(
            "plugin",
            JEMALLOC_USER,
            "-fno-builtin -shared -fPIC -Wl,--version-script=exports -l:libjemalloc_pic.a -lm",
        )
        .with_program("loader", loader, "");
    let outcome = project
        .heapcheck("run -- ./loader")
        .env("GLIBC_TUNABLES", "glibc.rtld.optional_static_tls=8192")
        .exits(0);
    assert_eq!(live_below(&outcome.checks()[0], |function| function == "keep"), (1112, 3));
}

#[test]
#[cfg_attr(not(has = "jemalloc-archive"), ignore = "needs jemalloc's static library")]
fn pointers_beyond_the_requested_size_count_and_jemalloc_is_named() {
    let source = "#include <malloc.h>
        void **table;
        int main(void) {
            table = malloc(1040);
            for (size_t i = 0; i < malloc_usable_size(table) / 8; i++) table[i] = malloc(24);
        }";
    let project = Project::empty().with_program("slack", source, "-l:libjemalloc.a -lm");
    project.heapcheck("run --deny lost -- ./slack").exits(0).says("kept by jemalloc");
}

#[test]
fn what_only_looks_like_an_allocator_or_a_heap_is_left_alone() {
    let source = "#include <stdlib.h>
        #include <sys/mman.h>
        void log_malloc_message(void) {}
        void *log_new(const char *name) { return (void *)name; }
        int main(void) {
            void **table = mmap(0, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            madvise(table, 8192, MADV_RANDOM);
            for (int i = 0; i < 1000; i++) table[i] = malloc(24);
            log_new(\"main\");
        }";
    let project = Project::empty().with_program("plain", source, "");
    project.heapcheck("run --deny lost --allocated 24000B -- ./plain").exits(0);
}

#[test]
fn c_code_may_free_the_block_of_a_wrapper() {
    let source = "#[global_allocator] static ALLOCATOR: std::alloc::System = std::alloc::System;
        unsafe extern \"C\" { fn free(block: *mut std::ffi::c_char); }
        #[test] fn hands_over() { unsafe { free(std::ffi::CString::new(\"text\").unwrap().into_raw()) } }";
    Project::library(source).heapcheck("test").exits(0);
}

#[test]
fn an_allocator_that_frees_in_an_unknown_way_is_an_error() {
    let source = "static long pool[64], used;
        void *sn_malloc(unsigned long size) { return &pool[used++ * 2]; }
        void sn_free(void *block) {}
        int main(void) { sn_malloc(16); used = 0; sn_malloc(16); }";
    Project::empty()
        .with_program("reset", source, "")
        .heapcheck("run -- ./reset")
        .exits(3)
        .says("never seen to free");
}

#[test]
fn a_wrapper_of_the_systems_allocator_is_measured() {
    let outcome = with("wrapper", "test").exits(1);
    assert_eq!(growth(outcome.check("leaks")), 56.0);
    outcome.says("std::mem::forget(");
    for words in ["run --bin allocators", "run --bin allocators --release"] {
        let outcome = with("wrapper", words).exits(0);
        assert_eq!(
            live_below(&outcome.checks()[0], |function| function == "allocators::lose"),
            (56, 1)
        );
    }
}

#[test]
fn a_c_program_with_a_malloc_of_its_own_is_an_error() {
    let source = "static char pool[1 << 20], *next = pool;
        void *malloc(unsigned long n) { return (next += (n + 15) & ~15ul) - ((n + 15) & ~15ul); }
        void free(void *p) {}
        int pause(void);
        int main(int words) { return !malloc(10) || (words > 1 && pause()); }";
    let project = Project::empty().with_program("own", source, "-fno-builtin");
    project.heapcheck("run -- ./own").exits(3).says("bypasses malloc");
    let mut long = project.heapcheck("run -- ./own stays").until_it_says("bypasses malloc");
    assert!(long.line.starts_with("warning: this run is likely to end"), "{}", long.line);
    assert!(long.child.try_wait().unwrap().is_none());
}

/// Requires that an allocator in a `Traced` is measured exactly, and each block counted once.
/// Builds in one `folder` replace each other's binary, so they must take turns.
pub fn require_exact_in_traced(allocator: &str, folder: &str) {
    let traced = |words: &str| {
        in_crates(&format!("{words} -p allocators --features traced-{allocator}"))
            .env("CARGO_TARGET_DIR", builds(folder))
    };
    require_exact_with(traced, allocator);
}

#[test]
fn any_allocator_in_a_traced_is_exact_and_counted_once() {
    for allocator in ["system", "arena", "mimalloc"] {
        require_exact_in_traced(allocator, "traced");
    }
}
