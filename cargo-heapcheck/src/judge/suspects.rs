//! Tells which of the climbs and the large containers in one run of a test are worth a warning.
//!
//! None of this is proof, since a test that fills a collection on purpose looks much the same.

use crate::model::course::{Climb, Course};
use crate::model::names;
use crate::model::stack::Stack;
use crate::model::std_internals;

/// A climb needs so many steps, or else so many doublings, and must reach so many bytes.
const FEWEST_STEPS: u64 = 32;
const FEWEST_DOUBLINGS: u64 = 6;
const LEAST_BYTES: i64 = 4 << 10;

/// The allocations that a teardown and the harness may make after any climb, however short.
const TEARDOWN: u64 = 64;

/// A test that calls a function whose name begins with one of these words wants something kept.
const STORING_VERBS: [&str; 24] = [
    "add",
    "alloc",
    "append",
    "build",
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
    "with",
    "write",
];

/// Whether a climb is long, and has gone on for as long as its test worked.
pub fn lasts(climb: &Climb, course: &Course) -> bool {
    let (length, rest) = (climb.ended() - climb.began(), course.allocations - climb.ended());
    let is_doubling = climb.doublings >= FEWEST_DOUBLINGS;
    // A container takes as long to fill after its last doubling as it has taken until then.
    let longest_rest = TEARDOWN + length / 10 + if is_doubling { length } else { 0 };
    (climb.steps >= FEWEST_STEPS || is_doubling)
        && climb.top.bytes >= LEAST_BYTES
        && rest <= longest_rest
}

/// Whether a climb begins only when a heavier one has ended, as when that is being taken apart.
pub fn is_part_of_teardown(climb: &Climb, heavier: &[Climb]) -> bool {
    heavier.iter().any(|other| other.ended() < climb.began())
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

#[cfg(test)]
mod tests {
    use super::*;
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
