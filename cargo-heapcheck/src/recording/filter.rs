//! Defines the filters that every view takes, both as flags and as parameters of the page's URL.

use std::convert::Infallible;
use std::num::{NonZeroU64, NonZeroUsize};
use std::ops::RangeInclusive;

use clap::{Args, ValueEnum};

use super::allocation::{Allocation, ShortAllocations, Totals};
use super::schema::Time;
use crate::model::units::{Bytes, duration, parse_duration, size};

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

    /// Returns the figure by which this order ranks.
    pub fn key(self, totals: &Totals) -> f64 {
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
    #[arg(long, value_name = "TEXT", alias = "text", value_parser = parse_text)]
    pub stack: Option<String>,
    /// Only the type with this name, or else those that have this in theirs
    #[arg(long = "type", value_name = "NAME", value_parser = parse_text)]
    pub type_name: Option<String>,
    /// Only the process with this pid, or those whose name or check contains this
    #[arg(long, value_name = "PID|TEXT", value_parser = parse_text)]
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
    #[arg(long, value_name = "DURATION", value_parser = parse_time)]
    pub min_lifespan: Option<Time>,
    /// The greatest lifespan
    #[arg(long, value_name = "DURATION", value_parser = parse_time)]
    pub max_lifespan: Option<Time>,
    /// The least weight, as a size that is held for one second
    #[arg(long, value_name = "SIZE", value_parser = parse_weight)]
    pub min_weight: Option<f64>,
    /// The greatest weight
    #[arg(long, value_name = "SIZE", value_parser = parse_weight)]
    pub max_weight: Option<f64>,
    /// Only what is live at some moment from this time on, counted from the recording's start
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub live_from: Option<Time>,
    /// Only what is live at some moment up to this time; views of one moment show this one
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub live_to: Option<Time>,
    /// Only what is allocated from this time on
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub allocated_from: Option<Time>,
    /// Only what is allocated up to this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub allocated_to: Option<Time>,
    /// Where a graph over time begins
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub graph_from: Option<Time>,
    /// Where a graph over time ends
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub graph_to: Option<Time>,
    /// Round sizes up to a multiple of this, as an allocator does
    #[arg(long, value_name = "SIZE", value_parser = parse_alignment)]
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

fn parse_text(text: &str) -> Result<String, Infallible> {
    Ok(text.trim().to_owned())
}

fn parse_time(text: &str) -> Result<Time, String> {
    Ok(parse_duration(text)?.as_nanos() as Time)
}

/// Parses a weight as the views write it, or without the `·s`.
fn parse_weight(text: &str) -> Result<f64, String> {
    let text = text.trim().trim_end_matches("·s").trim_end_matches("*s");
    if let Ok(weight) = text.trim_end_matches(['B', ' ']).parse::<f64>()
        && weight.is_finite()
        && weight >= 0.0
    {
        return Ok(weight);
    }
    let Bytes(bytes) = text.parse()?;
    Ok(bytes as f64)
}

fn parse_alignment(text: &str) -> Result<NonZeroU64, String> {
    let Bytes(bytes) = text.parse()?;
    match NonZeroU64::new(bytes) {
        Some(alignment) if bytes <= 1 << 32 => Ok(alignment),
        _ => Err("an alignment is from 1 B to 4 GiB, such as 16".to_owned()),
    }
}

fn between(least: Option<u64>, most: Option<u64>) -> RangeInclusive<u64> {
    least.unwrap_or(0)..=most.unwrap_or(u64::MAX)
}

/// How many of a group of allocations a filter matches, as far as the group's bounds tell.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Coverage {
    All,
    Nothing,
    Unknown,
}

impl Coverage {
    /// Compares the range that a filter wants with the range in which the group's values lie.
    fn of<T: PartialOrd>(wanted: RangeInclusive<T>, least: T, most: T) -> Self {
        if most < *wanted.start() || least > *wanted.end() {
            Self::Nothing
        } else if wanted.contains(&least) && wanted.contains(&most) {
            Self::All
        } else {
            Self::Unknown
        }
    }
}

impl Filter {
    pub fn sizes(&self) -> RangeInclusive<u64> {
        between(self.min_size.map(|size| size.0), self.max_size.map(|size| size.0))
    }

    pub fn lifespans(&self) -> RangeInclusive<Time> {
        between(self.min_lifespan, self.max_lifespan)
    }

    fn weights(&self) -> RangeInclusive<f64> {
        self.min_weight.unwrap_or(0.0)..=self.max_weight.unwrap_or(f64::INFINITY)
    }

    pub fn live_window(&self) -> RangeInclusive<Time> {
        between(self.live_from, self.live_to)
    }

    pub fn allocation_window(&self) -> RangeInclusive<Time> {
        between(self.allocated_from, self.allocated_to)
    }

    /// Rounds a size up as `--align` asks.
    pub fn aligned(&self, size: u64) -> u64 {
        self.align.and_then(|align| size.checked_next_multiple_of(align.get())).unwrap_or(size)
    }

    pub fn limit_or(&self, default: usize) -> usize {
        self.limit.map_or(default, NonZeroUsize::get)
    }

    pub fn has_live_window(&self) -> bool {
        self.live_from.is_some() || self.live_to.is_some()
    }

    pub fn without_live_window(&self) -> Self {
        Self { live_from: None, live_to: None, ..self.clone() }
    }

    /// Says which filters leave something out or change a figure, if any does.
    pub fn description(&self) -> Option<String> {
        let bytes = |bytes: Option<Bytes>| bytes.map(|bytes| bytes.to_string());
        let weight = |weight: Option<f64>| weight.map(|weight| format!("{}·s", size(weight)));
        let all = [
            ("stack", self.stack.clone()),
            ("type", self.type_name.clone()),
            ("process", self.process.clone()),
            ("snapshot", self.snapshot.clone()),
            ("min-size", bytes(self.min_size)),
            ("max-size", bytes(self.max_size)),
            ("min-lifespan", self.min_lifespan.map(duration)),
            ("max-lifespan", self.max_lifespan.map(duration)),
            ("min-weight", weight(self.min_weight)),
            ("max-weight", weight(self.max_weight)),
            ("live-from", self.live_from.map(duration)),
            ("live-to", self.live_to.map(duration)),
            ("allocated-from", self.allocated_from.map(duration)),
            ("allocated-to", self.allocated_to.map(duration)),
            ("graph-from", self.graph_from.map(duration)),
            ("graph-to", self.graph_to.map(duration)),
            ("align", bytes(self.align.map(|align| Bytes(align.get())))),
            ("path", (!self.path.is_empty()).then(|| self.path.join(" → "))),
        ];
        let set = all.into_iter().filter_map(|(name, value)| Some(format!("{name}: {}", value?)));
        let set = Vec::from_iter(set);
        (!set.is_empty()).then(|| format!("filtered by {}", set.join("; ")))
    }

    /// Tells whether the filter depends on when a block was allocated or freed.
    pub fn depends_on_times(&self) -> bool {
        let times = [self.min_lifespan, self.max_lifespan, self.allocated_from, self.allocated_to];
        self.has_live_window()
            || times.iter().any(Option::is_some)
            || self.min_weight.is_some()
            || self.max_weight.is_some()
    }

    /// Tells whether the filter selects either all or none of each site's allocations.
    pub fn selects_whole_sites(&self) -> bool {
        !self.depends_on_times()
            && self.min_size.is_none()
            && self.max_size.is_none()
            && self.align.is_none()
            && self.snapshot.is_none()
    }

    /// Tells whether the filter selects either all or none of each process's allocations.
    pub fn selects_whole_processes(&self) -> bool {
        self.selects_whole_sites() && self.stack.is_none() && self.type_name.is_none()
    }

    /// Describes the first lower bound that is above its upper bound, if there is one.
    pub fn contradiction(&self) -> Option<&'static str> {
        if self.sizes().is_empty() {
            Some("`min-size` is above `max-size`")
        } else if self.lifespans().is_empty() {
            Some("`min-lifespan` is above `max-lifespan`")
        } else if self.weights().is_empty() {
            Some("`min-weight` is above `max-weight`")
        } else if self.live_window().is_empty() {
            Some("`live-from` is after `live-to`")
        } else if self.allocation_window().is_empty() {
            Some("`allocated-from` is after `allocated-to`")
        } else if between(self.graph_from, self.graph_to).is_empty() {
            Some("`graph-from` is after `graph-to`")
        } else {
            None
        }
    }

    /// Tells whether an allocation is within the bounds. Its size must be aligned already.
    pub fn matches(&self, allocation: &Allocation) -> bool {
        self.sizes().contains(&allocation.size)
            && self.lifespans().contains(&allocation.lifespan)
            && self.weights().contains(&allocation.weight)
            && self.allocation_window().contains(&allocation.allocated)
            && allocation.allocated <= *self.live_window().end()
            && allocation.end() >= *self.live_window().start()
    }

    /// Tells how many of a site's short allocations the filter matches.
    pub fn coverage(&self, short: &ShortAllocations) -> Coverage {
        let smallest = self.aligned(short.smallest);
        let largest = self.aligned(short.largest);
        let by_bound = [
            Coverage::of(self.sizes(), smallest, largest),
            Coverage::of(self.lifespans(), 0, short.totals.longest),
            Coverage::of(self.weights(), 0.0, short.heaviest),
            Coverage::of(self.allocation_window(), short.first_allocated, short.last_freed),
            Coverage::of(self.live_window(), short.first_allocated, short.last_freed),
        ];
        // No short allocation is in a snapshot.
        if self.snapshot.is_some() || by_bound.contains(&Coverage::Nothing) {
            return Coverage::Nothing;
        }
        // Their aligned bytes can be worked out only if all have the same aligned size.
        let has_unknown_bytes = self.align.is_some() && smallest != largest;
        if has_unknown_bytes || by_bound.contains(&Coverage::Unknown) {
            Coverage::Unknown
        } else {
            Coverage::All
        }
    }
}
