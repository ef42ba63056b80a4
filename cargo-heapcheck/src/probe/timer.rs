//! Decides how long a probe runs, and counts what it sees in each second.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::counts::{self, Counts};
use crate::model::table::{Cell, Row, Table};
use crate::model::units::grouped;
use crate::os::interrupt;
use crate::os::probing::signals;

/// The number of names in the summary of one second.
const NAMES_PER_SECOND: usize = 3;

/// The clock of a running probe.
pub struct ProbeTimer<'a> {
    start: Instant,
    limit: Option<Duration>,
    is_signalled: Arc<AtomicBool>,
    /// This is called with a summary of each second, if the user wants those.
    on_second: Option<&'a dyn Fn(&str)>,
    this_second: Counts<String>,
    totals_by_second: Vec<u64>,
    /// The time that had passed at the last [`Self::tick`].
    pub elapsed: Duration,
}

impl<'a> ProbeTimer<'a> {
    pub fn new(limit: Option<Duration>, on_second: Option<&'a dyn Fn(&str)>) -> Self {
        Self {
            start: Instant::now(),
            limit,
            is_signalled: Arc::default(),
            on_second,
            this_second: Counts::new(),
            totals_by_second: Vec::new(),
            elapsed: Duration::ZERO,
        }
    }

    /// Has more signals end the probe in the way that Ctrl-C does. A probe that is suspended would
    /// hold up its processes, and one that dies would leave its breakpoints in them.
    pub fn end_on_signals(&self) -> io::Result<()> {
        signals::set_flag_on_stop_signals(&self.is_signalled)
    }

    /// Starts the clock anew, so that the time for attaching does not count.
    pub fn start(&mut self) {
        self.start = Instant::now();
    }

    /// Counts calls or samples of a function or a system call towards the current second.
    pub fn count(&mut self, name: &str, number: u64) {
        counts::add(&mut self.this_second, name.to_owned(), number);
    }

    /// Reads the clock, and tells whether the probe should go on.
    pub fn tick(&mut self) -> bool {
        self.elapsed = self.start.elapsed();
        while (self.totals_by_second.len() as u64) < self.elapsed.as_secs() {
            self.end_second();
        }
        interrupt::check().is_ok()
            && !self.is_signalled.load(Ordering::Relaxed)
            && self.limit.is_none_or(|limit| self.elapsed < limit)
    }

    fn end_second(&mut self) {
        let by_name = std::mem::take(&mut self.this_second);
        let total: u64 = by_name.values().sum();
        self.totals_by_second.push(total);
        if let Some(on_second) = self.on_second {
            let mut line =
                format!("{}: {} in all", self.totals_by_second.len(), grouped(total as i64));
            for (name, count) in counts::commonest(&by_name).take(NAMES_PER_SECOND) {
                line += &format!(", {name} {}", grouped(count as i64));
            }
            on_second(&line);
        }
    }

    /// Returns a table with the total of each whole second.
    pub fn by_second(&self) -> Table {
        let seconds = (1..).zip(&self.totals_by_second);
        let rows =
            seconds.map(|(second, &total)| Row::new([Cell::Count(second), Cell::Count(total)]));
        Table::new("By second", &["second", "count"], "second", rows.collect())
    }
}
