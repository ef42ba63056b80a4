//! Finds the figures that have only gone from one line of a baseline to another, because code has
//! been renamed or moved, or because compilers differ in the names of std's private types.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::figures::{Figures, Lines, Range, Spread};
use super::margins::Margins;
use crate::model::baseline::LineName;
use crate::model::names;
use crate::model::units::Figure;

#[derive(Default)]
pub struct Moves<'a> {
    /// The lines that have gained only what others have lost.
    pub arrived: BTreeSet<&'a Arc<LineName>>,
    /// The lines that have lost only what those have gained.
    pub left: BTreeSet<&'a Arc<LineName>>,
}

/// A line that has gained or lost.
#[derive(Clone, Copy)]
struct Changed<'a> {
    name: &'a Arc<LineName>,
    was: Figures<Range>,
    now: Figures<f64>,
    has_gained: bool,
    /// Whether only one side has it.
    is_whole: bool,
}

struct Search<'a, 'm> {
    changed: Vec<Changed<'a>>,
    margins: &'m Margins,
    moves: Moves<'a>,
}

/// The surest matches come first, so that a real rise beside a move is left over by itself.
pub fn find<'a>(
    baseline: &'a Lines,
    measured: &BTreeMap<&'a Arc<LineName>, Figures<Spread>>,
    margins: &Margins,
) -> Moves<'a> {
    let mut search =
        Search { changed: changed(baseline, measured, margins), margins, moves: Moves::default() };
    search.match_pairs();
    search.match_groups(true, |name| (&name.function, ""));
    search.match_groups(true, |name| (names::last_segment(&name.function), &name.type_name));
    search.match_groups(false, |name| ("", &name.type_name));
    search.moves
}

fn changed<'a>(
    baseline: &'a Lines,
    measured: &BTreeMap<&'a Arc<LineName>, Figures<Spread>>,
    margins: &Margins,
) -> Vec<Changed<'a>> {
    let line = |name: &'a Arc<LineName>| {
        let (was, now) = (baseline.get(name), measured.get(name));
        let is_whole = was.is_none() || now.is_none();
        let (was, now) = (was.copied().unwrap_or_default(), now.copied().unwrap_or_default());
        let now = now.map(|spread| spread.median);
        let line = Changed { name, was, now, has_gained: !baseline.contains_key(name), is_whole };
        let (fits, is_level) = (fits(&[line], margins), is_level(&[line], margins));
        (is_whole || !fits || !is_level)
            .then_some(Changed { has_gained: line.has_gained || !fits, ..line })
    };
    BTreeSet::from_iter(baseline.keys().chain(measured.keys().copied()))
        .into_iter()
        .filter_map(line)
        .collect()
}

impl<'a> Search<'a, '_> {
    /// Matches each new line with a vanished one that has its figures, and best also its type.
    fn match_pairs(&mut self) {
        let whole = Vec::from_iter(self.changed.iter().copied().filter(|line| line.is_whole));
        for &new in whole.iter().filter(|line| line.has_gained) {
            let gone =
                self.changed.iter().copied().filter(|line| line.is_whole && !line.has_gained);
            let alike = gone.filter(|&gone| have_same_figures(gone, new, self.margins));
            if let Some(gone) = alike.max_by_key(|gone| gone.name.type_name == new.name.type_name) {
                self.enter(&[gone, new], true);
            }
        }
    }

    /// Matches the lines that share a key, if together they weigh as much as before. Among `whole`
    /// lines they may also weigh less.
    fn match_groups(&mut self, whole: bool, key: fn(&LineName) -> (&str, &str)) {
        let mut groups: BTreeMap<(&str, &str), Vec<Changed<'a>>> = BTreeMap::new();
        for &line in self.changed.iter().filter(|line| line.is_whole || !whole) {
            groups.entry(key(line.name)).or_default().push(line);
        }
        for group in groups.into_values() {
            let has = |has_gained: bool| group.iter().any(|line| line.has_gained == has_gained);
            let is_level = is_level(&group, self.margins);
            if has(true) && has(false) && fits(&group, self.margins) && (whole || is_level) {
                self.enter(&group, is_level);
            }
        }
    }

    fn enter(&mut self, group: &[Changed<'a>], is_level: bool) {
        for line in group {
            if line.has_gained {
                self.moves.arrived.insert(line.name);
            } else if is_level {
                self.moves.left.insert(line.name);
            }
            self.changed.retain(|other| other.name != line.name);
        }
    }
}

/// The room for scheduling is left out, or any two small lines would be the same.
fn have_same_figures(gone: Changed, new: Changed, margins: &Margins) -> bool {
    let margins = Margins { has_threads: false, ..*margins };
    fits(&[gone, new], &margins) && is_level(&[gone, new], &margins)
}

/// Returns what some lines had together, and what they have.
fn sums(group: &[Changed], figure: Figure) -> (Range, f64) {
    let sum = |part: fn(&Changed, usize) -> f64| {
        group.iter().map(|line| part(line, figure as usize)).sum()
    };
    let was =
        Range { low: sum(|line, at| line.was[at].low), high: sum(|line, at| line.was[at].high) };
    (was, sum(|line, at| line.now[at]))
}

/// Whether some lines together have not risen.
fn fits(group: &[Changed], margins: &Margins) -> bool {
    Figure::ALL.into_iter().all(|figure| {
        let (was, now) = sums(group, figure);
        // Blocks that one line held in turn are each the peak of a line of their own.
        let each = group.iter().map(|line| line.now[figure as usize]);
        let now = if figure == Figure::Peak { each.fold(0.0, f64::max) } else { now };
        now <= margins.ceiling(figure, was)
    })
}

/// Whether they have not fallen.
fn is_level(group: &[Changed], margins: &Margins) -> bool {
    Figure::ALL.into_iter().all(|figure| {
        let (mut was, now) = sums(group, figure);
        if figure == Figure::Peak {
            was.low = group.iter().map(|line| line.was[figure as usize].low).fold(0.0, f64::max);
        }
        now >= margins.floor(figure, was)
    })
}
