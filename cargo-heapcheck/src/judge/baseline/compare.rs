//! Compares what was measured with a baseline, line by line.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::figures::{Figures, Lines, Profile, Range};
use crate::model::baseline::LineName;
use crate::model::names;
use crate::model::units::Figure;

/// A new line that has more than this matters however large the check is: bytes, and blocks.
const WEIGHTY: (f64, f64) = (256.0, 8.0);

/// A thread that happens to wait allocates a little that one which does not wait does not.
const SCHEDULING: (f64, f64) = (512.0, 8.0);

#[derive(Clone, Debug, PartialEq)]
pub struct Rise {
    pub line: Arc<LineName>,
    pub figure: Figure,
    /// `None` for a new line.
    pub was: Option<f64>,
    pub now: f64,
}

#[derive(Debug, Default)]
pub struct Comparison {
    /// One for each line that has risen, the steepest first.
    pub rises: Vec<Rise>,
    /// Lines that have fallen or are gone.
    pub falls: usize,
    /// Lines that were too high in fewer than half of the iterations.
    pub spikes: Vec<Rise>,
    /// The baseline with the changes made. A line within tolerance stays as it was.
    pub updated: Lines,
}

struct Margins {
    /// As a fraction.
    tolerance: f64,
    has_threads: bool,
}

fn in_unit(figure: Figure, (bytes, blocks): (f64, f64)) -> f64 {
    if figure == Figure::Allocations { blocks } else { bytes }
}

impl Margins {
    fn slack(&self, figure: Figure) -> f64 {
        if self.has_threads && figure != Figure::Growth { in_unit(figure, SCHEDULING) } else { 0.0 }
    }

    /// A range is only a sample of what the figure can be, so it gets its own width again.
    fn ceiling(&self, figure: Figure, was: Range) -> f64 {
        let high = was.high + (was.high - was.low);
        (high * (1.0 + self.tolerance)).max(high + self.slack(figure))
    }

    fn floor(&self, figure: Figure, was: Range) -> f64 {
        // All iterations of a process have much the same `live`, so its range rests on few values.
        let low = if figure == Figure::Live { was.low - (was.high - was.low) } else { was.low };
        (low * (1.0 - self.tolerance)).min(low - self.slack(figure))
    }

    fn ceiling_of_new(&self, figure: Figure, baseline: &Lines) -> f64 {
        let total: f64 = baseline.values().map(|line| line[figure as usize].high).sum();
        let share = if figure == Figure::Allocations { f64::MAX } else { total * self.tolerance };
        share.min(in_unit(figure, WEIGHTY)).max(self.slack(figure))
    }
}

pub fn compare(baseline: &Lines, profile: &Profile, tolerance: f64) -> Comparison {
    let margins = Margins { tolerance, has_threads: profile.has_threads };
    let measured = profile.summary();
    let Renaming { new: renamed, old: replaced } = renaming(baseline, &measured, &margins);
    let new_ceilings = Figure::ALL.map(|figure| margins.ceiling_of_new(figure, baseline));
    let mut comparison = Comparison::default();
    for name in BTreeSet::from_iter(baseline.keys().chain(measured.keys().copied())) {
        let (was, now) = (baseline.get(name), measured.get(name).copied().unwrap_or_default());
        let ceiling = |figure: Figure| {
            was.map_or(new_ceilings[figure as usize], |was| {
                margins.ceiling(figure, was[figure as usize])
            })
        };
        let figures = || Figure::ALL.into_iter().map(|figure| (figure, now[figure as usize]));
        let risen = figures()
            .find(|&(figure, (_, median))| median > ceiling(figure) && !renamed.contains(name));
        let has_fallen = was.is_some_and(|was| {
            figures().any(|(figure, (range, _))| {
                range.high < margins.floor(figure, was[figure as usize])
            })
        });
        let spike = figures().find(|&(figure, (range, _))| range.high > ceiling(figure));
        let rise = |figure: Figure, now| Rise {
            line: Arc::clone(name),
            figure,
            was: was.map(|it| it[figure as usize].high),
            now,
        };
        if let Some((figure, (_, median))) = risen {
            comparison.rises.push(rise(figure, median));
        } else if has_fallen {
            comparison.falls += usize::from(!replaced.contains(name));
        } else if let Some((figure, (range, _))) = spike.filter(|_| !renamed.contains(name)) {
            comparison.spikes.push(rise(figure, range.high));
        }
        let line = match was {
            Some(was) if risen.is_none() && !has_fallen => *was,
            _ => now.map(|(range, _)| range),
        };
        if line.iter().any(|range| range.high > 0.0) {
            comparison.updated.insert(Arc::clone(name), line);
        }
    }
    let steepness = |rise: &Rise| rise.now - rise.was.unwrap_or(0.0);
    for rises in [&mut comparison.rises, &mut comparison.spikes] {
        rises.sort_by(|a, b| steepness(b).total_cmp(&steepness(a)));
    }
    comparison
}

#[derive(Default)]
struct Renaming<'a> {
    /// New lines that take the place of vanished ones, and weigh no more.
    new: BTreeSet<&'a Arc<LineName>>,
    /// Vanished lines whose replacements weigh no less.
    old: BTreeSet<&'a Arc<LineName>>,
}

/// Compilers differ in the names of std's private types, and in whether they file a default method
/// under its trait.
fn renaming<'a>(
    baseline: &'a Lines,
    measured: &BTreeMap<&'a Arc<LineName>, Figures<(Range, f64)>>,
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
                    .map(|(_, now)| now[figure as usize].1)
                    .sum()
            };
            let fits = Figure::ALL.into_iter().all(|it| after(it) <= before(Margins::ceiling, it));
            let is_level =
                Figure::ALL.into_iter().all(|it| after(it) >= before(Margins::floor, it));
            if fits && gone.iter().any(|(name, _)| key(name) == shared) {
                renaming.new.extend(
                    new.extract_if(.., |(name, _)| key(name) == shared).map(|(&name, _)| name),
                );
                let replaced = Vec::from_iter(gone.extract_if(.., |(name, _)| key(name) == shared));
                renaming
                    .old
                    .extend(replaced.into_iter().filter(|_| is_level).map(|(name, _)| name));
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
