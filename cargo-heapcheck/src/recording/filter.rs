//! The filters of every view. They have the same names as flags and in the page's address.

use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::RangeInclusive;

use clap::{Args, ValueEnum};

use super::life::{Life, Short, Time, Totals};
use crate::model::units::{Bytes, parse_duration};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, ValueEnum)]
pub enum Order {
    /// Size times lifespan
    #[default]
    Weight,
    Size,
    /// For several allocations, the longest
    Lifespan,
    /// The number of allocations
    Count,
}

impl Order {
    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn of(self, totals: &Totals) -> f64 {
        match self {
            Self::Weight => totals.weight,
            Self::Size => totals.bytes as f64,
            Self::Lifespan => totals.longest as f64,
            Self::Count => totals.allocations as f64,
        }
    }
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Filters")]
pub struct Filter {
    /// Only stacks with this text in a function, file or module
    #[arg(long, value_name = "TEXT", alias = "text")]
    pub stack: Option<String>,
    /// Only this type
    #[arg(long = "type", value_name = "NAME")]
    pub type_name: Option<String>,
    /// Only the process with this pid, or those whose name or check contains this
    #[arg(long, value_name = "PID|TEXT")]
    pub process: Option<String>,
    /// Only what is live in this snapshot [default for views of one moment: last, or else end]
    #[arg(long, value_name = "NAME")]
    pub snapshot: Option<String>,
    /// The least size
    #[arg(long, value_name = "SIZE")]
    pub min_size: Option<Bytes>,
    /// The greatest size
    #[arg(long, value_name = "SIZE")]
    pub max_size: Option<Bytes>,
    /// The least lifespan
    #[arg(long, value_name = "DURATION", value_parser = time)]
    pub min_lifespan: Option<Time>,
    /// The greatest lifespan
    #[arg(long, value_name = "DURATION", value_parser = time)]
    pub max_lifespan: Option<Time>,
    /// The least weight, as a size that is held for one second
    #[arg(long, value_name = "SIZE", value_parser = weight)]
    pub min_weight: Option<f64>,
    /// The greatest weight
    #[arg(long, value_name = "SIZE", value_parser = weight)]
    pub max_weight: Option<f64>,
    /// Only what is live at some moment from this time on, counted from the recording's start
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub live_from: Option<Time>,
    /// Only what is live at some moment up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub live_to: Option<Time>,
    /// Only what is allocated from this time on
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub allocated_from: Option<Time>,
    /// Only what is allocated up to this time
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub allocated_to: Option<Time>,
    /// Where a graph over time begins
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub graph_from: Option<Time>,
    /// Where a graph over time ends
    #[arg(long, value_name = "TIME", value_parser = time)]
    pub graph_to: Option<Time>,
    /// Round sizes up to a multiple of this, as an allocator does
    #[arg(long, value_name = "SIZE", value_parser = alignment)]
    pub align: Option<NonZeroU64>,
    /// The length of a list [default: 20; 40 for a tree or a graph]
    #[arg(long, short = 'n', value_name = "N")]
    pub limit: Option<NonZeroUsize>,
    /// What to rank by [default: weight; size for leaks]
    #[arg(long, value_name = "ORDER")]
    pub by: Option<Order>,
    /// Begin a tree or a flame graph at this function; repeat it for each level
    #[arg(long, value_name = "FUNCTION")]
    pub path: Vec<String>,
    /// Show the frames of the standard library and the runtime too
    #[arg(long)]
    pub all_frames: bool,
}

fn time(text: &str) -> Result<Time, String> {
    Ok(parse_duration(text)?.as_nanos() as Time)
}

/// As the views write it, or without the `·s`.
fn weight(text: &str) -> Result<f64, String> {
    let text = text.trim().trim_end_matches("·s").trim_end_matches("*s");
    let plain = text
        .trim_end_matches(['B', ' '])
        .parse()
        .ok()
        .filter(|it: &f64| it.is_finite() && *it >= 0.0);
    plain.map_or_else(|| text.parse().map(|Bytes(bytes)| bytes as f64), Ok)
}

fn alignment(text: &str) -> Result<NonZeroU64, String> {
    let Bytes(bytes) = text.parse()?;
    NonZeroU64::new(bytes)
        .filter(|_| bytes <= 1 << 32)
        .ok_or_else(|| "an alignment is from 1 B to 4 GiB, such as 16".to_owned())
}

fn between(least: Option<u64>, most: Option<u64>) -> RangeInclusive<u64> {
    least.unwrap_or(0)..=most.unwrap_or(u64::MAX)
}

impl Filter {
    pub fn sizes(&self) -> RangeInclusive<u64> {
        between(self.min_size.map(|it| it.0), self.max_size.map(|it| it.0))
    }

    pub fn lifespans(&self) -> RangeInclusive<Time> {
        between(self.min_lifespan, self.max_lifespan)
    }

    fn weights(&self) -> RangeInclusive<f64> {
        self.min_weight.unwrap_or(0.0)..=self.max_weight.unwrap_or(f64::INFINITY)
    }

    pub fn live(&self) -> RangeInclusive<Time> {
        between(self.live_from, self.live_to)
    }

    pub fn allocated(&self) -> RangeInclusive<Time> {
        between(self.allocated_from, self.allocated_to)
    }

    pub fn aligned(&self, size: u64) -> u64 {
        self.align.and_then(|align| size.checked_next_multiple_of(align.get())).unwrap_or(size)
    }

    pub fn length(&self, default: usize) -> usize {
        self.limit.map_or(default, NonZeroUsize::get)
    }

    pub fn has_live_window(&self) -> bool {
        self.live_from.or(self.live_to).is_some()
    }

    /// Whether it asks for more than a block's site and size.
    pub fn is_about_lives(&self) -> bool {
        let times = [self.min_lifespan, self.max_lifespan, self.allocated_from, self.allocated_to];
        self.has_live_window()
            || times.iter().any(Option::is_some)
            || self.min_weight.or(self.max_weight).is_some()
    }

    /// Whether it takes or leaves a site's allocations only as a whole.
    pub fn is_about_sites_alone(&self) -> bool {
        !self.is_about_lives()
            && self.min_size.or(self.max_size).is_none()
            && self.align.is_none()
            && self.snapshot.is_none()
    }

    /// Likewise for a process's.
    pub fn is_about_processes_alone(&self) -> bool {
        self.is_about_sites_alone() && self.stack.is_none() && self.type_name.is_none()
    }

    /// A bound that is above its counterpart.
    pub fn contradiction(&self) -> Option<&'static str> {
        let pairs = [
            (self.sizes().is_empty(), "`min-size` is above `max-size`"),
            (self.lifespans().is_empty(), "`min-lifespan` is above `max-lifespan`"),
            (self.weights().is_empty(), "`min-weight` is above `max-weight`"),
            (self.live().is_empty(), "`live-from` is after `live-to`"),
            (self.allocated().is_empty(), "`allocated-from` is after `allocated-to`"),
            (
                between(self.graph_from, self.graph_to).is_empty(),
                "`graph-from` is after `graph-to`",
            ),
        ];
        pairs.into_iter().find(|pair| pair.0).map(|pair| pair.1)
    }

    /// For a life whose size is aligned already.
    pub fn admits(&self, life: &Life) -> bool {
        self.sizes().contains(&life.size)
            && self.lifespans().contains(&life.lifespan)
            && self.weights().contains(&life.weight)
            && self.allocated().contains(&life.allocated)
            && life.allocated <= *self.live().end()
            && life.end() >= *self.live().start()
    }

    /// Whether it admits all of them or none. `None` if the sums do not tell.
    pub fn admits_short(&self, short: &Short) -> Option<bool> {
        fn relation<T: PartialOrd>(wanted: RangeInclusive<T>, least: T, most: T) -> Option<bool> {
            let is_apart = most < *wanted.start() || least > *wanted.end();
            (is_apart || wanted.contains(&least) && wanted.contains(&most)).then_some(!is_apart)
        }
        let (first, last) = (short.first_allocated, short.last_freed);
        let answers = [
            relation(self.sizes(), self.aligned(short.smallest), self.aligned(short.largest)),
            relation(self.lifespans(), 0, short.totals.longest),
            relation(self.weights(), 0.0, short.heaviest),
            relation(self.allocated(), first, last),
            relation(self.live(), first, last),
            Some(self.snapshot.is_none()),
            (self.align.is_none() || self.aligned(short.smallest) == self.aligned(short.largest))
                .then_some(true),
        ];
        if answers.contains(&Some(false)) {
            Some(false)
        } else {
            (!answers.contains(&None)).then_some(true)
        }
    }
}
