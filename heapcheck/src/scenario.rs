//! A test harness whose checks are made at run time.

use std::collections::HashSet;
use std::panic::{self, AssertUnwindSafe, Location};
use std::process::ExitCode;

use libtest_mimic::{Arguments, Trial};

use crate::interface::Limits;
use crate::iterate::{NO_LIMIT, NO_LIMITS, iterate_within};

/// A scenario's set-up, iterations and tear-down.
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
    location: &'static Location<'static>,
    limits: Limits,
    is_ignored: bool,
    body: Body,
}

/// Defines the method that sets the budget of the same name.
macro_rules! budget {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        ///
        /// ```
        #[doc = concat!("let scenario = heapcheck::Scenario::new(\"idle\", || (), |_| ()).", stringify!($name), "(64);")]
        /// heapcheck::run_scenarios([scenario]);
        /// ```
        pub fn $name(mut self, limit: u64) -> Self {
            self.limits.$name = limit.min(NO_LIMIT - 1);
            self
        }
    };
}

impl Scenario {
    /// Makes a scenario. `set_up` runs only if the scenario is selected, and its result is the
    /// state that `step` gets.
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

    /// Makes a scenario whose `tear_down` gets the state at the end, also after a step has
    /// panicked.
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
        let body = move |location: &Location, limits: &Limits| {
            let mut state = set_up();
            let outcome = panic::catch_unwind(AssertUnwindSafe(|| {
                iterate_within(location, limits, || step(&mut state))
            }));
            tear_down(state);
            outcome.unwrap_or_else(|payload| panic::resume_unwind(payload));
        };
        Self {
            name: name.into(),
            location: Location::caller(),
            limits: NO_LIMITS,
            is_ignored: false,
            body: Box::new(body),
        }
    }

    budget! {
        /// Limits what stays live once the scenario is warm, its state included.
        live
    }
    budget! {
        /// Limits what is live at once in a step, above that step's start.
        peak
    }
    budget! {
        /// Limits the bytes that a step requests.
        allocated
    }
    budget! {
        /// Limits the blocks that a step requests.
        allocations
    }
    budget! {
        /// Limits the live bytes that the scenario gains per step.
        growth
    }

    /// Skips the scenario unless ignored tests are asked for, as `#[ignore]` does.
    ///
    /// ```
    /// let scenario = heapcheck::Scenario::new("slow", || (), |_| unreachable!());
    /// heapcheck::run_scenarios([scenario.ignored(true)]);
    /// ```
    pub fn ignored(self, is_ignored: bool) -> Self {
        Self { is_ignored, ..self }
    }
}

/// Runs scenarios, as the `main` of a test target that has `harness = false`. It takes libtest's
/// and nextest's arguments, and its result is the exit status.
///
/// ```
/// fn main() -> std::process::ExitCode {
///     heapcheck::run_scenarios([heapcheck::Scenario::new("clears", String::new, String::clear)])
/// }
/// ```
pub fn run_scenarios(scenarios: impl IntoIterator<Item = Scenario>) -> ExitCode {
    let mut names = HashSet::new();
    let mut trials = Vec::new();
    for scenario in scenarios {
        if let Err(fault) = claim_name(&scenario.name, &mut names) {
            eprintln!(
                "error: the name {:?} of the scenario at {} {fault}; give it another",
                scenario.name, scenario.location
            );
            return ExitCode::FAILURE;
        }
        let (name, is_ignored) = (scenario.name.clone(), scenario.is_ignored);
        trials.push(Trial::test(name, move || perform(scenario)).with_ignored_flag(is_ignored));
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}

/// Adds `name` to those that are `taken`, or says why a scenario cannot have it. A runner lists
/// names line by line, and selects by them.
fn claim_name(name: &str, taken: &mut HashSet<String>) -> Result<(), &'static str> {
    if name.is_empty() || name.starts_with('-') || name.contains(char::is_control) {
        return Err("is empty, begins with `-` or has a control character");
    }
    if !taken.insert(name.to_owned()) {
        return Err("is also that of an earlier one");
    }
    Ok(())
}

/// Runs one scenario. The command knows this frame by name: what is allocated outside it is the
/// harness's.
#[inline(never)]
fn perform(scenario: Scenario) -> Result<(), libtest_mimic::Failed> {
    (scenario.body)(scenario.location, &scenario.limits);
    std::hint::black_box(Ok(()))
}
