//! The tracer is exact on the awkward C and C++ programs in `fixtures/programs`.

use crate::command::{fixture, live_below};
use crate::project::Project;

/// Races decide these.
const RACY: [&str; 3] = ["fork_threads", "dlopen_race", "cross_thread_reuse"];

/// Makes a module of tests for each program.
macro_rules! programs {
    ($($(#[$attribute:meta])* $name:ident: $comparison:ident $(($why:literal))?,)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        $(mod $name {
            #[test]
            $(#[$attribute])*
            fn is_exact() {
                super::require_exact(stringify!($name));
            }

            programs!(@$comparison $name);
        })*
    };
    (@like_valgrind $name:ident) => {
        #[test]
        #[cfg_attr(not(has = "valgrind"), ignore = "needs valgrind")]
        fn loses_what_valgrind_says() {
            super::compare_with_valgrind(stringify!($name));
        }
    };
    (@unlike_valgrind $name:ident) => {};
}

// `valgrind.md` in that folder also lists where the scan and valgrind's differ.
programs! {
    abort_self: unlike_valgrind("no normal exit"),
    address_space_limit: like_valgrind,
    before_after_main: unlike_valgrind("a dangling pointer meets a reused address"),
    clear_environment: unlike_valgrind("it has several processes"),
    close_all_fds: like_valgrind,
    coroutines: like_valgrind,
    cross_thread_reuse: unlike_valgrind("valgrind finds a stale pointer"),
    cxx_bad_alloc: unlike_valgrind("valgrind cannot throw from `new`"),
    cxx_new_delete: like_valgrind,
    cxx_plugin: unlike_valgrind("valgrind finds a stale pointer"),
    deep_recursion: like_valgrind,
    dlopen_race: like_valgrind,
    entry_points: like_valgrind,
    errno_preserved: like_valgrind,
    exceptions_longjmp: like_valgrind,
    exec_variants: unlike_valgrind("it has several processes"),
    exit_immediate: like_valgrind,
    fork_threads: unlike_valgrind("it has several processes"),
    generated_code: like_valgrind,
    huge_blocks: unlike_valgrind("chance numbers point into huge blocks"),
    #[cfg_attr(not(has = "jemalloc"), ignore = "needs libjemalloc2")]
    jemalloc_linked: unlike_valgrind("stale pointers in the allocator's own memory"),
    libc_allocates: like_valgrind,
    many_threads: unlike_valgrind("a dangling pointer meets a reused address"),
    no_unwind_tables: like_valgrind,
    plugin_same_address: like_valgrind,
    pvalloc: unlike_valgrind("valgrind refuses the call"),
    raw_fork: unlike_valgrind("it has several processes"),
    realloc_edges: like_valgrind,
    sigkill_self: unlike_valgrind("no normal exit"),
    signal_altstack: unlike_valgrind("stale pointers on an alternate stack"),
    spawn_children: unlike_valgrind("it has several processes"),
    twin_callers: like_valgrind,
    variable_frames: like_valgrind,
}

#[test]
fn every_program_has_its_tests() {
    let paths = fixture("programs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let sources = paths.filter(|path| path.extension().is_none_or(|extension| extension != "md"));
    let mut names = Vec::from_iter(sources.map(|path| path.file_stem().unwrap().to_owned()));
    names.sort();
    assert_eq!(names, NAMES);
}

/// A program that has been compiled as the comments in its source say.
struct Program {
    project: Project,
    source: String,
}

impl Program {
    fn build(name: &str) -> Self {
        let is_c = fixture(&format!("programs/{name}.c")).exists();
        let (compiler, extension) = if is_c { ("gcc", "c") } else { ("g++", "cpp") };
        let source = std::fs::read_to_string(fixture(&format!("programs/{name}.{extension}")));
        let (source, file) = (source.unwrap(), format!("case.{extension}"));
        let program = Self { project: Project::empty().with(&file, &source), source };
        for plugin in program.comments("plugin: ") {
            program.project.run(&format!("{compiler} -shared -fPIC {file} -o {plugin}"));
        }
        let flags = program.comments("flags:")[0];
        program.project.run(&format!("{compiler} {file} -o {name} {flags}"));
        program
    }

    /// The rest of each comment that starts with `key`.
    fn comments(&self, key: &str) -> Vec<&str> {
        self.source.lines().filter_map(|line| line.strip_prefix("// ")?.strip_prefix(key)).collect()
    }

    /// The command's exit status, which is 3 if the program fails.
    fn status(&self) -> i32 {
        if number(self.comments("expect: ")[0], "exit=") == 0 { 0 } else { 3 }
    }
}

fn number(comment: &str, key: &str) -> i64 {
    comment.split(' ').find_map(|word| word.strip_prefix(key)).unwrap().parse().unwrap()
}

fn bytes_and_blocks(comment: &str) -> (i64, i64) {
    (number(comment, "bytes="), number(comment, "blocks="))
}

fn require_exact(name: &str) {
    let program = Program::build(name);
    let expected = program.comments("expect: ")[0];
    let rounds = if RACY.contains(&name) { 5 } else { 1 };
    for _ in 0..rounds {
        let outcome =
            program.project.heapcheck(&format!("run -- ./{name}")).exits(program.status());
        let check = &outcome.checks()[0];
        assert_eq!(outcome.processes()[0]["exit"], number(expected, "exit="));
        let planted = live_below(check, |function| function.starts_with("planted_leak"));
        assert_eq!(planted, bytes_and_blocks(expected));
        for site in program.comments("expect-site: ") {
            let is_named =
                |function: &str| function.split(['.', '(']).next() == site.split(' ').next();
            assert_eq!(live_below(check, is_named), bytes_and_blocks(site), "{site}");
        }
    }
}

/// Compares lost bytes and blocks, and reachable blocks. The tracer's thread-local makes glibc's
/// table of those a little larger, so the reachable bytes differ.
fn compare_with_valgrind(name: &str) {
    let program = Program::build(name);
    let outcome = program.project.heapcheck(&format!("run -- ./{name}")).exits(program.status());
    let [process] = outcome.processes() else { panic!("it has several processes") };
    let ours = [("lost", "bytes"), ("lost", "blocks"), ("reachable", "blocks")]
        .map(|(kind, unit)| process[kind][unit].as_i64().unwrap());

    let flags = "--run-libc-freeres=no --run-cxx-freeres=no --fair-sched=yes --log-file=log";
    program.project.run(&format!("valgrind {flags} ./{name}; test -s log"));
    let log = program.project.read("log").replace(',', "");
    let sum = |kinds: [&str; 2], word: usize| -> i64 {
        let lines = kinds.iter().filter_map(|kind| Some(log.split_once(kind)?.1));
        lines.map(|rest| rest.split(' ').nth(word).unwrap().parse::<i64>().unwrap()).sum()
    };
    let lost = ["definitely lost: ", "indirectly lost: "];
    let reachable = ["possibly lost: ", "still reachable: "];
    assert_eq!(ours, [sum(lost, 0), sum(lost, 3), sum(reachable, 3)]);
}
