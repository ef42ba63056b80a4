//! Tells which of the climbs and the large containers in one run of a test are worth a warning.
//!
//! None of this is proof, since a test that fills a collection on purpose looks much the same.

use crate::model::course::{Climb, Course};
use crate::model::names;
use crate::model::process_report::Tasks;
use crate::model::stack::{Frame, Origin, Stack};
use crate::model::std_internals;

/// A climb needs so many steps, or else so many doublings, and must reach so many bytes.
const FEWEST_STEPS: u64 = 32;
const FEWEST_DOUBLINGS: u64 = 6;
const LEAST_BYTES: i64 = 4 << 10;

/// A climb of descriptors or threads needs only so many.
const FEWEST_RESOURCES: u64 = 16;

/// The allocations that a teardown and the harness may make after any climb, however short.
const TEARDOWN: u64 = 64;

/// A test that calls a function whose name begins with one of these words wants something kept.
const STORING_VERBS: [&str; 27] = [
    "add",
    "alloc",
    "append",
    "bounded",
    "build",
    "channel",
    "clone",
    "collect",
    "deserialize",
    "entry",
    "extend",
    "fill",
    "from",
    "insert",
    "new",
    "or",
    "parse",
    "push",
    "put",
    "reserve",
    "resize",
    "send",
    "spawn",
    "to",
    "unbounded",
    "with",
    "write",
];

/// Whether a climb is long, and has gone on for as long as its test worked.
pub fn lasts(climb: &Climb, course: &Course) -> bool {
    let (length, rest) = (climb.ended() - climb.began(), course.allocations - climb.ended());
    let is_doubling = climb.doublings >= FEWEST_DOUBLINGS;
    // A container takes as long to fill after its last doubling as it has taken until then.
    let longest_rest = TEARDOWN + length / 10 + if is_doubling { length } else { 0 };
    let is_high = match climb.resource {
        Some(_) => climb.steps >= FEWEST_RESOURCES,
        None => (climb.steps >= FEWEST_STEPS || is_doubling) && climb.top.bytes >= LEAST_BYTES,
    };
    is_high && rest <= longest_rest && !(climb.is_doubling() && has_slowed(climb))
}

/// Whether a container's last doubling has come late. Each takes twice as long as the one before, but
/// a full cache's table doubles once more when its removed entries have used the spare slots up.
fn has_slowed(climb: &Climb) -> bool {
    matches!(climb.points[..], [.., (first, _), (second, _), (last, _)] if last - second > 3 * (second - first) + 4)
}

/// Whether a container is a variable of a function that the test is waiting for, and so is gone or
/// handed back when that returns. `holder` names the root that points to it.
pub fn is_scratch(stack: &Stack, holder: &str, test: &str) -> bool {
    let frames = stack.frames_of_task();
    let caller = frames.iter().position(|frame| frame.is_test_code(test)).unwrap_or(0);
    frames[..caller].iter().any(|frame| holder.ends_with(&frame.plain_name()))
}

/// Whether most of some tasks have not started, because the test has not let its runtime run.
pub fn have_not_started(tasks: &[Tasks]) -> bool {
    let count = |has_started: bool| -> u64 {
        let alike = tasks
            .iter()
            .filter(|tasks| (tasks.are_finished || tasks.waiting_at.is_some()) == has_started);
        alike.map(|tasks| tasks.count).sum()
    };
    count(false) > count(true)
}

/// Whether a climb begins only when a heavier one has ended, as when that is being taken apart.
pub fn is_part_of_teardown(climb: &Climb, heavier: &[Climb]) -> bool {
    heavier.iter().any(|other| other.ended() < climb.began())
}

/// Whether a climb is one container that a single call fills, as `collect` and `format!` do.
pub fn is_one_call(climb: &Climb, stack: &Stack) -> bool {
    let mut innermost = stack.callers().iter().take_while(|frame| frame.is_runtime());
    let is_formatting = stack.0.iter().any(|frame| std_internals::formats_string(frame.name()));
    climb.is_doubling()
        && (is_formatting || innermost.any(|frame| std_internals::fills_at_once(frame.name())))
}

/// Whether a climb is of blocks that a C library allocates. Those fill their tables in a loop on
/// first use, as OpenSSL does, and what they leak in each call is growth.
pub fn is_within_c_library(climb: &Climb, stack: &Stack) -> bool {
    let is_c = |frame: &&Frame| {
        frame.origin == Origin::Library && !frame.name().contains("::") && !frame.lacks_path()
    };
    climb.resource.is_none() && stack.relevant_frames().first().is_some_and(is_c)
}

/// Whether it is the code under test that keeps a site's blocks, and not the test's own.
pub fn is_under_test(stack: &Stack, test: &str) -> bool {
    let frames = stack.frames_of_task();
    let is_set_up_once = stack.0.iter().any(|frame| std_internals::initialises_once(frame.name()));
    frames.first().is_some_and(|frame| !frame.is_runtime() && !frame.is_test_code(test))
        && !is_set_up_once
}

/// Whether the test has asked for a site's blocks to be kept, by a call such as `insert` or `parse`.
/// A task that it has spawned counts as a part of the program.
pub fn is_asked_for(stack: &Stack, test: &str) -> bool {
    let frames = stack.frames_of_task();
    let caller = frames.iter().position(|frame| frame.is_test_code(test));
    let Some(called) = caller.and_then(|caller| frames[..caller].last()) else { return false };
    let function = called.plain_name();
    let verb = names::last_segment(&function).trim_start_matches("try_").split('_').next();
    !stack.is_in_task() && verb.is_some_and(|verb| STORING_VERBS.contains(&verb))
}

/// Whether a site's blocks are tasks that the code under test has spawned. What the test or
/// middleware spawns, such as a server and its connections, is meant to last until the end.
pub fn spawns_under_test(stack: &Stack, test: &str) -> bool {
    stack.allocates_task()
        && is_under_test(stack, test)
        && stack.lead().is_some_and(|lead| !lead.is_plumbing() && !lead.is_test_code(test))
}

/// Whether such tasks belong to a value that the test has had, and so should end with that. They do
/// if the test or a task has called a function of a type, and not one that starts a service.
pub fn belongs_to_value(stack: &Stack, test: &str) -> bool {
    let frames = stack.frames_of_task();
    let caller = frames.iter().position(|frame| frame.is_test_code(test)).unwrap_or(frames.len());
    frames[..caller].iter().filter(|frame| !frame.is_plumbing()).any(|frame| {
        frame.plain_name().split("::").any(|segment| segment.starts_with(char::is_uppercase))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::stack::tests::stack;
    use crate::model::units::Amount;

    fn lasts_with(steps: u64, doublings: u64, bytes: i64, allocations_after: u64) -> bool {
        let top = Amount { bytes, blocks: 1 };
        let climb = Climb {
            steps,
            doublings,
            top,
            points: vec![(500, 1), (1500, bytes)],
            ..Climb::default()
        };
        lasts(&climb, &Course { allocations: 1500 + allocations_after, ..Course::default() })
    }

    const SPAWN: [&str; 2] = [
        "tokio::runtime::task::raw::RawTask::new@dependency/raw.rs:1",
        "tokio::task::spawn::spawn@dependency/spawn.rs:1",
    ];
    const TEST: &str = "api::works@tests/api.rs:5";

    #[test]
    fn only_a_task_that_the_code_under_test_spawns_is_suspect() {
        let by = |callers: &[&str]| stack(&[&SPAWN, callers].concat());
        let pool = by(&["app::Pool::new@src/pool.rs:9", TEST]);
        assert!(spawns_under_test(&pool, "works") && belongs_to_value(&pool, "works"));
        let service = by(&["app::serve@src/lib.rs:9", TEST]);
        assert!(spawns_under_test(&service, "works") && !belongs_to_value(&service, "works"));
        assert!(!spawns_under_test(&by(&[TEST]), "works"));
        assert!(!spawns_under_test(
            &by(&["api::common::start@tests/common/mod.rs:3", TEST]),
            "works"
        ));
    }

    #[test]
    fn what_a_test_stores_by_name_or_in_its_own_variables_is_no_buildup() {
        let push = "alloc::vec::Vec<T>::push@std/vec.rs:1";
        let through = |function: &str| stack(&[push, &format!("{function}@src/lib.rs:2"), TEST]);
        assert!(!is_under_test(&stack(&[push, TEST]), "works"));
        assert!(!is_under_test(&through("app::queue_test::consumer"), "works"));
        assert!(is_asked_for(&through("app::Map::insert"), "works"));
        assert!(!is_asked_for(&through("app::Store::logout"), "works"));
    }

    #[test]
    fn one_call_of_collect_is_no_buildup_and_many_are() {
        let collect = stack(&["alloc::vec::Vec<T>::extend_desugared@std/vec.rs:1", TEST]);
        let climb = |steps: u64, doublings: u64| Climb { steps, doublings, ..Climb::default() };
        assert!(is_one_call(&climb(8, 8), &collect) && !is_one_call(&climb(100, 0), &collect));
        assert!(!is_one_call(
            &climb(8, 8),
            &stack(&["alloc::vec::Vec<T>::push@std/vec.rs:1", TEST])
        ));
    }

    #[test]
    fn the_tables_of_a_c_library_are_no_buildup_and_its_descriptors_are() {
        let from = |function: &str| stack(&[&format!("{function}@dependency/a:1"), TEST]);
        let descriptors = Climb { resource: Some(0), ..Climb::default() };
        assert!(is_within_c_library(&Climb::default(), &from("CRYPTO_zalloc")));
        assert!(!is_within_c_library(&Climb::default(), &from("lru::Cache::get")));
        assert!(!is_within_c_library(&descriptors, &from("BIO_new_file")));
    }

    #[test]
    fn a_table_that_doubles_late_is_a_full_cache() {
        let doubles_at = |last: u64| {
            let points = Vec::from_iter([3, 7, 14, 28, 56, last].map(|clock| (clock, 1)));
            let climb = Climb {
                steps: 6,
                doublings: 6,
                top: Amount::block(8000),
                points,
                ..Climb::default()
            };
            lasts(&climb, &Course { allocations: last + 10, ..Course::default() })
        };
        assert!(doubles_at(112) && !doubles_at(200));
    }

    #[test]
    fn a_climb_must_be_long_and_high() {
        assert!(lasts_with(32, 0, 4096, 0) && lasts_with(6, 6, 4096, 0));
        assert!(!lasts_with(31, 5, 4096, 0) && !lasts_with(32, 0, 4095, 0));
    }

    #[test]
    fn a_climb_that_ends_while_the_test_works_on_is_a_start_up_or_a_cache() {
        assert!(lasts_with(100, 0, 8000, 150) && !lasts_with(100, 0, 8000, 200));
        assert!(lasts_with(8, 8, 8000, 1100) && !lasts_with(8, 8, 8000, 1200));
    }
}
