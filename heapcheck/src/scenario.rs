//! A test harness whose checks are made at run time.

use std::panic::{self, AssertUnwindSafe, Location};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::iterate::iterate_within;
use crate::tracer::{Limits, NO_LIMIT};

type Body = Box<dyn FnOnce(&Location, &Limits) + Send>;

/// A named check: set up once, repeat a step as [`iterate`](crate::iterate) does, tear down.
///
/// Its budgets are in requested bytes. `cargo heapcheck` holds it to them, in place of the same
/// keys of `heapcheck.toml`.
///
/// ```
/// use heapcheck::Scenario;
///
/// let scenarios = ["short", "a longer text"].map(|text| {
///     let step = move |buffer: &mut String| text.clone_into(buffer);
///     Scenario::new(format!("copies_{}", text.len()), String::new, step).allocations(0)
/// });
/// heapcheck::run_scenarios(scenarios);
/// ```
#[must_use = "pass it to `run_scenarios`"]
pub struct Scenario {
    name: String,
    place: &'static Location<'static>,
    limits: Limits,
    is_ignored: bool,
    body: Body,
}

macro_rules! budget {
    ($(#[$doc:meta])* $name:ident, $index:literal) => {
        $(#[$doc])*
        ///
        /// ```
        #[doc = concat!("let scenario = heapcheck::Scenario::new(\"idle\", || (), |_| ()).", stringify!($name), "(64);")]
        /// heapcheck::run_scenarios([scenario]);
        /// ```
        pub fn $name(mut self, limit: u64) -> Self {
            self.limits[$index] = limit.min(NO_LIMIT - 1);
            self
        }
    };
}

impl Scenario {
    /// `set_up` runs only if the scenario is selected. Its result is the state that `step` gets.
    ///
    /// ```
    /// let step = |stack: &mut Vec<u8>| {
    ///     stack.push(1);
    ///     stack.pop()
    /// };
    /// heapcheck::run_scenarios([heapcheck::Scenario::new("push_pop", Vec::new, step)]);
    /// ```
    #[track_caller]
    pub fn new<S, T>(
        name: impl Into<String>,
        set_up: impl FnOnce() -> S + Send + 'static,
        step: impl FnMut(&mut S) -> T + Send + 'static,
    ) -> Self {
        Self::with_tear_down(name, set_up, step, |_| ())
    }

    /// The same, and `tear_down` gets the state at the end, also after a step has panicked.
    ///
    /// ```
    /// let count = |steps: &mut u32| *steps += 1;
    /// let scenario = heapcheck::Scenario::with_tear_down("counts", || 0, count, |steps| assert!(steps > 1));
    /// heapcheck::run_scenarios([scenario]);
    /// ```
    #[track_caller]
    pub fn with_tear_down<S, T>(
        name: impl Into<String>,
        set_up: impl FnOnce() -> S + Send + 'static,
        mut step: impl FnMut(&mut S) -> T + Send + 'static,
        tear_down: impl FnOnce(S) + Send + 'static,
    ) -> Self {
        let body = move |place: &Location, limits: &Limits| {
            let mut state = set_up();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                iterate_within(place, limits, || step(&mut state))
            }));
            tear_down(state);
            outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
        };
        Self {
            name: name.into(),
            place: Location::caller(),
            limits: [NO_LIMIT; _],
            is_ignored: false,
            body: Box::new(body),
        }
    }

    budget! {
        /// Limits what stays live once it is warm, its state included.
        live, 0
    }
    budget! {
        /// Limits what is live at once in a step, above that step's start.
        peak, 1
    }
    budget! {
        /// Limits the bytes that a step requests.
        allocated, 2
    }
    budget! {
        /// Limits the blocks that a step requests.
        allocations, 3
    }
    budget! {
        /// Limits the live bytes that it gains per step.
        growth, 4
    }

    /// Leaves it out unless ignored tests are asked for, as `#[ignore]` does.
    ///
    /// ```
    /// let scenario = heapcheck::Scenario::new("slow", || (), |_| unreachable!());
    /// heapcheck::run_scenarios([scenario.ignored(true)]);
    /// ```
    pub fn ignored(self, is_ignored: bool) -> Self {
        Self { is_ignored, ..self }
    }
}

/// The `main` of a test target that has `harness = false`. It takes libtest's and nextest's
/// arguments, and its result is the exit status.
///
/// ```
/// fn main() -> std::process::ExitCode {
///     heapcheck::run_scenarios([heapcheck::Scenario::new("clears", String::new, String::clear)])
/// }
/// ```
pub fn run_scenarios(scenarios: impl IntoIterator<Item = Scenario>) -> ExitCode {
    let mut names = std::collections::HashSet::new();
    let mut trials = Vec::new();
    for scenario in scenarios {
        // A runner lists names line by line, and selects by them.
        let fault = match &scenario.name {
            name if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) => {
                "is empty, begins with `-` or has a control character"
            }
            name if !names.insert(name.clone()) => "is also that of an earlier one",
            _ => {
                let (name, is_ignored) = (scenario.name.clone(), scenario.is_ignored);
                trials.push(
                    Trial::test(name, move || perform(scenario)).with_ignored_flag(is_ignored),
                );
                continue;
            }
        };
        eprintln!(
            "error: the name {:?} of the scenario at {} {fault}; give it another",
            scenario.name, scenario.place
        );
        return ExitCode::FAILURE;
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// The command knows this frame: what is allocated outside it is the harness's.
#[inline(never)]
fn perform(scenario: Scenario) -> Result<(), libtest_mimic::Failed> {
    (scenario.body)(scenario.place, &scenario.limits);
    std::hint::black_box(Ok(()))
}
