//! The scan of the heap: what is lost, and who holds the rest.

use serde_json::{Value, json};

use crate::command::{Outcome, findings, in_crates, list, sites, text};
use crate::project::Project;

fn site_of<'a>(check: &'a Value, type_name: &str) -> &'a Value {
    sites(check).find(|site| site["type"] == type_name).unwrap_or_else(|| panic!("{check:#}"))
}

#[test]
fn a_reachable_leak_is_one_finding_with_its_path_from_a_named_root() {
    let outcome = in_crates("test -p holders held:: --time 10min").exits(1);
    let roots = [
        (
            "by_a_static",
            "holders::held::by_a_static::SESSIONS",
            "HashMap<usize, Arc<holders::Session>>",
        ),
        (
            "by_a_thread_local_through_raw_pointers",
            "holders::held::by_a_thread_local_through_raw_pointers::RAW",
            "Vec<*const holders::Session>",
        ),
        (
            "by_another_threads_local",
            "a local of holders::held::by_another_threads_local::collect",
            "Vec<Arc<holders::Session>>",
        ),
    ];
    for (name, root, container) in roots {
        let check = outcome.check(&format!("held::{name}"));
        assert_eq!(findings(check), ["growth"]);
        assert!(sites(check).all(|site| site["reachable"] == true));
        let string = site_of(check, "String");
        assert_eq!(string["held_by"], json!([root, container, "Arc<holders::Session>"]));
        let owner = &check["processes"][0]["sites"][string["owner"].as_u64().unwrap() as usize];
        let live: i64 = sites(check).map(|site| site["live"]["bytes"].as_i64().unwrap()).sum();
        assert_eq!((text(&owner["type"]), &owner["retains"]["bytes"]), (container, &json!(live)));
    }
    assert_eq!(outcome.stderr.matches("error: ").count(), 3, "{}", outcome.stderr);
    outcome.says("SESSIONS → HashMap<usize, Arc<Session>>\n");
}

#[test]
fn lost_blocks_fail_within_a_few_iterations_and_a_cycle_is_shown() {
    let outcome = in_crates("test -p holders lost::").exits(1);
    for check in outcome.checks() {
        assert_eq!(findings(check), ["growth"]);
        assert!(check["iterations"].as_u64().unwrap() <= 8, "{}", outcome.stderr);
        assert!(sites(check).all(|site| site["reachable"] == false && site["held_by"].is_null()));
        assert_eq!(sites(check).filter(|site| site["owner"].is_null()).count(), 1);
    }
    assert_eq!(
        outcome.check("lost::slowly")["processes"][0]["growth"],
        json!({"bytes": 240.0, "blocks": 2.0})
    );
    let cycle =
        |name| Vec::from_iter(sites(outcome.check(name)).flat_map(|site| list(&site["cycle"])));
    let members = cycle("lost::in_a_cycle");
    let lines = members
        .iter()
        .map(|member| (text(&member["type"]), member["frame"]["line"].as_u64().unwrap()));
    assert_eq!(Vec::from_iter(lines), [("Rc<holders::Node>", 32), ("Rc<holders::Node>", 33)]);
    assert!(cycle("lost::as_a_tree_with_weak_parents").is_empty());
    outcome.says("these keep each other alive");
}

#[test]
fn a_line_that_fails_one_test_is_no_warning_of_another() {
    let source = "pub fn lose() { std::mem::forget(std::hint::black_box(Box::new([0u8; 64]))) }
        #[test] fn once() { lose() }
        #[test] fn repeated() { lose() }";
    let project = Project::library(source);
    let config = "[[test]]\nmatch = '*once'\nrepeat = false";
    project.heapcheck("once").config(config).exits(3).says("has lost 64 B");
    let both = project.heapcheck("").config(config).exits(1);
    assert!(!both.says("keeps 64 B").stderr.contains("warning: "), "{}", both.stderr);
    assert_eq!(findings(both.check("once")), ["lost"]);
}

#[test]
fn one_lost_block_and_a_cache_of_disguised_pointers_pass() {
    let outcome = in_crates("test -p holders clean:: --deny lost").exits(0);
    assert_eq!(outcome.report["summary"]["passed"], 2);
}

/// Builds a program that uses much of std with `rustc FLAGS`, and requires that it loses nothing.
fn require_no_loss_in_std(flags: &str) {
    let source = r#"
        thread_local!(static NAME: String = "a name".to_owned());
        fn main() {
            static TABLE: std::sync::OnceLock<&[u8]> = std::sync::OnceLock::new();
            TABLE.get_or_init(|| vec![1; 500].leak());
            let work = || NAME.with(|name| println!("{name} {:?}", std::thread::current()));
            std::thread::Builder::new().name("worker".into()).spawn(work).unwrap().join().unwrap();
            std::thread::Builder::new().name("idle".into()).spawn(std::thread::park).unwrap();
            std::panic::catch_unwind(|| panic!("{}", std::backtrace::Backtrace::force_capture())).ok();
            std::io::stdin().read_line(&mut String::new()).unwrap();
            work();
        }"#;
    let project = Project::empty().with("main.rs", source);
    project.run(&format!("rustc {flags} main.rs"));
    let outcome = project.heapcheck("run --deny lost -- ./main").exits(0);
    assert_eq!(outcome.processes()[0]["lost"]["blocks"], 0);
}

#[test]
fn stds_own_leftovers_are_not_lost() {
    require_no_loss_in_std("-g");
    require_no_loss_in_std("-O -Cstrip=symbols");
}

#[test]
#[cfg_attr(not(has = "nightly"), ignore = "needs a nightly toolchain")]
fn nightly_stds_own_leftovers_are_not_lost() {
    require_no_loss_in_std("+nightly -g");
}

#[test]
fn stale_stack_is_no_root_where_stacks_share_a_mapping() {
    let source = include_str!("../../fixtures/holders/guards.c");
    let project = Project::empty().with_program("guards", source, "-pthread");
    let outcome = project.heapcheck("run --deny lost -- ./guards").exits(1);
    assert_eq!(outcome.processes()[0]["lost"], json!({"bytes": 2 * 777, "blocks": 2}));
}

#[test]
fn a_stale_pointer_of_the_main_arena_is_no_root() {
    let source = include_str!("../../fixtures/holders/remainder.c");
    let project = Project::empty().with_program("remainder", source, "-O0");
    let outcome = project.heapcheck("run --deny lost -- ./remainder").exits(1);
    assert_eq!(outcome.processes()[0]["lost"], json!({"bytes": 2000, "blocks": 1}));
}

#[test]
fn a_run_finds_every_kind_of_root() {
    let project = Project::empty()
        .with(
            "plugin.c",
            "__thread void *in_plugin;\nvoid keep(void *block) { in_plugin = block; }",
        )
        .with_program("roots", include_str!("../../fixtures/holders/roots.c"), "-pthread");
    project.run("gcc -shared -fPIC plugin.c -o plugin.so");
    let outcome = project.heapcheck("run -- ./roots").exits(0);
    let root = |process: usize, bytes: i64| {
        let sites = list(&outcome.processes()[process]["sites"]).iter();
        let site = sites.into_iter().find(|site| site["live"]["bytes"] == bytes).unwrap();
        Vec::from_iter(list(&site["held_by"]).iter().map(text)).join(" → ")
    };
    assert_eq!(root(0, 101), "in_static");
    assert_eq!(root(0, 102), "in_thread_local");
    assert_eq!(root(0, 103), "in_plugin");
    assert_eq!(root(0, 110), "an anonymous mapping");
    assert_eq!(root(0, 105), "a local of wait_for_ever");
    assert_eq!(root(0, 106), "in_slack → void* from main");
    assert_eq!(root(1, 107), "inherited → a block from before the fork");
    assert_eq!(outcome.processes()[0]["lost"], json!({"bytes": 108, "blocks": 1}));
    assert_eq!(outcome.processes()[1]["lost"], json!({"bytes": 109, "blocks": 1}));

    let denials = |outcome: &Outcome| {
        assert_eq!(findings(&outcome.checks()[0]), ["lost", "lost"]);
        let findings = list(&outcome.checks()[0]["findings"]).iter();
        Vec::from_iter(findings.map(|finding| finding["denied"] == true))
    };
    assert_eq!(denials(&outcome), [false, false]);
    project.write("heapcheck.toml", "defaults.deny = [\"lost\"]");
    let denied = project.heapcheck("run -- ./roots").exits(1);
    assert_eq!(denials(&denied), [true, true]);
    denied.says("has lost 108 B in 1 block");
}

#[test]
fn threads_that_move_blocks_or_wait_in_epoll_are_not_disturbed() {
    let project = Project::empty().with_program(
        "busy",
        include_str!("../../fixtures/holders/busy.c"),
        "-pthread",
    );
    for _ in 0..10 {
        let outcome = project.heapcheck("run --deny lost -- ./busy").exits(0);
        assert_eq!(outcome.processes()[0]["lost"], json!({"bytes": 0, "blocks": 0}));
    }
}

#[test]
fn cxx_objects_are_named_by_their_class_unless_a_rule_names_them() {
    let source = "#include <memory>\n#include <vector>
        namespace shop { struct Item { virtual ~Item() {} }; template <class T> struct Box : Item { T value; }; }
        struct Plain { const char *text = \"no vtable\"; };
        struct Ring { std::shared_ptr<Ring> next; };
        auto *items = new std::vector<shop::Item *>;
        Plain *plain = new Plain;
        void stock() { items->push_back(new shop::Box<int>); }
        int main() { stock(); auto ring = std::make_shared<Ring>(); ring->next = ring; }";
    let project = Project::empty().with("shop.cpp", source);
    project.run("g++ -g shop.cpp -o shop");
    let outcome = project.heapcheck("run -- ./shop").exits(0);
    let types = Vec::from_iter(sites(&outcome.checks()[0]).map(|site| text(&site["type"])));
    assert_eq!(
        Vec::from_iter(types.into_iter().filter(|&name| name != "void*")),
        ["shop::Box<int>", "std::shared_ptr<Ring>"]
    );
    outcome.says("these keep each other alive");
    project.write("heapcheck.toml", "[[type]]\nname = \"shop::Box<*>\"\nlive = 1");
    project.heapcheck("run -- ./shop").exits(1).says("`live` for `shop::Box<*>` is 16 B");
    project.write("heapcheck.toml", "[[type]]\nname = \"Stock\"\nstack = [\"stock\"]");
    assert!(
        !project
            .heapcheck("run -- ./shop")
            .exits(0)
            .report
            .to_string()
            .contains("\"type\":\"shop::Box")
    );
}

#[test]
fn where_the_scan_is_forbidden_the_growth_verdict_stands() {
    let source = "#[test]\nfn leaks() {
        static IDLE: std::sync::Once = std::sync::Once::new();
        IDLE.call_once(|| drop(std::thread::spawn(|| loop { std::thread::park() })));
        std::mem::forget(std::hint::black_box(Box::new([1u8; 40])));\n}";
    let project = Project::library(source).with_program(
        "forbid",
        include_str!("../../fixtures/holders/forbid_ptrace.c"),
        "",
    );
    let outcome = project
        .heapcheck("test --max-iterations 300")
        .through_shell("exec ./forbid \"$@\"")
        .exits(1);
    assert!(sites(outcome.check("leaks")).all(|site| site["reachable"].is_null()));
    outcome.says("keeps 40 B").says("the heap was not scanned").says("seccomp");
}

#[test]
fn a_denied_loss_needs_a_scan() {
    let source = "#include <stdlib.h>\nint main() { malloc(1); abort(); }";
    let project = Project::empty().with_program("crash", source, "-w");
    project
        .heapcheck("run -- sh -c")
        .arg("./crash; true")
        .exits(0)
        .says("it did not exit normally");
    project
        .heapcheck("run --deny lost -- sh -c")
        .arg("./crash; true")
        .exits(3)
        .says("a pass needs a scan");
}
