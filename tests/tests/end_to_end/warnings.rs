//! What a single run of a test shows: the warnings, a test's children, and doctests.

use serde_json::Value;

use crate::command::{
    Heapcheck, Outcome, builds, findings, heapcheck, in_crates, list, repository, sites, text,
};

fn cases(module: &str) -> Heapcheck {
    in_crates(&format!(
        "test -p warnings --test cases {module}:: --time 10min --max-iterations 300"
    ))
}

fn example(words: &str) -> Heapcheck {
    let folder = repository().join("examples/async-service");
    heapcheck(&folder, &format!("test {words}")).env("CARGO_TARGET_DIR", builds("crates"))
}

/// The messages of a check's findings, without their places.
fn messages(outcome: &Outcome, name: &str) -> Vec<String> {
    let is_place = |word: &&str| word.contains(".rs:");
    let words = |finding: &Value| {
        Vec::from_iter(text(&finding["message"]).split(' ').filter(|word| !is_place(word)))
            .join(" ")
    };
    list(&outcome.check(name)["findings"]).iter().map(words).collect()
}

#[test]
fn the_example_has_one_warning_of_each_kind_and_fails_only_if_that_is_denied() {
    let outcome = example("").exits(0);
    assert_eq!(outcome.report["summary"]["warnings"], 3);
    assert!(!outcome.stderr.contains("does not grow"), "{}", outcome.stderr);
    outcome.says("App.sessions → HashMap<u64, Session>").says("in each of 200 passes");
    outcome.says("1 task of `App::open_outbox`, spawned at lib.rs:41, waiting at lib.rs:42");
    outcome.says("keeps a container of 1.0 MiB, and uses 5 B of it").says("App.scratch → Vec<u8>");

    let denied = example("--deny task").exits(1);
    assert_eq!(
        denied.verdicts(),
        ["a_message_is_delivered fail", "uploads_may_be_large pass", "users_come_and_go pass"]
    );
    assert_eq!(denied.check("a_message_is_delivered")["findings"][0]["denied"], true);

    let entries = outcome.stderr.lines().map(str::trim).filter(|line| {
        ["[[allow]]", "stack =", "type =", "reason ="].iter().any(|start| line.starts_with(start))
    });
    let allowed = example("--deny warnings").config(&Vec::from_iter(entries).join("\n")).exits(0);
    assert!(allowed.checks().iter().all(|check| findings(check).is_empty()), "{}", allowed.stderr);
}

#[test]
fn what_climbs_while_a_test_works_is_a_warning_unless_it_is_bounded_or_asked_for() {
    let outcome = cases("buildup").exits(0);
    let expected = [
        ("history", "builds up 52.8 KiB while the test works, about 108 B in each of 500 passes"),
        ("only_once", "builds up 52.8 KiB while the test works, about 108 B in each of 500 passes"),
        (
            "descriptors",
            "builds up 40 descriptors while the test works, about 1 descriptor in each of 40 passes",
        ),
        (
            "threads",
            "builds up 20 threads while the test works, about 1 thread in each of 20 passes",
        ),
    ];
    for (name, message) in expected {
        assert_eq!(messages(&outcome, &format!("buildup::{name}")), [message]);
    }
    assert_eq!(findings(outcome.check("buildup::same_keys")), ["buildup"]);
    for name in ["bounded", "asked_for", "scratch", "queued"] {
        assert!(messages(&outcome, &format!("buildup::{name}")).is_empty(), "{name}");
    }
    outcome.says("serve.server → Server.history").says("HITS → BTreeMap<String, u64>");
    assert!(
        text(&outcome.check("buildup::only_once")["reason"]).ends_with("calls `warnings::install`")
    );
}

#[test]
fn a_task_is_a_warning_only_if_nothing_is_going_to_end_it() {
    let outcome = cases("task").exits(0);
    for name in ["task::orphan", "task::in_handler"] {
        assert_eq!(messages(&outcome, name), ["leaves 1 task that outlives what started it"]);
    }
    for name in ["task::deadlock", "task::local_set"] {
        assert_eq!(messages(&outcome, name), ["leaves 2 tasks that nothing can wake"]);
    }
    for name in ["task::aborted", "task::weak", "task::told", "task::servers"] {
        assert_eq!(outcome.check(name)["reason"], "does not grow", "{name}");
    }
}

#[test]
fn a_test_that_sets_the_global_logger_gets_a_verdict() {
    let outcome = cases("logger").exits(1);
    assert_eq!(
        outcome.verdicts(),
        ["logger::leaking fail", "logger::log pass", "logger::tracing pass"]
    );
    assert_eq!(outcome.check("logger::leaking")["reason"], "grows by 48 B per iteration");
}

#[test]
fn the_projects_own_programs_are_checked_with_the_test_that_starts_them() {
    let outcome = cases("child").config("[defaults]\nlive = \"1 KB\"").exits(1);
    let expected = [
        ("clean", &[][..]),
        ("exits", &["lost"]),
        ("killed", &["lost", "slack"]),
        ("builds_up", &["buildup"]),
        ("lasts", &[]),
        ("lasts_and_grows", &["growth"]),
    ];
    for (name, kinds) in expected {
        let check = outcome.check(&format!("child::{name}"));
        assert_eq!(findings(check), kinds, "{name}");
        let processes = list(&check["processes"]).iter().map(|process| text(&process["name"]));
        assert_eq!(Vec::from_iter(processes), ["cases", "warnings"], "{name}");
        assert_eq!(check["verdict"] == "fail", name == "lasts_and_grows", "{name}");
    }
    assert_eq!(
        outcome.check("child::clean")["notes"][0],
        "the processes that it starts were not judged: true"
    );
}

#[test]
fn doctests_are_counted_by_a_plain_run_and_checked_with_doc() {
    in_crates("test -p warnings --max-iterations 2").ends().1.says("this leaves out 4 doctests");

    let outcome = in_crates("test -p warnings --doc").exits(0);
    let found = Vec::from_iter(outcome.checks().iter().map(|check| findings(check).concat()));
    assert_eq!(found, ["", "lost", "buildup", "lost"]);
    let frame = &sites(&outcome.checks()[1]).next().unwrap()["stack"];
    assert!(
        list(frame)
            .iter()
            .any(|frame| frame["function"] == "doctest::greeting" && frame["line"] == 23)
    );
    in_crates("test -p warnings --doc --deny lost misplace").exits(1);
}

#[test]
fn a_loop_warns_of_slack() {
    let feed = "printf 'upload\\nclear\\n'";
    in_crates("test -p warnings --no-run").exits(0);
    let program = builds("crates").join("debug/warnings");
    let start = format!("({feed}; exec sleep 600) | '{}'", program.display());
    let looped = in_crates("loop --step true --iterations 20 --start").arg(start).exits(0);
    assert_eq!(findings(&looped.checks()[0]), ["slack"]);
    assert!(!looped.stderr.contains("no process grows"), "{}", looped.stderr);
}
