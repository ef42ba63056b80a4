//! `--base` and `bisect`, on real git repositories.

use crate::command::{Outcome, findings};
use crate::project::Project;

const SOURCE: &str = r#"
pub fn greet(name: &str) -> usize {
    let text = std::hint::black_box(format!("hello {name:>94}"));
    text.len()
}
pub fn old_leak() { std::mem::forget(std::hint::black_box(Box::new([0u8; 64]))); }
#[test] fn greets() { greet("ann"); }
#[test] fn leaks() { old_leak(); greet("bob"); }
#[test] fn copies_paths() {
    let root = std::env::current_dir().unwrap();
    std::hint::black_box(Vec::from_iter((0..30).map(|_| root.clone())));
    std::hint::black_box(Vec::from_iter(std::env::vars_os()));
}
"#;

const CLONE: (&str, &str) = ("    text.len()", "    std::hint::black_box(text.clone()).len()");

const GIT: &str =
    "git -c user.name=test -c user.email=test@example.com -c protocol.file.allow=always";

fn commit(project: &Project, subject: &str) {
    project.run(&format!("git add -A && {GIT} commit -q --allow-empty -m '{subject}'"));
}

fn repository(source: &str) -> Project {
    let project = Project::library(source).with(".gitignore", "target\nCargo.lock\nstate*\n");
    project.run("git init -q -b main");
    commit(&project, "First");
    project
}

fn compare(project: &Project, status: i32) -> Outcome {
    project.heapcheck("--base main").exits(status)
}

#[test]
fn only_what_has_become_worse_fails_and_the_repository_is_left_alone() {
    let project = repository(SOURCE);
    project.run("git checkout -q -b change");
    let state = "(git status --porcelain; git for-each-ref; git worktree list; cat .git/HEAD; git ls-files -s) >";
    project.run(&format!("{state} state-before"));
    compare(&project, 0)
        .says("Measuring 3 tests")
        .says("no figure of 3 checks has changed")
        .says("64 B per iteration of Box<[u8; 64]>")
        .says("3 passed, 1 with an old leak in");
    project.run(&format!("{state} state-after"));
    assert_eq!(project.read("state-before"), project.read("state-after"));

    project.edit("src/lib.rs", CLONE.0, CLONE.1);
    let outcome = project
        .heapcheck("--base main --summary state.md")
        .env("FURTHER", "x".repeat(2000))
        .exits(1);
    assert_eq!(outcome.verdicts(), ["copies_paths pass", "greets fail", "leaks fail"]);
    assert_eq!(findings(outcome.check("greets")), ["regression"]);
    outcome.says("Measuring 1 test").says("--> src/lib.rs:4").says("black_box(text.clone())");
    assert!(
        project.read("state.md").contains("| `+200 B` | `peak` |"),
        "{}",
        project.read("state.md")
    );
    // The base's build must not have taken the place of the user's.
    project.run("cargo test -q greets");
    project.heapcheck("--base main greets").exits(1);
}

#[test]
fn a_small_clone_fails_in_a_large_test_with_threads() {
    let source = SOURCE.replace(
        "fn greets() { greet(\"ann\"); }",
        "fn greets() { std::thread::spawn(|| vec![greet(\"ann\"); 9000]).join().unwrap(); }",
    );
    let project = repository(&source);
    project.edit("src/lib.rs", CLONE.0, CLONE.1);
    project.heapcheck("--base main greets").exits(1).says("black_box(text.clone())");
}

#[test]
fn renames_pass_and_a_leak_fails_only_if_it_is_new_or_faster() {
    let project = repository(SOURCE);
    project.write(
        "src/lib.rs",
        SOURCE
            .replace("greet(", "welcome(")
            .replace("old_leak", "known")
            .replace("fn greets", "fn welcomes"),
    );
    compare(&project, 0);
    project.write("src/lib.rs", SOURCE.replace("fn leaks", "fn still_leaks"));
    compare(&project, 0);
    project
        .write("src/lib.rs", SOURCE.replace("old_leak(); greet", "old_leak(); old_leak(); greet"));
    let faster = compare(&project, 1);
    assert!(!faster.says("`growth` went from 64 B to 128 B").stderr.contains("fail nothing"));
    project.write(
        "src/lib.rs",
        SOURCE.replace("greet(\"ann\");", "std::mem::forget(greet(\"ann\").to_string());"),
    );
    assert_eq!(findings(compare(&project, 1).check("greets")), ["growth", "regression"]);
}

#[test]
fn a_new_warning_fails_and_an_old_one_does_not() {
    let source = "#[derive(Default)] pub struct Log(Vec<String>);
        impl Log { pub fn handle(&mut self) { self.0.push(\"x\".repeat(100)); self.0.clear(); } }
        #[test] fn serves() { let mut log = Log::default(); (0..100).for_each(|_| log.handle()); }";
    let project = repository(source);
    project.edit("src/lib.rs", " self.0.clear();", "");
    compare(&project, 1).says("has a warning, and had none at the base");
    commit(&project, "Keep the log");
    let old = compare(&project, 0);
    old.says("the base has these warnings too").says("src/lib.rs:2 builds up");
    assert!(!old.stderr.contains("-->"), "{}", old.stderr);
    assert_eq!(old.check("serves")["findings"][0]["old"], true);
    project.heapcheck("--base main --deny buildup").exits(1).says("--> src/lib.rs:2");
}

#[test]
fn a_warning_is_shown_in_full_where_it_is_new() {
    let source = "pub fn old() { std::mem::forget(std::hint::black_box(Box::new([0u8; 64]))) }
        pub fn new() { std::mem::forget(std::hint::black_box(Box::new([0u8; 32]))) }
        #[test] fn first() { old(); }
        #[test] fn second() {}";
    let project = repository(source);
    let compare =
        |status| project.heapcheck("--base main").config("defaults.repeat = false").exits(status);
    project.edit("src/lib.rs", "{ old(); }", "{ old(); new(); }");
    let added = compare(3);
    added.says("= warnings: has lost 64 B").says("--> src/lib.rs:2");
    assert!(!added.stderr.contains("--> src/lib.rs:1"), "{}", added.stderr);
    project.edit("src/lib.rs", "second() {}", "second() { old() }");
    compare(1).says("had none at the base").says("warning: src/lib.rs:1 has lost 64 B");
}

#[test]
fn a_longer_text_passes_and_a_copy_of_two_types_is_one_error() {
    let source = "pub fn count(names: &[String]) -> usize {
            let label = std::hint::black_box(String::from(\"names\"));
            label.len() + std::hint::black_box(names).len()
        }
        #[test] fn counts() { count(&vec![\"x\".repeat(50); 20]); }";
    let project = repository(source);
    project.edit("src/lib.rs", "\"names\"", "\"all the names\"");
    compare(&project, 0);
    project.edit("src/lib.rs", "black_box(names)", "black_box(names.to_vec())");
    let copied = compare(&project, 1);
    copied.says("= also: `Vec<String>`");
    assert_eq!(copied.stderr.matches("error: ").count(), 1, "{}", copied.stderr);
}

#[test]
fn submodules_neighbours_and_a_workspace_below_the_root_work() {
    let package =
        |name: &str, rest: &str| format!("[package]\nname = '{name}'\nedition = '2024'\n{rest}");
    let size = |bytes: u32| format!("pub fn make() -> Vec<u8> {{ vec![1; {bytes}] }}");
    let dependencies =
        "[workspace]\n[dependencies]\ninner.path = '../inner'\nouter.path = '../../outer'";
    let project = Project::empty()
        .with("outer/Cargo.toml", package("outer", ""))
        .with("outer/src/lib.rs", size(10))
        .with("origin/Cargo.toml", package("inner", ""))
        .with("origin/src/lib.rs", size(1000))
        .with("repository/rust/Cargo.toml", package("app", dependencies))
        .with("repository/rust/src/lib.rs", "#[test] fn makes() { inner::make(); outer::make(); }");
    let commit_all = format!("git add -A && {GIT} commit -q -m First");
    project.run(&format!("cd origin && git init -q && {commit_all}"));
    project.run(&format!("cd repository && git init -q -b main && {GIT} submodule -q add ../origin inner && {commit_all}"));
    let compare = |share: &str| {
        project.heapcheck(&format!(
            "--manifest-path repository/rust/Cargo.toml --base main --partition slice:{share}"
        ))
    };
    compare("1/2").exits(0).says("no figure of 1 check has changed");
    project.write("repository/inner/src/lib.rs", size(2000));
    compare("1/2").exits(1).says("went from 1,000 B to 2,000 B");
    compare("2/2").exits(0);
}

#[test]
fn a_base_that_cannot_be_had_is_an_error_with_the_way_out() {
    Project::library(SOURCE).heapcheck("--base main").exits(2).says("needs a git repository");
    let project = repository("broken");
    project.write("src/lib.rs", SOURCE);
    project.heapcheck("--base nowhere").exits(2).says("git knows no revision `nowhere`");
    compare(&project, 3).says("does not build").says("rebase onto a commit that builds");
    commit(&project, "Second");
    project.run("git clone -q --depth 1 \"file://$PWD\" state");
    project
        .heapcheck("--manifest-path state/Cargo.toml --base HEAD~1")
        .exits(2)
        .says("fetch-depth: 0");
}

#[test]
fn bisect_finds_the_commit_and_skips_those_that_do_not_build() {
    let project = repository(SOURCE);
    project.run("git tag good");
    project.heapcheck("bisect good greets").exits(0).says("nothing that is worse");
    let mut source = SOURCE.to_owned();
    for number in 1..=20 {
        if number == 13 {
            source = source.replace(CLONE.0, CLONE.1);
        }
        let end = if [10, 15].contains(&number) { "broken" } else { "" };
        project.write("src/lib.rs", format!("{source}// {number}\n{end}"));
        commit(&project, &format!("Change {number}"));
    }
    let outcome = project.heapcheck("bisect good greets").exits(1);
    project.run("git rev-parse HEAD~7 > state");
    assert_eq!(outcome.stdout, project.read("state"));
    outcome.says("Skipped").says("Change 13").says("black_box(text.clone())");
    outcome.says("rerun: cargo heapcheck test --lib --exact greets --base");
}

#[test]
fn bisect_follows_a_renamed_test_and_warns_of_a_later_one() {
    let project = repository(SOURCE);
    project.run("git tag good");
    let leaking = SOURCE.replace(CLONE.0, "    text.leak().len()");
    let renamed = leaking.replace("fn greets", "fn welcomes");
    let extended =
        format!("{renamed}#[test] fn later() {{ Box::leak(std::hint::black_box(Box::new(1))); }}");
    for (source, subject) in [(&leaking, "Leak"), (&renamed, "Rename"), (&extended, "Add")] {
        project.write("src/lib.rs", source);
        commit(&project, subject);
    }
    let outcome = project.heapcheck("bisect good welcomes").exits(1);
    project.run("git rev-parse HEAD~2 > state");
    assert_eq!(outcome.stdout, project.read("state"));
    assert!(!outcome.stderr.contains("the cause is older"));
    let outcome = project.heapcheck("bisect good later").exits(1);
    project.run("git rev-parse HEAD > state");
    assert_eq!(outcome.says("the cause is older").stdout, project.read("state"));
    project.run("git checkout -q good");
    project.heapcheck("bisect main").exits(2).says("is newer than HEAD");
}

#[test]
fn the_base_has_ignored_files_and_a_test_that_fails_there_gets_a_warning() {
    let source = SOURCE
        .replace("greet(\"ann\");", "std::fs::File::open(\"state.env\").unwrap(); greet(\"ann\");");
    let project = repository(&format!("{source}#[test] fn repaired() {{ panic!() }}"));
    project.write("state.env", "KEY=1");
    project.edit("src/lib.rs", "panic!()", "");
    project.edit("src/lib.rs", CLONE.0, CLONE.1);
    let outcome = project.heapcheck("--base main -- greets repaired").exits(1);
    assert_eq!(outcome.verdicts(), ["greets fail", "repaired pass"]);
    outcome.says("1 check could not be measured at the base");
}
