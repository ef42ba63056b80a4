//! Compares what was measured with a baseline, line by line.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::figures::{Figures, Lines, Profile, Spread};
use super::margins::Margins;
use super::moves::{self, Moves};
use crate::model::baseline::LineName;
use crate::model::units::Figure;

/// A figure of one line that is above or below its baseline.
#[derive(Clone, Debug, PartialEq)]
pub struct Shift {
    pub line: Arc<LineName>,
    pub figure: Figure,
    /// The figure in the baseline. There is none for a new line.
    pub was: Option<f64>,
    pub now: f64,
}

impl Shift {
    pub fn excess(&self) -> f64 {
        self.now - self.was.unwrap_or(0.0)
    }
}

/// How the measured figures differ from a baseline.
#[derive(Debug, Default)]
pub struct Comparison {
    /// The lines that have risen, the steepest first.
    pub rises: Vec<Shift>,
    /// The lines that have fallen or are gone.
    pub falls: Vec<Shift>,
    /// Lines that were too high in fewer than half of the iterations.
    pub spikes: Vec<Shift>,
    /// Whether some line is gone, or has passed figures on to another.
    pub is_outdated: bool,
    /// The baseline with the changes made. A line within tolerance stays as it was.
    pub updated: Lines,
}

/// Compares a profile with a baseline. `tolerance` is a fraction.
pub fn compare(baseline: &Lines, profile: &Profile, tolerance: f64) -> Comparison {
    let margins =
        Margins { tolerance, has_threads: profile.has_threads, is_lenient: profile.is_lenient };
    let measured = profile.summary();
    let Moves { arrived, left } = moves::find(baseline, &measured, &margins);
    let new_ceilings = Figure::ALL.map(|figure| margins.ceiling_of_new(figure, baseline));
    let mut comparison = Comparison::default();
    for name in BTreeSet::from_iter(baseline.keys().chain(measured.keys().copied())) {
        let (was, now) = (baseline.get(name), measured.get(name).copied().unwrap_or_default());
        let shift = |figure: Figure, now: Figures<f64>| Shift {
            line: Arc::clone(name),
            figure,
            was: was.map(|was| was[figure as usize].high),
            now: now[figure as usize],
        };
        let is_exact = |figure: Figure| {
            let ranges = [was.map(|was| was[figure as usize]), Some(now[figure as usize].range)];
            figure == Figure::Allocated
                && profile.exact.contains(name)
                && ranges.iter().flatten().all(|range| range.low == range.high)
        };
        let ceiling = |figure: Figure| match was {
            _ if is_exact(figure) => {
                let was = was.map(|was| was[figure as usize]);
                let usual =
                    was.map_or(new_ceilings[figure as usize], |was| margins.ceiling(figure, was));
                usual.min(margins.ceiling_of_exact(was.unwrap_or_default().high))
            }
            Some(was) => margins.ceiling(figure, was[figure as usize]),
            None => new_ceilings[figure as usize],
        };
        // Finds the first figure whose median, or whose highest value, is above its ceiling.
        let first_rise = |value: fn(Spread) -> f64| {
            let now = now.map(value);
            let risen =
                Figure::ALL.into_iter().find(|&figure| now[figure as usize] > ceiling(figure));
            risen.map(|figure| shift(figure, now))
        };
        let mut line = now.map(|spread| spread.range);
        let is_gone = !measured.contains_key(name);
        if arrived.contains(name) || left.contains(name) {
            comparison.is_outdated = true;
        } else if let Some(rise) = first_rise(|spread| spread.median) {
            comparison.rises.push(rise);
        } else if let Some(figure) = was.and_then(|was| margins.first_fallen(was, &line)) {
            comparison.falls.push(shift(figure, now.map(|spread| spread.median)));
        } else if is_gone {
            comparison.is_outdated = true;
        } else {
            comparison.spikes.extend(first_rise(|spread| spread.range.high));
            line = was.copied().unwrap_or(line);
        }
        if line.iter().any(|range| range.high > 0.0) {
            comparison.updated.insert(Arc::clone(name), line);
        }
    }
    for rises in [&mut comparison.rises, &mut comparison.spikes] {
        rises.sort_by(|left, right| right.excess().total_cmp(&left.excess()));
    }
    comparison
}

/// Whether two baselines have the same figures, whatever their lines are called.
pub fn are_alike(old: &Lines, new: &Lines, tolerance: f64) -> bool {
    let highest = new.iter().map(|(name, line)| (Arc::clone(name), line.map(|range| range.high)));
    let comparison = compare(
        old,
        &Profile { iterations: vec![highest.collect()], ..Profile::default() },
        tolerance,
    );
    comparison.rises.is_empty() && comparison.falls.is_empty()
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
        Profile { iterations: (0..12).map(iteration).collect(), ..Profile::default() }
    }

    #[test]
    fn a_few_more_bytes_are_a_rise_unless_the_comparison_is_lenient() {
        let rises = |bytes: u32, is_lenient: bool| {
            let now = Profile { is_lenient, ..profile(&[("key String", &[bytes])]) };
            against(&[("key String", &[17])], &now).rises.len()
        };
        assert_eq!([rises(20, false), rises(81, true), rises(82, true)], [1, 0, 1]);
    }

    fn against(before: &[(&str, &[u32])], now: &Profile) -> Comparison {
        compare(&compare(&Lines::new(), &profile(before), 0.05).updated, now, 0.05)
    }

    #[test]
    fn an_exact_line_gets_no_room_for_scheduling() {
        let rises = |bytes: &[u32], is_exact: bool| {
            let mut now = profile(&[("a T", &[90_000]), ("b T", bytes)]);
            now.has_threads = true;
            now.exact.extend(now.lines().into_keys().filter(|_| is_exact));
            against(&[("a T", &[90_000])], &now).rises.len()
        };
        assert_eq!([rises(&[100], true), rises(&[100], false)], [1, 0]);
        assert_eq!([rises(&[100, 100, 0], true), rises(&[64], true)], [0, 0]);
    }

    /// The functions that rose, and how many lines fell.
    fn change(before: &[(&str, &[u32])], now: &[(&str, &[u32])]) -> (Vec<String>, usize) {
        let comparison = against(before, &profile(now));
        (
            comparison.rises.iter().map(|rise| rise.line.function.clone()).collect(),
            comparison.falls.len(),
        )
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
        assert_eq!(change(&[("a T", &[900])], &[("b U", &[600])]), (vec!["b".into()], 1));
        assert_eq!(change(&[("a T", &[900])], &[("b T", &[1900])]), (vec!["b".into()], 1));
    }

    #[test]
    fn code_that_is_renamed_or_moved_with_the_same_figures_is_no_rise() {
        let before: &[(&str, &[u32])] = &[("m::a m::T", &[900]), ("b U", &[500]), ("c U", &[300])];
        let renamed: &[(&str, &[u32])] = &[("n::x n::V", &[900]), before[1], before[2]];
        let moved: &[(&str, &[u32])] =
            &[before[0], ("b U", &[100]), ("c U", &[400]), ("d U", &[300])];
        for now in [renamed, moved] {
            let comparison = against(before, &profile(now));
            assert!(
                comparison.rises.is_empty()
                    && comparison.falls.is_empty()
                    && comparison.is_outdated
            );
            assert_eq!(comparison.updated, profile(now).lines());
        }
        assert_eq!(change(before, &[renamed, &[("n::x W", &[100])]].concat()).0, ["n::x"]);
    }

    #[test]
    fn a_small_line_that_is_gone_is_dropped() {
        let now = Profile { has_threads: true, ..profile(&[("a T", &[64])]) };
        let comparison = against(&[("a T", &[64]), ("gone U", &[8])], &now);
        assert!(comparison.is_outdated && comparison.updated.len() == 1);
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
