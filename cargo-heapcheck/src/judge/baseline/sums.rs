//! Adds up the small lines of each dependency, so that a baseline is short enough to review.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::compare::Shift;
use super::figures::{BaselineFigures, Figures, Lines, Profile, one_field};
use crate::model::baseline::LineName;
use crate::model::stack::{Origin, Stack};
use crate::model::units::Figure;

/// What a sum has in place of a type.
const SUM: &str = "(small lines)";

/// A baseline with no more lines than this has no sums.
const MOST_LINES_APART: usize = 20;

/// A line is small if it has fewer bytes than this, or than a twentieth of all that the check
/// requests. One that is in a sum leaves it at twice as many.
const SMALL: f64 = 8192.0;

fn most_of_a_small_line(lines: &Lines) -> f64 {
    let requested: f64 = lines.values().map(|line| line[Figure::Allocated as usize].high).sum();
    SMALL.max(requested / 20.0)
}

pub fn is_sum(line: &LineName) -> bool {
    line.type_name == SUM
}

/// The sum that each small line is a part of.
#[derive(Default)]
pub struct Sums(BTreeMap<Arc<LineName>, Arc<LineName>>);

impl Sums {
    /// Returns the sums for a new baseline.
    pub fn for_new(figures: &BaselineFigures) -> Self {
        if figures.profile.summary().len() <= MOST_LINES_APART {
            return Self::default();
        }
        Self::below(most_of_a_small_line(&figures.profile.lines()), figures, &Lines::new())
    }

    /// Returns the sums that a stored baseline has. One that has none is compared line by line.
    pub fn as_in(stored: &Lines, figures: &BaselineFigures) -> Self {
        if !stored.keys().any(|line| is_sum(line)) {
            return Self::default();
        }
        Self::below(2.0 * most_of_a_small_line(stored), figures, stored)
    }

    fn below(bytes: f64, figures: &BaselineFigures, apart: &Lines) -> Self {
        let mut sums = BTreeMap::new();
        for (name, spreads) in figures.profile.summary() {
            let dependency =
                figures.places(name).first().and_then(|example| dependency_of(&example.site.stack));
            if let Some(dependency) = dependency
                && spreads.iter().all(|spread| spread.median < bytes)
                && !apart.contains_key(name)
            {
                let function = one_field(&format!("({dependency})"));
                sums.insert(
                    Arc::clone(name),
                    Arc::new(LineName { function, type_name: SUM.to_owned() }),
                );
            }
        }
        Self(sums)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns a profile with each sum in place of its parts.
    pub fn apply(&self, profile: &Profile) -> Profile {
        let add_up = |lines: &BTreeMap<Arc<LineName>, Figures<f64>>| {
            let mut summed: BTreeMap<Arc<LineName>, Figures<f64>> = BTreeMap::new();
            for (name, figures) in lines {
                let sum = summed.entry(Arc::clone(self.0.get(name).unwrap_or(name))).or_default();
                for (total, figure) in sum.iter_mut().zip(figures) {
                    *total = ((*total + figure) * 1000.0).round() / 1000.0;
                }
            }
            summed
        };
        Profile {
            iterations: profile.iterations.iter().map(add_up).collect(),
            has_threads: profile.has_threads,
            ..Profile::default()
        }
    }

    /// Returns the lines that a rise is in, each with its figure. The parts of a sum are not stored, so
    /// those that are large enough to have caused it come first, the nearest to its size before all.
    pub fn suspects(&self, rise: &Shift, profile: &Profile) -> Vec<(Arc<LineName>, f64)> {
        if !is_sum(&rise.line) {
            return vec![(Arc::clone(&rise.line), rise.now)];
        }
        let excess = rise.excess();
        let parts =
            profile.summary().into_iter().filter(|(name, _)| self.0.get(*name) == Some(&rise.line));
        let mut parts = Vec::from_iter(
            parts.map(|(name, spreads)| (Arc::clone(name), spreads[rise.figure as usize].median)),
        );
        parts.sort_by_key(|&(_, value)| (value < 0.9 * excess, (value - excess).abs() as u64));
        parts
    }
}

/// Returns the crate or the library that allocates, unless the user's own code does.
fn dependency_of(stack: &Stack) -> Option<String> {
    let frame = *stack.relevant_frames().first().filter(|frame| frame.origin == Origin::Library)?;
    match frame.plain_name().split_once("::") {
        Some((package, _)) => Some(package.to_owned()),
        None => frame.module.as_deref().map(str::to_owned),
    }
}

#[cfg(test)]
mod tests {
    use super::super::compare::compare;
    use super::super::{Example, line_name};
    use super::*;
    use crate::model::process_report::Site;
    use crate::model::stack::tests::stack;

    /// Thirty small lines of a dependency, one large one, and one of the user's. `extra` is added to the seventh.
    fn figures(extra: f64) -> BaselineFigures {
        let small = (0..30).map(|index| {
            ("http::new@dependency/a.rs:1", 100.0 + if index == 7 { extra } else { 0.0 })
        });
        let sites =
            small.chain([("http::buffer@dependency/a.rs:2", 9000.0), ("app::own@src/a.rs:3", 8.0)]);
        let (mut figures, mut lines) = (BaselineFigures::default(), BTreeMap::new());
        for (index, (frame, bytes)) in sites.enumerate() {
            let stack = stack(&[frame, "app::test@src/a.rs:9"]);
            let name = Arc::new(line_name(None, &stack, &format!("T{index}")));
            lines.insert(Arc::clone(&name), [0.0, 0.0, bytes, 1.0, 0.0]);
            figures.examples.insert(
                name,
                vec![Example {
                    process: 0,
                    site: Site { stack, ..Site::default() },
                    figures: Figures::default(),
                }],
            );
        }
        figures.profile.iterations.push(lines);
        figures
    }

    #[test]
    fn a_rise_inside_a_sum_names_its_line() {
        let stored = Sums::for_new(&figures(0.0)).apply(&figures(0.0).profile).lines();
        assert_eq!(Vec::from_iter(stored.keys().map(|line| &*line.type_name)), [SUM, "T31", "T30"]);
        let now = figures(400.0);
        let sums = Sums::as_in(&stored, &now);
        let rises = compare(&stored, &sums.apply(&now.profile), 0.05).rises;
        assert_eq!(sums.suspects(&rises[0], &now.profile)[0].0.type_name, "T7");
    }

    #[test]
    fn a_baseline_without_sums_is_compared_line_by_line() {
        assert!(Sums::as_in(&figures(0.0).profile.lines(), &figures(0.0)).is_empty());
    }
}
