//! Compares what was measured with a baseline, line by line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::figures::{Figures, Lines, Profile, Range, Spread};
use crate::model::baseline::LineName;
use crate::model::names;
use crate::model::units::Figure;

/// A new line that has more than this matters however large the check is.
const MOST_OF_A_NEW_LINE: Allowance = Allowance { bytes: 256.0, blocks: 8.0 };

/// The room for scheduling. A thread that happens to wait allocates a little more than one that
/// does not.
const SCHEDULING: Allowance = Allowance { bytes: 512.0, blocks: 8.0 };

/// A margin in both of the units that figures have.
struct Allowance {
    bytes: f64,
    blocks: f64,
}

impl Allowance {
    fn of(&self, figure: Figure) -> f64 {
        if figure == Figure::Allocations { self.blocks } else { self.bytes }
    }
}

/// A figure of one line that is above its baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Rise {
    pub line: Arc<LineName>,
    pub figure: Figure,
    /// The figure in the baseline. There is none for a new line.
    pub was: Option<f64>,
    pub now: f64,
}

/// How the measured figures differ from a baseline.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The lines that have risen, the steepest first.
    pub rises: Vec<Rise>,
    /// The number of lines that have fallen or are gone.
    pub falls: usize,
    /// Lines that were too high in fewer than half of the iterations.
    pub spikes: Vec<Rise>,
    /// The baseline with the changes made. A line within tolerance stays as it was.
    pub updated: Lines,
}

/// How far a figure may be from its baseline without counting as a change.
struct Margins {
    /// The tolerance, as a fraction.
    tolerance: f64,
    has_threads: bool,
}

impl Margins {
    /// Returns the room that a figure gets for scheduling.
    fn slack(&self, figure: Figure) -> f64 {
        if self.has_threads && figure != Figure::Growth { SCHEDULING.of(figure) } else { 0.0 }
    }

    /// Returns the most that a figure may be. A range is only a sample of what the figure can be,
    /// so it gets its own width again.
    fn ceiling(&self, figure: Figure, was: Range) -> f64 {
        let high = was.high + (was.high - was.low);
        (high * (1.0 + self.tolerance)).max(high + self.slack(figure))
    }

    /// Returns the value below which a figure has fallen.
    fn floor(&self, figure: Figure, was: Range) -> f64 {
        // All iterations of a process have much the same `live`, so its range rests on few values.
        let low = if figure == Figure::Live { was.low - (was.high - was.low) } else { was.low };
        (low * (1.0 - self.tolerance)).min(low - self.slack(figure))
    }

    /// Whether any figure of a line has stayed below its floor.
    fn has_fallen(&self, was: &Figures<Range>, now: &Figures<Range>) -> bool {
        Figure::ALL
            .into_iter()
            .any(|figure| now[figure as usize].high < self.floor(figure, was[figure as usize]))
    }

    /// Returns the most that a line may have which is not in the baseline.
    fn ceiling_of_new(&self, figure: Figure, baseline: &Lines) -> f64 {
        let total: f64 = baseline.values().map(|line| line[figure as usize].high).sum();
        let share = if figure == Figure::Allocations { f64::MAX } else { total * self.tolerance };
        share.min(MOST_OF_A_NEW_LINE.of(figure)).max(self.slack(figure))
    }
}

/// Compares a profile with a baseline. `tolerance` is a fraction.
pub fn compare(baseline: &Lines, profile: &Profile, tolerance: f64) -> Comparison {
    let margins = Margins { tolerance, has_threads: profile.has_threads };
    let measured = profile.summary();
    let Renaming { new: renamed, old: replaced } = renaming(baseline, &measured, &margins);
    let new_ceilings = Figure::ALL.map(|figure| margins.ceiling_of_new(figure, baseline));
    let mut comparison = Comparison::default();
    for name in BTreeSet::from_iter(baseline.keys().chain(measured.keys().copied())) {
        let (was, now) = (baseline.get(name), measured.get(name).copied().unwrap_or_default());
        let ceiling = |figure: Figure| match was {
            Some(was) => margins.ceiling(figure, was[figure as usize]),
            None => new_ceilings[figure as usize],
        };
        // Finds the first figure whose median, or whose highest value, is above its ceiling.
        let first_rise = |value: fn(Spread) -> f64| {
            if renamed.contains(name) {
                return None;
            }
            let now = now.map(value);
            let figure =
                Figure::ALL.into_iter().find(|&figure| now[figure as usize] > ceiling(figure))?;
            let was = was.map(|was| was[figure as usize].high);
            Some(Rise { line: Arc::clone(name), figure, was, now: now[figure as usize] })
        };
        let mut line = now.map(|spread| spread.range);
        if let Some(rise) = first_rise(|spread| spread.median) {
            comparison.rises.push(rise);
        } else if was.is_some_and(|was| margins.has_fallen(was, &line)) {
            if !replaced.contains(name) {
                comparison.falls += 1;
            }
        } else {
            comparison.spikes.extend(first_rise(|spread| spread.range.high));
            line = was.copied().unwrap_or(line);
        }
        if line.iter().any(|range| range.high > 0.0) {
            comparison.updated.insert(Arc::clone(name), line);
        }
    }
    let steepness = |rise: &Rise| rise.now - rise.was.unwrap_or(0.0);
    for rises in [&mut comparison.rises, &mut comparison.spikes] {
        rises.sort_by(|left, right| steepness(right).total_cmp(&steepness(left)));
    }
    comparison
}

/// The lines that have only changed their names.
#[derive(Default)]
struct Renaming<'a> {
    /// New lines that take the place of vanished ones, and weigh no more.
    new: BTreeSet<&'a Arc<LineName>>,
    /// Vanished lines whose replacements weigh no less.
    old: BTreeSet<&'a Arc<LineName>>,
}

/// Pairs new lines with vanished ones. Compilers differ in the names of std's private types, and in
/// whether they file a default method under its trait.
fn renaming<'a>(
    baseline: &'a Lines,
    measured: &BTreeMap<&'a Arc<LineName>, Figures<Spread>>,
    margins: &Margins,
) -> Renaming<'a> {
    type Key = fn(&LineName) -> (&str, &str);
    let keys: [Key; 2] = [
        |name| (&name.function, ""),
        |name| (names::last_segment(&name.function), &name.type_name),
    ];
    let mut gone: Vec<_> =
        baseline.iter().filter(|(name, _)| !measured.contains_key(name)).collect();
    let mut new: Vec<_> =
        measured.iter().filter(|(name, _)| !baseline.contains_key(**name)).collect();
    let mut renaming = Renaming::default();
    for key in keys {
        for shared in BTreeSet::from_iter(new.iter().map(|(name, _)| key(name))) {
            let before = |bound: fn(&Margins, Figure, Range) -> f64, figure: Figure| -> f64 {
                let lines = gone.iter().filter(|(name, _)| key(name) == shared);
                lines.map(|(_, was)| bound(margins, figure, was[figure as usize])).sum()
            };
            let after = |figure: Figure| -> f64 {
                new.iter()
                    .filter(|(name, _)| key(name) == shared)
                    .map(|(_, now)| now[figure as usize].median)
                    .sum()
            };
            let fits = Figure::ALL
                .into_iter()
                .all(|figure| after(figure) <= before(Margins::ceiling, figure));
            let is_level = Figure::ALL
                .into_iter()
                .all(|figure| after(figure) >= before(Margins::floor, figure));
            if !fits || !gone.iter().any(|(name, _)| key(name) == shared) {
                continue;
            }
            for (&name, _) in new.extract_if(.., |(name, _)| key(name) == shared) {
                renaming.new.insert(name);
            }
            for (name, _) in gone.extract_if(.., |(name, _)| key(name) == shared) {
                if is_level {
                    renaming.old.insert(name);
                }
            }
        }
    }
    renaming
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each line is `function type`, with its allocated bytes in each iteration.
    fn profile(lines: &[(&str, &[u32])]) -> Profile {
        let iteration = |index: usize| {
            let line = |&(name, bytes): &(&str, &[u32])| {
                let (function, type_name) = name.split_once(' ').unwrap();
                let name = LineName { function: function.into(), type_name: type_name.into() };
                (Arc::new(name), [0.0, 0.0, bytes[index % bytes.len()].into(), 0.0, 0.0])
            };
            lines.iter().map(line).collect()
        };
        Profile { iterations: (0..12).map(iteration).collect(), has_threads: false }
    }

    fn against(before: &[(&str, &[u32])], now: &Profile) -> Comparison {
        compare(&compare(&Lines::new(), &profile(before), 0.05).updated, now, 0.05)
    }

    /// The functions that rose, and how many lines fell.
    fn change(before: &[(&str, &[u32])], now: &[(&str, &[u32])]) -> (Vec<String>, usize) {
        let comparison = against(before, &profile(now));
        (comparison.rises.iter().map(|rise| rise.line.function.clone()).collect(), comparison.falls)
    }

    #[test]
    fn the_tolerance_works_both_ways() {
        let before: &[(&str, &[u32])] = &[("a T", &[1000])];
        assert_eq!(change(before, &[("a T", &[1050])]), (vec![], 0));
        assert_eq!(change(before, &[("a T", &[1051])]), (vec!["a".into()], 0));
        assert_eq!(change(before, &[("a T", &[950])]), (vec![], 0));
        assert_eq!(change(before, &[("a T", &[949])]), (vec![], 1));
        assert_eq!(change(before, &[]), (vec![], 1));
    }

    #[test]
    fn a_fall_does_not_pay_for_a_rise_elsewhere() {
        assert_eq!(change(&[("a T", &[900])], &[("b T", &[900])]), (vec!["b".into()], 1));
    }

    #[test]
    fn a_new_line_matters_by_its_share_or_by_its_size() {
        let rises = |total, new| {
            change(&[("a T", &[total])], &[("a T", &[total]), ("b T", &[new])]).0.len()
        };
        assert_eq!(
            [rises(100, 5), rises(100, 6), rises(1 << 30, 256), rises(1 << 30, 257)],
            [0, 1, 0, 1]
        );
    }

    #[test]
    fn lines_within_tolerance_keep_their_figures() {
        let now = profile(&[("a T", &[1010]), ("b T", &[2000])]);
        let updated = against(&[("a T", &[1000]), ("b T", &[1000])], &now).updated;
        assert_eq!(Vec::from_iter(updated.values().map(|line| line[2].high)), [1000.0, 2000.0]);
    }

    #[test]
    fn a_varying_figure_fails_only_when_it_is_mostly_beyond_its_range() {
        let before: &[(&str, &[u32])] = &[("a T", &[100, 200, 150])];
        assert_eq!(change(before, &[("a T", &[90, 290, 9000])]), (vec![], 0));
        assert_eq!(against(before, &profile(&[("a T", &[90, 290, 9000])])).spikes[0].now, 9000.0);
        assert_eq!(change(before, &[("a T", &[90, 400])]), (vec!["a".into()], 0));
    }

    #[test]
    fn threads_get_room_for_what_waiting_allocates() {
        let with_threads = |bytes| Profile {
            has_threads: true,
            ..profile(&[("a T", &[64]), ("wait W", &[bytes])])
        };
        assert!(against(&[("a T", &[64])], &with_threads(96)).rises.is_empty());
        assert_eq!(against(&[("a T", &[64])], &with_threads(600)).rises.len(), 1);
    }

    #[test]
    fn another_compilers_names_are_no_rise() {
        let before: &[(&str, &[u32])] = &[("spawn Arc<Inner>", &[900]), ("Trait::run T", &[900])];
        let now: &[(&str, &[u32])] =
            &[("spawn Arc<State>", &[900]), ("A::run T", &[400]), ("B::run T", &[500])];
        assert_eq!(change(before, now), (vec![], 0));
        assert_eq!(change(&before[..1], &[("spawn Arc<State>", &[400])]), (vec![], 1));
        assert_eq!(change(&before[..1], &[("spawn Arc<State>", &[1800])]).0, ["spawn"]);
    }
}
