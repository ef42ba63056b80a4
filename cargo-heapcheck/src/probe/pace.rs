//! How long a probe goes on, and what it says each second.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use signal_hook::consts::{SIGALRM, SIGTSTP, SIGUSR1, SIGUSR2, SIGXCPU};

use super::tables::{self, Counts};
use crate::model::units::grouped;
use crate::os::interrupt;
use crate::recording::table::{Cell, Row, Table};

const MOST_NAMES: usize = 3;

pub struct Pace<'a> {
    start: Instant,
    limit: Option<Duration>,
    is_signalled: Arc<AtomicBool>,
    /// Takes a line for each second, if those are wanted.
    summary: Option<&'a dyn Fn(&str)>,
    current: Counts<String>,
    seconds: Vec<u64>,
    pub elapsed: Duration,
}

impl<'a> Pace<'a> {
    pub fn new(limit: Option<Duration>, summary: Option<&'a dyn Fn(&str)>) -> Self {
        Self {
            start: Instant::now(),
            limit,
            is_signalled: Arc::default(),
            summary,
            current: BTreeMap::new(),
            seconds: Vec::new(),
            elapsed: Duration::ZERO,
        }
    }

    /// A tracer that is suspended holds up its processes, and one that dies leaves its breakpoints.
    /// So these signals end the probe, as Ctrl-C does.
    pub fn end_on_signals(&self) -> std::io::Result<()> {
        [SIGTSTP, SIGUSR1, SIGUSR2, SIGALRM, SIGXCPU].into_iter().try_for_each(|signal| {
            signal_hook::flag::register(signal, Arc::clone(&self.is_signalled)).map(drop)
        })
    }

    /// Getting ready does not count.
    pub fn begin(&mut self) {
        self.start = Instant::now();
    }

    pub fn count(&mut self, name: &str, number: u64) {
        tables::add(&mut self.current, name.to_owned(), number);
    }

    pub fn goes_on(&mut self) -> bool {
        self.elapsed = self.start.elapsed();
        while (self.seconds.len() as u64) < self.elapsed.as_secs() {
            let counts = std::mem::take(&mut self.current);
            self.seconds.push(counts.values().sum());
            let most = tables::commonest(&counts)
                .take(MOST_NAMES)
                .map(|(name, count)| format!("{name} {}", grouped(count as i64)));
            let line = format!(
                "{}: {} in all",
                self.seconds.len(),
                grouped(counts.values().sum::<u64>() as i64)
            );
            self.summary
                .inspect(|say| say(&Vec::from_iter([line].into_iter().chain(most)).join(", ")));
        }
        interrupt::check().is_ok()
            && !self.is_signalled.load(Ordering::Relaxed)
            && self.limit.is_none_or(|limit| self.elapsed < limit)
    }

    /// The seconds that were whole.
    pub fn table(&self) -> Table {
        let rows = (1..)
            .zip(&self.seconds)
            .map(|(second, &count)| Row::new([Cell::Count(second), Cell::Count(count)]));
        Table::new("By second", &["second", "count"], "second", rows.collect())
    }
}
