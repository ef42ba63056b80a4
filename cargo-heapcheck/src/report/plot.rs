//! Draws a series as one line of bars.

use anstyle::Style;

use super::schema::{Check, Process};
use super::style::{padded, paint};
use crate::model::units::Figure;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Returns a bar for each value, scaled from the least value to the greatest.
pub fn bars(values: &[i64]) -> String {
    let least = values.iter().copied().min().unwrap_or(0) as f64;
    let most = values.iter().copied().max().unwrap_or(0) as f64;
    let height = |value: i64| (value as f64 - least) / (most - least).max(1.0) * BARS.len() as f64;
    values.iter().map(|&value| BARS[(height(value) as usize).min(BARS.len() - 1)]).collect()
}

/// Adds series point by point. The sum is as long as the first series.
pub fn sum<'a>(parts: impl IntoIterator<Item = &'a Vec<i64>>) -> Vec<i64> {
    let mut parts = parts.into_iter();
    let mut sums = parts.next().cloned().unwrap_or_default();
    for part in parts {
        for (sum, &value) in sums.iter_mut().zip(part) {
            *sum = sum.saturating_add(value);
        }
    }
    sums
}

/// Returns a plot with its first and last values: "▁▄█ 1 B to 9 B in 20 iterations".
pub fn captioned(
    style: Style,
    series: &[i64],
    check: &Check,
    show: fn(i64) -> String,
) -> Option<String> {
    let (first, last) = (show(*series.first()?), show(*series.last()?));
    Some(format!(
        "{} {first} to {last} in {}",
        paint(style, &bars(series)),
        check.period().length(check.iterations?)
    ))
}

/// Returns a plot of the live bytes of each process of a loop.
pub fn processes(check: &Check) -> Vec<String> {
    let width =
        check.processes.iter().map(|process| process.name.chars().count()).max().unwrap_or(0);
    let line = |Process { name, series, .. }: &Process| {
        let (first, last) = (*series.first()?, *series.last()?);
        let [from, to] = Figure::Live.show_apart([first as f64, last as f64]);
        let span =
            if first == last { Figure::Live.show(last as f64) } else { format!("{from} to {to}") };
        Some(format!("{} {} {span}", padded(name, width), bars(series)))
    };
    check.processes.iter().filter_map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uses_the_whole_height() {
        assert_eq!(bars(&[100, 101, 102, 103, 104, 105, 106, 107]), "▁▂▃▄▅▆▇█");
        assert_eq!(bars(&[5, 5]), "▁▁");
    }
}
