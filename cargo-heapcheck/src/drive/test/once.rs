//! Finds the call that has kept a test from running again.

use crate::drive::session::Context;
use crate::drive::tracker::Tracker;
use crate::model::error::MeasureError;
use crate::model::failure::FailedCall;
use crate::model::stack::{Frame, Origin, Stack};
use crate::model::stacks::Stacks;
use crate::model::std_internals;
use crate::observe::heap::Heap;

/// The most calls between `malloc` and the function that starts to unwind.
const MOST_CALLS: usize = 8;

/// Returns the user's line that led to the latest panic, and the function that it calls.
///
/// A panic allocates, so its stack is a site. If the line only unwraps an error, the function is the
/// one through which that line has kept a block in the first iteration.
pub fn failed_call(
    heap: &mut Heap,
    tracker: &Tracker,
    context: &Context,
) -> Result<Option<FailedCall>, MeasureError> {
    let panic = heap.allocated()?.into_keys().rev().find(|&site| {
        let calls = context.calls.calls(site);
        let names =
            calls.iter().take(MOST_CALLS).map(|call| context.session.symbols.function(call));
        names.flatten().any(|name| std_internals::starts_panic(&name))
    });
    let Some(panic) = panic.map(|site| context.stack(site)) else { return Ok(None) };
    let Some(line) = panic.own_frame().filter(|frame| frame.origin == Origin::User) else {
        return Ok(None);
    };
    let mut kept = tracker.history().sites.keys().map(|&site| context.stack(site));
    let function = callee(&panic, line).or_else(|| kept.find_map(|stack| callee(&stack, line)));
    Ok(Some(FailedCall { line: line.clone(), function }))
}

/// Returns the function that a line calls in a stack, unless that is the runtime's.
fn callee(stack: &Stack, line: &Frame) -> Option<String> {
    let index = stack.0.iter().position(|frame| frame.location() == line.location())?;
    stack.0[..index].last().filter(|frame| !frame.is_runtime()).map(Frame::plain_name)
}
