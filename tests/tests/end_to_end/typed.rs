//! Following pointers by type: the fields and the tasks that hold a leak.

use serde_json::{Value, json};

use crate::command::{Outcome, in_crates, list, sites, text};
use crate::project::Project;

fn failures(module: &str) -> Outcome {
    in_crates(&format!("test -p typed {module}:: --time 10min --max-iterations 300")).exits(1)
}

/// Lists the sites that no other drags along, heaviest first.
fn owners(check: &Value) -> Vec<&Value> {
    sites(check).filter(|site| site["owner"].is_null()).collect()
}

fn in_short(site: &Value) -> String {
    let mut path = Vec::from_iter(list(&site["held_in_short"][0]).iter().map(text));
    path[0] = path[0].rsplit("::").next().unwrap();
    path.join(" → ")
}

#[test]
fn paths_name_the_fields_and_the_container_that_the_user_chose() {
    let outcome = failures("containers");
    let expected = [
        ("hash_map", "APP → App.store → Store.by_id → HashMap<usize, Box<Row>>"),
        ("tree", "APP → App.store → Store.sorted → BTreeMap<usize, Box<Row>>"),
        ("ring", "APP → App.store → Store.ring → VecDeque<Box<Row>>"),
        ("list", "APP → App.store → Store.list → LinkedList<Box<Row>>"),
        ("trait_object", "SINK → Archive.0 → Backend.rows → Vec<Box<Row>>"),
        ("thread_local", "STORE → Store.ring → VecDeque<Box<Row>>"),
        ("moved_local", "moved_local.store → Store.ring → VecDeque<Box<Row>>"),
        ("segmented_queue", "QUEUE → SegQueue<u64>"),
    ];
    for (name, path) in expected {
        let check = outcome.check(&format!("containers::{name}"));
        assert!(owners(check).iter().all(|site| in_short(site) == path), "{check:#}");
        assert!(sites(check).all(|site| site["holder_is_approximate"].is_null()), "{check:#}");
    }
    let check = outcome.check("containers::hash_map");
    assert_eq!(owners(check)[0]["used"], 16 * check["iterations"].as_u64().unwrap());
    let fields =
        ["APP", "App.store", "Store.by_id"].map(|name| format!("typed::containers::{name}"));
    assert_eq!(owners(check)[0]["held_through"], json!(fields));
    let queue = outcome.check("containers::segmented_queue");
    assert_eq!(owners(queue)[0]["type"], "crossbeam_queue::seg_queue::Block<u64>");
    assert_eq!(outcome.stderr.matches("add its `allow`").count(), 1, "{}", outcome.stderr);
}

#[test]
fn a_word_that_only_looks_like_a_pointer_joins_no_leaks_and_hides_no_cycle() {
    let outcome = failures("impostors");
    let check = |name: &str| outcome.check(&format!("impostors::{name}"));
    for check in outcome.checks().iter().filter(|check| check["verdict"] != "skipped") {
        assert_eq!(owners(check).len(), 2, "{check:#}");
    }
    for name in ["number", "dead_variant"] {
        let row = sites(check(name)).find(|site| site["type"] == "Box<typed::Row>").unwrap();
        assert_eq!(in_short(row), "ROWS → Vec<Shelf> → Shelf.0 → Box<Row>");
    }
    assert_eq!(owners(check("spare_capacity"))[0]["holder_is_approximate"], true);
    for (name, is_reachable) in
        [("number_before_a_cycle", false), ("weak_reference_to_a_cycle", true)]
    {
        let node = owners(check(name))[0];
        let fields = Vec::from_iter(list(&node["cycle"]).iter().map(|link| text(&link["field"])));
        assert_eq!(fields, ["typed::impostors::Node.next"; 2]);
        assert_eq!(node["reachable"], is_reachable);
    }
}

#[test]
fn tasks_are_named_with_the_await_at_which_they_wait() {
    let outcome = failures("tasks");
    outcome
        .says("300 tasks of `Service::watch`, spawned at tasks.rs:19, all waiting at tasks.rs:28")
        .says("held by: the runtime, which keeps a task until it ends")
        .says("300 tasks of `job`, spawned at tasks.rs:64, all finished and never joined")
        .says("Worker.jobs → JoinSet<u32>\n")
        .says("300 tasks of `finished_in_smol`, spawned at tasks.rs:87, all finished and never")
        .says(
            "300 tasks of `detached_in_smol`, spawned at tasks.rs:74, all waiting at tasks.rs:75",
        );
    let [tasks, rows] = owners(outcome.check("tasks::waiting_beside_a_map"))[..] else {
        panic!("{}", outcome.stderr)
    };
    assert_eq!(tasks["tasks"][0]["function"], "typed::tasks::Service::watch");
    assert_eq!(tasks["tasks"][0]["waiting_at"]["line"], 28);
    assert!(in_short(rows).ends_with("Service.rows → Vec<Box<Row>>"));
}

#[test]
fn the_printed_entries_accept_one_leak_of_a_test_and_not_the_other() {
    let command = "test -p typed state_that_a_leak_shares --time 10min --max-iterations 300";
    let outcome = in_crates(command).exits(1);
    let first = outcome.stderr.split("= allow:").nth(1).unwrap().split("\n\n").next().unwrap();
    let outcome = in_crates(command).config(first).exits(1);
    let leaks = sites(&outcome.checks()[0]).filter(|site| site["allowed"].is_null());
    assert_eq!(Vec::from_iter(leaks.map(|site| site["growth"]["bytes"].as_f64())), [Some(8.0)]);
}

#[test]
fn c_gains_the_names_of_its_fields() {
    let source = "#include <stdlib.h>
        typedef struct { long id; char *name; } User;
        struct node { struct node *next; User *user; };
        static struct { long count; struct node *head; } users;
        int main() {
            for (int i = 0; i < 3; i++) {
                struct node *node = malloc(sizeof *node);
                *node = (struct node){ users.head, malloc(sizeof(User)) };
                *node->user = (User){ i, calloc(1, 100) };
                users.head = node;
            }
        }";
    let outcome =
        Project::empty().with_program("users", source, "-g").heapcheck("run -- ./users").exits(0);
    let names = sites(&outcome.checks()[0]).find(|site| site["live"]["bytes"] == 300).unwrap();
    assert_eq!(names["held_through"], json!(["users", "node.user", "User.name"]));
    assert!(names["holder_is_approximate"].is_null());
}

#[test]
fn types_are_read_however_the_debug_info_is_kept_and_their_lack_is_said_once() {
    let source = "struct Log { lines: Vec<String> }
        static LOG: std::sync::Mutex<Log> = std::sync::Mutex::new(Log { lines: Vec::new() });
        #[test] fn one() { LOG.lock().unwrap().lines.push(std::hint::black_box(\"1\").into()) }
        #[test] fn two() { LOG.lock().unwrap().lines.push(std::hint::black_box(\"22\").into()) }";
    let project = Project::library(source);
    let with = |key: &str, value: &str| {
        let command = project.heapcheck("test --time 10min --max-iterations 300");
        command.env(&format!("CARGO_PROFILE_TEST_{key}"), value).exits(1)
    };
    for (key, value) in [("SPLIT_DEBUGINFO", "unpacked"), ("OPT_LEVEL", "2")] {
        with(key, value).says("LOG → Log.lines → Vec<String>\n");
    }
    let outcome = with("DEBUG", "limited");
    assert_eq!(outcome.stderr.matches("(approximate)").count(), 2, "{}", outcome.stderr);
    assert_eq!(outcome.stderr.matches("`debug = true`").count(), 1, "{}", outcome.stderr);
}
