//! A series as one line of bars.

use crate::check::{Check, Process};
use crate::quantity::Figure;

const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

/// Scaled from its least value to its greatest.
pub fn bars(values: &[i64]) -> String {
    let (least, most) =
        (*values.iter().min().unwrap_or(&0) as f64, *values.iter().max().unwrap_or(&0) as f64);
    let height = |value: i64| (value as f64 - least) / (most - least).max(1.0) * BARS.len() as f64;
    values.iter().map(|&value| BARS[(height(value) as usize).min(BARS.len() - 1)]).collect()
}

/// A line for each process of a loop.
pub fn processes(check: &Check) -> Vec<String> {
    let width =
        check.processes.iter().map(|process| process.name.chars().count()).max().unwrap_or(0);
    let line = |Process { name, series, .. }: &Process| {
        let (first, last) = (*series.first()?, *series.last()?);
        let [from, to] = Figure::Live.show_apart([first as f64, last as f64]);
        let span =
            if first == last { Figure::Live.show(last as f64) } else { format!("{from} to {to}") };
        Some(format!("{name:width$} {} {span}", bars(series)))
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
