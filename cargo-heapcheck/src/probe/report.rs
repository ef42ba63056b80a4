//! Writes a probe's result as text and as JSON.

use std::io::{self, Write};
use std::time::Duration;

use serde_json::json;

use super::counts::Histogram;
use super::summary::ProbeSummary;
use crate::model::idle::Counted;
use crate::model::table::Table;
use crate::model::units::{count, duration};
use crate::report::frames;
use crate::report::style::{FAINT, STRONG, paint};
use crate::report::table::json::rows;
use crate::report::table::text::{self, TextOptions};

const VERSION: u32 = 1;

/// The whole result of a probe.
pub struct ProbeReport {
    pub summary: ProbeSummary,
    /// The stacks that were counted, the commonest first.
    pub stacks: Vec<Counted>,
    pub elapsed: Duration,
    pub by_second: Table,
    /// The exit code of the command, if the probe started one and it ended by itself.
    pub exit: Option<i32>,
}

impl ProbeReport {
    /// Writes the first `top` rows of each table, and half as many stacks, since those are longer.
    pub fn write_text(&self, out: &mut dyn Write, top: usize, is_verbose: bool) -> io::Result<()> {
        let elapsed = duration(self.elapsed.as_nanos() as u64);
        writeln!(out, "{}", paint(STRONG, &format!("In {elapsed}: {}", self.summary.headline)))?;
        for (_, table) in &self.summary.tables {
            if !table.rows.is_empty() {
                writeln!(out)?;
                write_table(out, table, top)?;
            }
        }
        self.write_stacks(out, top.div_ceil(2), is_verbose)
    }

    fn write_stacks(&self, out: &mut dyn Write, top: usize, is_verbose: bool) -> io::Result<()> {
        if !self.stacks.is_empty() {
            writeln!(out, "\n{}", paint(STRONG, "By stack"))?;
        }
        let total = self.stacks.iter().map(|stack| stack.count).sum();
        let extent = if is_verbose { frames::Extent::Whole } else { frames::Extent::Relevant };
        for stack in self.stacks.iter().take(top) {
            let lines = frames::counted(stack, total, self.summary.unit, extent);
            writeln!(out, "\n{}", lines.join("\n"))?;
        }
        write_hidden_count(out, self.stacks.len().saturating_sub(top), "more stack")
    }

    pub fn to_json(&self) -> String {
        let mut report = json!({
            "version": VERSION,
            "probe": self.summary.probe,
            "seconds": self.elapsed.as_secs_f64(),
            "exit": self.exit,
            "notes": self.summary.notes,
            "by_second": rows(&self.by_second),
            "stacks": self.stacks,
        });
        for &(key, total) in &self.summary.totals {
            report[key] = total.into();
        }
        for (key, table) in &self.summary.tables {
            report[key] = rows(table);
        }
        format!("{report:#}\n")
    }
}

/// Writes a histogram whole and with bars, and of any other table the first `top` rows.
fn write_table(out: &mut dyn Write, table: &Table, top: usize) -> io::Result<()> {
    if table.columns == Histogram::COLUMNS {
        let options = TextOptions { all_details: false, bar_column: Some(Table::VALUE_COLUMN) };
        return text::write(out, table, options);
    }
    let mut shown = table.clone();
    shown.rows.truncate(top);
    text::write(out, &shown, TextOptions::default())?;
    write_hidden_count(out, table.rows.len() - shown.rows.len(), "more row")
}

fn write_hidden_count(out: &mut dyn Write, hidden: usize, noun: &str) -> io::Result<()> {
    if hidden > 0 {
        writeln!(out, "{}", paint(FAINT, &format!("({} with --top)", count(hidden, noun))))?;
    }
    Ok(())
}
