//! Lets the processes of a loop finish what a step has left them, before they are measured.

use std::time::{Duration, Instant};

use super::environment::LoopEnvironment;
use crate::model::error::MeasureError;
use crate::model::loop_spec::Settle;
use crate::model::measurement::Unmeasured;

const QUIET: Duration = Duration::from_millis(30);
const QUIET_AT_START: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

/// The least time from one step to the next while growth is steady. A failure thus takes several
/// seconds however quick the step is, and what expires within those is not taken for a leak.
const SHORTEST_ITERATION: Duration = Duration::from_millis(5);

/// How long to wait for quiet, unless the loop says that itself.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    Full,
    /// As long as these processes have been seen to need.
    Learnt,
    /// Only until no thread is running. What is freed late leaves no mark on the floor.
    Hurried,
}

pub struct Settler {
    given: Settle,
    /// The longest wait. Each timeout quarters it, so that a process which never rests costs little.
    patience: Duration,
    /// The longest lull after which something still happened.
    longest_lull: Duration,
    /// How many waits have ended at their limit.
    pub timeouts: usize,
}

impl Settler {
    pub fn new(given: &Settle) -> Self {
        Self { given: given.clone(), patience: LONGEST, longest_lull: Duration::ZERO, timeouts: 0 }
    }

    pub fn at_start() -> Self {
        Self::new(&Settle { quiet: Some(QUIET_AT_START), ..Settle::default() })
    }

    /// Waits after a step that has begun at `start`.
    pub fn settle(
        &mut self,
        environment: &mut LoopEnvironment,
        pace: Pace,
        start: Instant,
    ) -> Result<(), Unmeasured> {
        if pace == Pace::Hurried {
            std::thread::sleep(SHORTEST_ITERATION.saturating_sub(start.elapsed()));
        }
        let is_settled =
            self.wait_for_command(environment)? & self.wait_for_quiet(environment, pace)?;
        self.timeouts += usize::from(!is_settled);
        Ok(())
    }

    fn wait_for_command(&self, environment: &mut LoopEnvironment) -> Result<bool, Unmeasured> {
        let (start, Some(command)) = (Instant::now(), &self.given.until) else { return Ok(true) };
        loop {
            match environment.run(command, environment.check.settings.timeout)? {
                Some(status) if status.success() => return Ok(true),
                Some(status) if status.code().is_some_and(|code| code < 126) => {}
                _ => {
                    let error = MeasureError::SettleCommandBroken { command: command.clone() };
                    return Err(Unmeasured { error, output: environment.output() });
                }
            }
            if start.elapsed() >= self.given.max.unwrap_or(LONGEST) {
                return Ok(false);
            }
            std::thread::sleep(POLL * 5);
        }
    }

    /// Waits until nothing has allocated or started for a while, and no thread wants the processor.
    /// Tells whether that came about in time.
    pub fn wait_for_quiet(
        &mut self,
        environment: &mut LoopEnvironment,
        pace: Pace,
    ) -> Result<bool, Unmeasured> {
        let quiet = self.given.quiet.unwrap_or(match pace {
            Pace::Full => QUIET,
            Pace::Learnt => QUIET.min((self.longest_lull + POLL) * 2),
            Pace::Hurried => Duration::ZERO,
        });
        let longest = self.given.max.unwrap_or(self.patience.max(quiet * 2));
        let (start, mut since, mut activity) =
            (Instant::now(), Instant::now(), environment.activity()?);
        loop {
            if since.elapsed() >= quiet
                && !environment.servers.iter_mut().any(|server| server.is_busy())
            {
                self.patience = LONGEST.min(self.patience * 2);
                return Ok(true);
            } else if start.elapsed() >= longest {
                self.patience = QUIET.max(self.patience / 4);
                return Ok(false);
            }
            let lull = since.elapsed();
            std::thread::sleep(POLL);
            environment.poll()?;
            let now = environment.activity()?;
            if now != activity {
                (self.longest_lull, since, activity) =
                    (self.longest_lull.max(lull), Instant::now(), now);
            }
        }
    }
}
