//! Lets the processes of a loop finish what a step has left them, before they are measured.

use std::time::{Duration, Instant};

use super::Mishap;
use super::stage::Stage;
use crate::plan::loop_spec::Settle;

const QUIET: Duration = Duration::from_millis(30);
const QUIET_AT_START: Duration = Duration::from_millis(200);
const LONGEST: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(1);

pub struct Settler {
    given: Settle,
    /// Quartered by each wait that was in vain, so that a process which never rests costs little.
    patience: Duration,
    /// The longest lull after which something still happened.
    longest_lull: Duration,
    /// The waits that ended at the cap.
    pub in_vain: usize,
}

impl Settler {
    pub fn new(given: &Settle) -> Self {
        Self { given: given.clone(), patience: LONGEST, longest_lull: Duration::ZERO, in_vain: 0 }
    }

    pub fn at_start() -> Self {
        Self::new(&Settle { quiet: Some(QUIET_AT_START), ..Settle::default() })
    }

    /// With `may_hurry`, it waits only as long as these processes have been seen to need.
    pub fn settle(&mut self, stage: &mut Stage, may_hurry: bool) -> Result<(), Mishap> {
        let is_settled = self.wait_for_command(stage)? & self.wait_for_quiet(stage, may_hurry)?;
        self.in_vain += usize::from(!is_settled);
        Ok(())
    }

    fn wait_for_command(&self, stage: &mut Stage) -> Result<bool, Mishap> {
        let (start, Some(command)) = (Instant::now(), &self.given.until) else { return Ok(true) };
        loop {
            match stage.run(command, stage.plan.settings.timeout)? {
                Some(status) if status.success() => return Ok(true),
                Some(status) if status.code().is_some_and(|code| code < 126) => {}
                _ => {
                    let reason =
                        format!("the command of `settle.until` cannot be run, or hangs: {command}");
                    return Err(Mishap {
                        output: stage.output(),
                        ..Mishap::new(reason, "try it in a shell")
                    });
                }
            }
            if start.elapsed() >= self.given.max.unwrap_or(LONGEST) {
                return Ok(false);
            }
            std::thread::sleep(POLL * 5);
        }
    }

    /// Until nothing has allocated or started for a while, and no thread wants the processor.
    pub fn wait_for_quiet(&mut self, stage: &mut Stage, may_hurry: bool) -> Result<bool, Mishap> {
        let learnt = if may_hurry { QUIET.min((self.longest_lull + POLL) * 2) } else { QUIET };
        let quiet = self.given.quiet.unwrap_or(learnt);
        let longest = self.given.max.unwrap_or(self.patience.max(quiet * 2));
        let (start, mut since, mut activity) = (Instant::now(), Instant::now(), stage.activity()?);
        loop {
            if since.elapsed() >= quiet && !stage.servers.iter_mut().any(|server| server.is_busy())
            {
                self.patience = LONGEST.min(self.patience * 2);
                return Ok(true);
            } else if start.elapsed() >= longest {
                self.patience = QUIET.max(self.patience / 4);
                return Ok(false);
            }
            let lull = since.elapsed();
            std::thread::sleep(POLL);
            stage.tend()?;
            let now = stage.activity()?;
            if now != activity {
                (self.longest_lull, since, activity) =
                    (self.longest_lull.max(lull), Instant::now(), now);
            }
        }
    }
}
