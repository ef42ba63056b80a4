//! The thread that writes the file.

use std::sync::mpsc::{Receiver, Sender};

use anyhow::Result;

use super::catalogue::Catalogue;
use super::draft::RecordingWriter;
use super::notable::Notable;
use super::sums::{SiteSums, Step};
use crate::judge::rules::{BlockFacts, Matcher, Rules};
use crate::model::units::{SiteId, count};
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;
use crate::recording::life::{Life, Short, SiteRow, State, Time, least_of_class};
use crate::recording::process::Process;

/// A statement for many rows costs less than half as much for each.
const ROWS_AT_ONCE: usize = 64;

#[derive(Default)]
pub struct Batch {
    /// Each is a site's innermost call, in the order of their ids.
    pub calls: Vec<(Option<SiteId>, Call)>,
    /// Those in a snapshot, as far as they have gone.
    pub unfinished: Vec<Life>,
    pub lives: Vec<Life>,
    pub states: Vec<(u64, State)>,
    pub rows: Vec<Row>,
}

pub enum Row {
    Site {
        row: SiteRow,
        process: u32,
        stack: SiteId,
    },
    Class(SiteRow, SiteId, String),
    Sums(Vec<(SiteRow, SiteSums)>),
    /// With the steps that have changed, and its allocations by class of lifespan.
    Process(Process, Vec<Step>, Vec<u64>),
    Snapshot {
        id: u32,
        name: String,
        process: u32,
        time: Time,
        sizes: Vec<((SiteRow, u64), u64)>,
    },
    Contents {
        snapshot: u32,
        address: u64,
        bytes: Vec<u8>,
    },
    /// With the threshold by now.
    Commit(Time, Option<Sender<()>>),
}

pub fn write(
    draft: RecordingWriter,
    symbols: &Symbols,
    rules: &Rules,
    batches: Receiver<Batch>,
) -> Result<String> {
    let mut store = Store {
        draft: &draft,
        catalogue: Catalogue::new(symbols),
        matcher: Matcher::new(rules),
        notable: Notable::default(),
    };
    for Batch { calls, unfinished, lives, states, rows } in batches {
        for (caller, call) in calls {
            store.catalogue.add_call(&draft.file, caller.map(|caller| caller.0 as usize), &call)?;
        }
        store.lives(&unfinished, &[])?;
        store.lives(&lives, &states)?;
        lives.iter().for_each(|life| store.notable.add(life));
        rows.into_iter().try_for_each(|row| store.row(row))?;
    }
    for id in store.notable.ids() {
        draft.file.execute("INSERT INTO notable VALUES (?)", [id])?;
    }
    let all: usize =
        draft
            .file
            .query_row("SELECT coalesce(sum(allocations), 0) FROM sites", [], |row| row.get(0))?;
    draft.finish(&count(all, "allocation"))
}

struct Store<'a> {
    draft: &'a RecordingWriter,
    catalogue: Catalogue<'a>,
    matcher: Matcher<'a>,
    notable: Notable,
}

impl Store<'_> {
    fn run(&self, statement: &str, values: impl rusqlite::Params) -> Result<()> {
        self.draft.file.prepare_cached(statement)?.execute(values)?;
        Ok(())
    }

    fn lives(&mut self, lives: &[Life], states: &[(u64, State)]) -> Result<()> {
        let (whole, rest) = lives.split_at(lives.len() / ROWS_AT_ONCE * ROWS_AT_ONCE);
        for (lives, at_once) in [(whole, ROWS_AT_ONCE), (rest, 1)] {
            let rows = vec!["(?, ?, ?, ?, ?, ?, ?, ?, ?)"; at_once].join(", ");
            let mut insert = self
                .draft
                .file
                .prepare_cached(&format!("REPLACE INTO allocations VALUES {rows}"))?;
            for chunk in lives.chunks(at_once) {
                for (first, it) in (1..).step_by(9).zip(chunk) {
                    let whole = [
                        it.id,
                        it.site.into(),
                        it.address,
                        it.size,
                        it.allocated,
                        it.lifespan,
                        it.is_freed.into(),
                    ];
                    (first..).zip(whole).try_for_each(|(index, value)| {
                        insert.raw_bind_parameter(index, value as i64)
                    })?;
                    insert.raw_bind_parameter(first + 7, it.weight)?;
                    insert.raw_bind_parameter(first + 8, it.reallocations)?;
                }
                insert.raw_execute()?;
            }
        }
        states.iter().try_for_each(|(id, State { since, until, site, address, size })| {
            self.run(
                "REPLACE INTO earlier_states VALUES (?, ?, ?, ?, ?, ?)",
                (id, since, until, site, address, size),
            )
        })
    }

    fn row(&mut self, row: Row) -> Result<()> {
        match row {
            Row::Site { row, process, stack } => {
                let (call, stack) = (stack.0 as usize, self.catalogue.stack(stack.0 as usize));
                let (frame, lead) = (self.catalogue.frame(call), self.catalogue.lead(call, &stack));
                let name = self.matcher.classify(&stack, &BlockFacts::default()).type_name.name;
                self.run(
                    "INSERT INTO sites VALUES (?, ?, ?, ?, ?, 0, 0, 0, 0)",
                    (row, process, frame, lead, name),
                )
            }
            Row::Class(row, stack, class) => {
                let facts = BlockFacts { class: Some(class), is_reachable: None };
                let label = self.matcher.classify(&self.catalogue.stack(stack.0 as usize), &facts);
                self.run("UPDATE sites SET type = ? WHERE id = ?", (label.type_name.name, row))
            }
            Row::Sums(sites) => sites.into_iter().try_for_each(|(row, sums)| self.sums(row, sums)),
            Row::Process(process, steps, lifespans) => self.process(process, &steps, &lifespans),
            Row::Snapshot { id, name, process, time, sizes } => {
                self.run("REPLACE INTO snapshots VALUES (?, ?, ?, ?)", (id, name, process, time))?;
                self.run("DELETE FROM snapshot_sizes WHERE snapshot = ?", [id])?;
                sizes.into_iter().try_for_each(|((site, size), blocks)| {
                    self.run(
                        "INSERT INTO snapshot_sizes VALUES (?, ?, ?, ?)",
                        (id, site, size, blocks),
                    )
                })
            }
            Row::Contents { snapshot, address, bytes } => {
                self.run("REPLACE INTO contents VALUES (?, ?, ?)", (snapshot, address, bytes))
            }
            Row::Commit(threshold, done) => {
                self.draft.commit(threshold).map(|()| _ = done.map(|done| done.send(())))
            }
        }
    }

    fn sums(&self, row: SiteRow, SiteSums { single: mut all, short, .. }: SiteSums) -> Result<()> {
        let Short { totals, heaviest, smallest, largest, first_allocated, last_freed } = short;
        all.add(totals);
        let update =
            "UPDATE sites SET allocations = ?, bytes = ?, weight = ?, longest = ? WHERE id = ?";
        self.run(update, (all.allocations, all.bytes, all.weight, all.longest, row))?;
        if totals.allocations == 0 {
            return Ok(());
        }
        self.run(
            "REPLACE INTO short_allocations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                row,
                totals.allocations,
                totals.bytes,
                totals.weight,
                totals.longest,
                heaviest,
                smallest,
                largest,
                first_allocated,
                last_freed,
            ),
        )
    }

    fn process(&self, process: Process, steps: &[Step], lifespans: &[u64]) -> Result<()> {
        let Process { id, check, name, pid, started, ended, exit, fault } = process;
        self.run(
            "REPLACE INTO processes VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (id, check, name, pid, started, ended, exit, fault),
        )?;
        for &Step { since, until, live, peak, allocations, weight, .. } in steps {
            self.run(
                "REPLACE INTO timeline VALUES (?, ?, ?, ?, ?, ?, ?)",
                (id, since, until, live as i64, peak as i64, allocations, weight),
            )?;
        }
        let mut classes = lifespans.iter().enumerate().filter(|&(_, &count)| count > 0);
        classes.try_for_each(|(class, count)| {
            self.run("REPLACE INTO lifespans VALUES (?, ?, ?)", (id, least_of_class(class), count))
        })
    }
}
