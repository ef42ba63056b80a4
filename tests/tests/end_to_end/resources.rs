//! Leaks of things other than blocks: built-in, declared, and marked by the program.

use serde_json::Value;

use crate::command::{Heapcheck, Outcome, fixture, in_crates, list, text};
use crate::project::Project;

/// Each growing site, as `resource growth file:line`.
pub fn leaks(check: &Value) -> Vec<String> {
    let mut leaks = Vec::new();
    for resource in list(&check["processes"]).iter().flat_map(|process| list(&process["resources"]))
    {
        for site in list(&resource["sites"]).iter().filter(|site| site["growth"] != 0.0) {
            let frame =
                list(&site["stack"]).iter().find(|frame| frame["origin"] == "user").unwrap();
            let file = text(&frame["file"]).rsplit('/').next().unwrap();
            let name = text(&resource["name"]);
            leaks.push(format!("{name} {} {file}:{}", site["growth"], frame["line"]));
        }
    }
    leaks
}

fn tests(words: &str) -> Heapcheck {
    in_crates(&format!("test -p resources --time 10min {words}"))
}

#[test]
fn each_built_in_resource_is_found_at_its_line() {
    let outcome = tests("--max-iterations 300 leaks::").exits(1);
    for (test, leak, example) in [
        ("descriptor", "fds 1.0 lib.rs:10", ": /dev/null"),
        ("socket", "fds 1.0 lib.rs:15", ": TCP 127.0.0.1:"),
        ("thread", "threads 1.0 lib.rs:21", "the thread `sleeper`, running"),
        ("child", "children 1.0 lib.rs:26", "ended, and not waited for"),
        ("mapping", "mappings 1.0 lib.rs:32", "8,192 B at 0x"),
    ] {
        assert_eq!(leaks(outcome.says(example).check(&format!("leaks::{test}"))), [leak]);
    }
    outcome.says("and 8,192 B more per iteration");
    assert_eq!(list(&outcome.check("leaks::descriptor")["log"]).len(), 1, "the harness's own");
}

#[test]
fn a_test_that_runs_out_of_descriptors_names_the_line() {
    tests("leaks::descriptor")
        .through_shell("ulimit -n 256; exec \"$@\"")
        .exits(1)
        .says("lib.rs:10 leaks 1 descriptor per iteration");
}

#[test]
fn pools_and_what_is_given_back_pass() {
    let verdicts = tests("clean::").exits(0).verdicts();
    assert_eq!(
        verdicts.iter().filter(|verdict| verdict.ends_with(" pass")).count(),
        5,
        "{verdicts:?}"
    );
}

#[test]
fn a_resource_has_budgets_and_can_be_allowed_or_turned_off() {
    let entry = |keys: &str| format!("[[resource]]\nname = 'fds'\n{keys}");
    let allow = "[[allow]]\nstack = ['resources::leaks::descriptor']\nreason = 'a test'".to_owned();
    for config in [entry("growth = 1"), entry("enabled = false"), allow] {
        tests("--max-iterations 300 leaks::descriptor").config(&config).exits(0);
    }
    tests("a_pool").config(&entry("live = 200")).exits(0);
    tests("a_pool").config(&entry("live = 50")).exits(1).says("holds 100 descriptors");
}

const DECLARED: &str = "[[resource]]
name = 'handle'
acquire = [
    { function = 'open_it', handle = 'return', stack-words = 6 },
    { function = 'open_into', handle = '*arg1', success = 0 },
]
release = { function = 'close_it', handle = 'arg0' }
";

/// A server that loads a plugin, which `build` gives gcc the words for.
fn hosting(build: &str) -> Project {
    let project = Project::copy_of("tests/fixtures/resources");
    let include = fixture("../../heapcheck/include");
    project.run(&format!(
        "gcc -g host.c -o host && gcc -g -shared -fPIC library.c -o library.so &&
         gcc -g -shared -fPIC -Wall -Werror -I '{}' -o plugin.so {build}",
        include.display()
    ));
    project
}

#[track_caller]
fn serve(project: &Project, words: &str, entries: &str, status: i32) -> Outcome {
    let keys = "step = 'printf x > ask; head -c 1 answer'\nmax-iterations = 200\ntime = '10min'";
    let process = format!("name = 's'\nrun = './host ./plugin.so {words}'\nready.output = 'ready'");
    let config =
        format!("{entries}\n[loop.a]\n{keys}\nsettle.quiet = '1ms'\n[[loop.a.process]]\n{process}");
    project.write("heapcheck.toml", config);
    project.heapcheck("loop").exits(status)
}

#[test]
fn declared_functions_count_however_they_are_bound_and_get_all_their_arguments() {
    for build in ["./library.so", "./library.so -Wl,-z,now -fno-plt", "-DLOOKS_UP"] {
        let project = hosting(&format!("caller.c {build}"));
        let outcome = serve(&project, "leak", DECLARED, 1);
        assert_eq!(leaks(outcome.says("no release").check("a")), ["handle 1.0 caller.c:16"]);
        serve(&project, "", DECLARED, 0);
    }
}

#[test]
fn a_function_that_is_never_found_is_an_error() {
    let project = hosting("caller.c ./library.so");
    let extra =
        "[[resource]]\nname = 'other'\nacquire = { function = 'opne_it', handle = 'return' }
        release = { function = 'shut_it', handle = 'arg0' }";
    serve(&project, "", extra, 3).says("opne_it");
    serve(&project, "", &format!("{extra}\noptional = true"), 0);
}

#[test]
fn a_c_server_names_its_clients_through_the_header() {
    let project = hosting("marking.c");
    let outcome = serve(&project, "leak", "", 1);
    outcome.says("other owners, CreatePixmap: 1 per iteration, outliving");
    let events = list(&outcome.check("a")["log"]).iter().map(|event| text(&event["event"]));
    assert_eq!(Vec::from_iter(events), ["owner-comes", "acquire", "owner-goes"]);
    serve(&project, "", "", 0);
}

#[test]
fn mistakes_in_an_entry_name_the_way_out() {
    let call = |keys: &str| {
        format!(
            "name = 'a'\nacquire = {{ {keys} }}\nrelease = {{ function = 'g', handle = 'arg0' }}"
        )
    };
    for (keys, advice) in [
        (call("function = 'f', handle = 'first'"), "`first` is not a place for a handle"),
        (call("function = 'f', handle = 'arg8', stack-words = 2"), "`arg8` is not a place"),
        (call("function = 'malloc', handle = 'return'"), "`malloc` cannot be declared"),
        (call("function = 'a::b', handle = 'return'"), "as `nm -D` shows it"),
        ("name = 'a'\nacquire = { function = 'f', handle = 'return' }".to_owned(), "needs both"),
        ("name = 'fds'\ngrowth = '1 KiB'".to_owned(), "write a whole number"),
    ] {
        tests("").config(&format!("[[resource]]\n{keys}")).exits(2).says(advice);
    }
}

#[test]
fn hooks_leave_an_unusual_program_unchanged_and_a_failed_release_is_none() {
    let project = hosting("unusual.c ./library.so");
    project.run("cp library.so first.so && cp library.so second.so");
    let entries = "[[resource]]
        name = 'handle'
        optional = true
        acquire = [
            { function = 'open_into', handle = '*arg1' },
            { function = 'open_narrow', handle = '*arg0' },
        ]
        release = [
            { function = 'refuse_to_close', handle = 'arg0', success = 0 },
            { function = 'close_narrow', handle = '*arg0' },
            { function = 'which', handle = 'return' },
            { function = 'absent', handle = 'arg0' },
        ]";
    serve(&project, "", entries, 0);
    assert_eq!(leaks(serve(&project, "leak", entries, 1).check("a")).len(), 1);
}
