//! Repeats a part of a test, for as long as the command says so.

use std::hint::black_box;
use std::panic::Location;
use std::task::Poll;

use crate::tracer::{self, Interface, Limits, NO_LIMIT, NOT_DRIVEN, STOP};

/// Without the command: enough to go through a first, a second and a later time.
const ORDINARY_ITERATIONS: u32 = 3;

/// Repeats `step` until `cargo heapcheck` has a verdict on its growth.
///
/// Repeating a whole test cannot see what swells and is dropped at the test's end. With this, the
/// test runs once and only the closure is repeated, up to thousands of times. Under `cargo test` or
/// nextest it runs three times.
///
/// Several in one test are judged separately. One that begins while another is running cannot
/// be, and makes the check inconclusive. A panic is the test's failure. The closure's result is dropped.
///
/// ```
/// let mut sessions = std::collections::HashMap::new();
/// let mut id = 0;
/// heapcheck::iterate(|| {
///     id += 1;
///     sessions.insert(id, "user".to_owned());
///     sessions.remove(&id)
/// });
/// assert!(sessions.is_empty());
/// ```
#[track_caller]
pub fn iterate<T>(step: impl FnMut() -> T) {
    iterate_within(Location::caller(), &[NO_LIMIT; _], step);
}

pub fn iterate_within<T>(place: &Location, limits: &Limits, mut step: impl FnMut() -> T) {
    let mut section = Section::begin(place, limits);
    while section.goes_on {
        drop(black_box(step()));
        section.end_iteration();
    }
}

/// [`iterate`] for an async step, on any executor.
///
/// After each step it yields once, so that tasks which the step has spawned can run, and then
/// blocks its thread for the moment that measuring takes. Inside a task that must be `Send`, write
/// `async move ||`: the compiler cannot prove that of an async closure which borrows.
///
/// ```
/// # use std::task::{Context, Waker};
/// # let mut test = std::pin::pin!(async {
/// let mut queue = std::collections::VecDeque::new();
/// heapcheck::iterate_async(async || {
///     queue.push_back(async { "job" }.await);
///     queue.pop_front()
/// })
/// .await;
/// # });
/// # while test.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_pending() {}
/// ```
#[track_caller]
pub fn iterate_async<T>(mut step: impl AsyncFnMut() -> T) -> impl Future<Output = ()> {
    let place = Location::caller();
    async move {
        let mut section = Section::begin(place, &[NO_LIMIT; _]);
        while section.goes_on {
            drop(black_box(step().await));
            yield_once().await;
            section.end_iteration();
        }
    }
}

fn yield_once() -> impl Future<Output = ()> {
    let mut has_yielded = false;
    std::future::poll_fn(move |context| {
        if std::mem::replace(&mut has_yielded, true) {
            return Poll::Ready(());
        }
        context.waker().wake_by_ref();
        Poll::Pending
    })
}

struct Section {
    driver: Option<&'static Interface>,
    iterations: u32,
    goes_on: bool,
}

impl Section {
    fn begin(place: &Location, limits: &Limits) -> Self {
        let answer = tracer::interface().map_or(NOT_DRIVEN, |tracer| {
            // SAFETY: the pointer and the length are those of a string.
            unsafe {
                (tracer.begin)(place.file().as_ptr(), place.file().len(), place.line(), limits)
            }
        });
        Self {
            driver: tracer::interface().filter(|_| answer != NOT_DRIVEN),
            iterations: 0,
            goes_on: answer != STOP,
        }
    }

    fn end_iteration(&mut self) {
        self.iterations = self.iterations.saturating_add(1);
        self.goes_on = match self.driver {
            Some(driver) => (driver.iterated)() != STOP,
            None => self.iterations < ORDINARY_ITERATIONS,
        };
    }
}

impl Drop for Section {
    /// The step has panicked, or its future was dropped.
    fn drop(&mut self) {
        if let Some(driver) = self.driver.filter(|_| self.goes_on) {
            (driver.abandon)();
        }
    }
}
