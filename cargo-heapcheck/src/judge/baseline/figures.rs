//! Adds up a check's figures by function and type, as a baseline has them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::model::baseline::LineName;
use crate::model::names;
use crate::model::process_report::Site;
use crate::model::sample::{Group, Sample};
use crate::model::stack::{Frame, Origin, Stack};
use crate::model::units::Figure;

/// Returns the line that a site counts towards. `process` is its role, in a check that has several.
pub fn line_name(process: Option<&str>, stack: &Stack, type_name: &str) -> LineName {
    let role = process.map(|process| format!("{process}: ")).unwrap_or_default();
    LineName { function: one_field(&(role + &function_of(stack))), type_name: one_field(type_name) }
}

/// Returns the function that a site is put down to.
pub fn function_of(stack: &Stack) -> String {
    // The cost of a derived `clone` is its caller's doing.
    let frames = stack.relevant_frames().into_iter().filter(|frame| !frame.is_runtime());
    let frames: Vec<_> = frames.filter(|frame| !frame.name().ends_with("Clone>::clone")).collect();
    let frame = frames.iter().find(|frame| frame.origin == Origin::User).or(frames.first());
    frame.map_or_else(|| "(runtime)".to_owned(), |frame| function_name(frame))
}

pub(super) fn one_field(text: &str) -> String {
    text.replace(char::is_control, " ").replace('|', "¦").trim().to_owned()
}

/// Returns what a baseline calls a frame's function. A type of std is written without its path.
fn function_name(frame: &Frame) -> String {
    if frame.function.is_none() {
        return format!("({})", frame.module.as_deref().unwrap_or("generated code"));
    }
    let plain = frame.plain_name();
    match plain.rsplit_once("::") {
        Some((parent, method)) if names::is_standard(&plain) => {
            format!("{}::{method}", names::last_segment(parent))
        }
        _ => plain,
    }
}

/// The least and the greatest value that a figure had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Range {
    pub low: f64,
    pub high: f64,
}

/// The values that one figure had in all iterations.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spread {
    pub range: Range,
    pub median: f64,
}

/// One value for each figure, in the order of [`Figure::ALL`].
pub type Figures<T> = [T; Figure::ALL.len()];

/// The lines of a baseline, each with the range of each figure.
pub type Lines = BTreeMap<Arc<LineName>, Figures<Range>>;

/// What was measured of a check, in one process or several.
#[derive(Clone, Debug, Default)]
pub struct Profile {
    pub(super) iterations: Vec<BTreeMap<Arc<LineName>, Figures<f64>>>,
    /// Whether the check has several threads, so that scheduling affects what it allocates.
    pub has_threads: bool,
    /// Whether a few more bytes on a known line are no rise.
    pub is_lenient: bool,
    /// The lines that scheduling has no say in, as long as they request the same in every iteration.
    pub exact: BTreeSet<Arc<LineName>>,
}

impl Profile {
    /// Returns the figures of each line in each sample, rounded to three decimals.
    pub fn of(samples: &[Sample], has_threads: bool) -> Self {
        let lines = |sample: &Sample| {
            let mut lines: BTreeMap<Arc<LineName>, Figures<f64>> = BTreeMap::new();
            for ((group, figure), weight) in &sample.0 {
                if let Group::Line(name) = group {
                    let value = (weight.total.max(0.0) * 1000.0).round() / 1000.0;
                    lines.entry(Arc::clone(name)).or_default()[*figure as usize] = value;
                }
            }
            lines
        };
        Self { iterations: samples.iter().map(lines).collect(), has_threads, ..Self::default() }
    }

    /// Adds the lines of another process or section. The one with fewer iterations repeats them.
    pub fn join(&mut self, other: Self) {
        let length = self.iterations.len().max(other.iterations.len());
        let mut own = std::mem::take(&mut self.iterations).into_iter().cycle();
        let mut more = other.iterations.into_iter().cycle();
        self.iterations = (0..length)
            .map(|_| own.next().into_iter().chain(more.next()).flatten().collect())
            .collect();
        self.has_threads |= other.has_threads;
    }

    /// Adds the iterations of another run.
    pub fn merge(&mut self, other: Self) {
        self.iterations.extend(other.iterations);
        self.has_threads |= other.has_threads;
    }

    /// Sets a figure of every line to zero.
    pub fn leave_out(&mut self, figure: Figure) {
        for figures in self.iterations.iter_mut().flat_map(BTreeMap::values_mut) {
            figures[figure as usize] = 0.0;
        }
    }

    /// Returns the range of each figure of each line.
    pub fn lines(&self) -> Lines {
        let ranges = |(name, spreads): (&Arc<LineName>, Figures<Spread>)| {
            (Arc::clone(name), spreads.map(|spread| spread.range))
        };
        self.summary().into_iter().map(ranges).collect()
    }

    /// Returns the range and the median of each figure of each line.
    pub(super) fn summary(&self) -> BTreeMap<&Arc<LineName>, Figures<Spread>> {
        let summarise = |name: &LineName, figure: usize| {
            let value = |lines: &BTreeMap<Arc<LineName>, Figures<f64>>| {
                lines.get(name).map_or(0.0, |figures| figures[figure])
            };
            let mut values: Vec<f64> = self.iterations.iter().map(value).collect();
            values.sort_by(f64::total_cmp);
            let range = Range { low: values[0], high: values[values.len() - 1] };
            Spread { range, median: values[values.len() / 2] }
        };
        let names = BTreeSet::from_iter(self.iterations.iter().flat_map(BTreeMap::keys));
        names
            .into_iter()
            .map(|name| (name, std::array::from_fn(|figure| summarise(name, figure))))
            .collect()
    }
}

/// All that is needed to compare a check with its baseline.
#[derive(Default)]
pub struct BaselineFigures {
    pub profile: Profile,
    /// The places in the source that each line stands for, heaviest first.
    pub examples: BTreeMap<Arc<LineName>, Vec<Example>>,
}

/// One place in the source that counts towards a line, with its heaviest site.
pub struct Example {
    /// The index of its process in the check.
    pub process: usize,
    pub site: Site,
    /// Its part in the line's figures, in one iteration.
    pub figures: Figures<f64>,
}

impl BaselineFigures {
    /// Whether a line's figures may depend on the checkout's path, or on the environment.
    pub fn depends_on_machine(&self, line: &LineName) -> bool {
        self.places(line).iter().any(|example| example.site.stack.depends_on_machine())
    }

    pub fn places(&self, line: &LineName) -> &[Example] {
        self.examples.get(line).map_or(&[], Vec::as_slice)
    }

    /// Returns the places that may have made a line's figure rise by `excess`, likeliest first. `old`
    /// has the figures that its places had before, as far as those are known.
    pub fn risen_places(
        &self,
        line: &LineName,
        figure: Figure,
        excess: f64,
        old: &[Figures<f64>],
    ) -> Vec<&Example> {
        let mut old = old.to_vec();
        let mut places = Vec::from_iter(self.places(line));
        places.sort_by_cached_key(|place| {
            let same = old.iter().position(|figures| *figures == place.figures);
            let is_unchanged = same.map(|index| old.swap_remove(index)).is_some();
            let value = place.figures[figure as usize];
            let is_the_excess = (value - excess).abs() <= 0.1 * excess;
            (is_unchanged, !is_the_excess, std::cmp::Reverse(value as u64))
        });
        places
    }

    /// Adds the iterations of another run.
    pub fn merge(&mut self, other: Self) {
        self.profile.merge(other.profile);
        for (line, example) in other.examples {
            self.examples.entry(line).or_insert(example);
        }
    }

    /// Adds the lines of another process or section.
    pub fn join(mut self, other: Self) -> Self {
        self.profile.join(other.profile);
        self.examples.extend(other.examples);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rise_is_put_down_to_the_place_that_has_changed() {
        let line = Arc::new(LineName { function: "app::greet".into(), type_name: "String".into() });
        let figures = |bytes: f64| [0.0, 0.0, bytes, 1.0, 0.0];
        let place = |bytes| Example { process: 0, site: Site::default(), figures: figures(bytes) };
        let mut now = BaselineFigures::default();
        now.examples.insert(Arc::clone(&line), Vec::from([900.0, 300.0, 100.0].map(place)));
        let first = |excess: f64, old: &[f64]| {
            let old = Vec::from_iter(old.iter().copied().map(figures));
            now.risen_places(&line, Figure::Allocated, excess, &old)[0].figures[2]
        };
        assert_eq!(first(100.0, &[]), 100.0);
        assert_eq!(first(200.0, &[]), 900.0);
        assert_eq!(first(100.0, &[900.0, 200.0, 100.0]), 300.0);
    }
}
