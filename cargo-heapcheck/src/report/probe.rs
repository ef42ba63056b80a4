//! A probe's answer, as text and as JSON.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::frames;
use super::style::{FAINT, STRONG, paint};
use crate::model::idle::Counted;
use crate::model::units::{count, duration};
use crate::probe::Answer;
use crate::probe::pace::Pace;
use crate::recording::table::{Row, Table};
use crate::recording::text::{self, Extras, Format};

const VERSION: u32 = 1;

pub struct Report<'a> {
    pub name: &'static str,
    /// What it counts, in the singular.
    pub unit: &'static str,
    pub exit: Option<i32>,
    pub answer: Answer,
    pub stacks: Vec<Counted>,
    pub pace: &'a Pace<'a>,
}

impl Report<'_> {
    pub fn write(&self, out: &mut dyn Write, top: usize, is_verbose: bool) -> io::Result<()> {
        let elapsed = duration(self.pace.elapsed.as_nanos() as u64);
        writeln!(out, "{}", paint(STRONG, &format!("In {elapsed}: {}", self.answer.headline)))?;
        let more = |all: usize, shown: usize, noun| match all.saturating_sub(shown) {
            0 => String::new(),
            hidden => paint(FAINT, &format!("({} with --top)", count(hidden, noun))) + "\n",
        };
        for (_, table) in self.answer.tables.iter().filter(|(_, table)| !table.rows.is_empty()) {
            // A histogram is whole, and has bars.
            let bars = (table.columns[0] == "from").then_some(2);
            let shown = if bars.is_some() { table.rows.len() } else { top };
            let rows = table.rows.iter().take(shown).cloned().collect();
            writeln!(out)?;
            text::write(
                out,
                &Table { rows, ..table.clone() },
                Format::Text,
                Extras { has_stacks: false, bars },
            )?;
            write!(out, "{}", more(table.rows.len(), shown, "more row"))?;
        }
        // A stack takes many lines.
        let (total, shown) = (self.stacks.iter().map(|it| it.count).sum(), top.div_ceil(2));
        for (index, stack) in self.stacks.iter().take(shown).enumerate() {
            if index == 0 {
                writeln!(out, "\n{}", paint(STRONG, "By stack"))?;
            }
            let extent = if is_verbose { frames::Extent::Whole } else { frames::Extent::Relevant };
            writeln!(out, "\n{}", frames::counted(stack, total, self.unit, extent).join("\n"))?;
        }
        write!(out, "{}", more(self.stacks.len(), shown, "more stack"))
    }

    pub fn json(&self) -> String {
        let rows = |table: &Table| {
            let row = |row: &Row| {
                Map::from_iter(
                    table.columns.iter().cloned().zip(row.cells.iter().map(|it| it.exact())),
                )
            };
            Value::from_iter(table.rows.iter().map(row))
        };
        let mut report = json!({
            "version": VERSION,
            "probe": self.name,
            "seconds": self.pace.elapsed.as_secs_f64(),
            "exit": self.exit,
            "notes": self.answer.notes,
            "by_second": rows(&self.pace.table()),
            "stacks": self.stacks,
        });
        self.answer.totals.iter().for_each(|&(name, total)| report[name] = total.into());
        self.answer.tables.iter().for_each(|(name, table)| report[name] = rows(table));
        format!("{report:#}\n")
    }
}
