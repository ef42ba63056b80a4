//! Runs the thread that writes batches of rows to the file.

use std::sync::mpsc::Receiver;

use anyhow::Result;
use rusqlite::Statement;

use super::batch::{Batch, Update};
use super::live_blocks::SizeCount;
use super::notable::NotableAllocations;
use super::stack_writer::StackWriter;
use super::sums::{SiteSums, TimelineInterval};
use super::writer::{PendingRecording, RecordingWriter};
use crate::judge::rules::{BlockFacts, Matcher, Rules};
use crate::model::units::{SiteId, count};
use crate::observe::symbols::Symbols;
use crate::recording::allocation::{Allocation, BlockState, Totals};
use crate::recording::schema::{ProcessRow, SiteRowId, class_start};

/// The number of allocations that one statement inserts. This more than halves the cost of each.
const ROWS_PER_STATEMENT: usize = 64;

/// The number of columns in the table `allocations`.
const ALLOCATION_COLUMNS: usize = 9;

/// Writes the batches until their sender is dropped, finishes the file, and returns its summary.
/// Without a batch, no file is written.
pub fn run(
    recording: PendingRecording,
    symbols: &Symbols,
    rules: &Rules,
    batches: Receiver<Batch>,
) -> Result<String> {
    let Ok(first) = batches.recv() else {
        let path = recording.path.display();
        return Ok(format!("nothing, since no process was traced; {path} was not written"));
    };
    let writer = recording.begin()?;
    let mut batch_writer = BatchWriter {
        writer: &writer,
        stacks: StackWriter::new(symbols),
        matcher: Matcher::new(rules),
        notable: NotableAllocations::default(),
    };
    for batch in [first].into_iter().chain(batches) {
        batch_writer.write_batch(batch)?;
    }
    for id in batch_writer.notable.ids() {
        writer.execute("INSERT INTO notable VALUES (?)", [id])?;
    }
    let query = "SELECT coalesce(sum(allocations), 0) FROM sites";
    let allocations: usize = writer.connection.query_row(query, [], |row| row.get(0))?;
    writer.finish(&count(allocations, "allocation"))
}

struct BatchWriter<'a> {
    writer: &'a RecordingWriter,
    stacks: StackWriter<'a>,
    matcher: Matcher<'a>,
    notable: NotableAllocations,
}

impl BatchWriter<'_> {
    fn write_batch(&mut self, batch: Batch) -> Result<()> {
        for (caller, call) in batch.calls {
            self.stacks.add_call(&self.writer.connection, caller.map(call_index), &call)?;
        }
        self.write_allocations(&batch.still_live)?;
        self.write_allocations(&batch.ended)?;
        for (id, BlockState { since, until, site, address, size }) in batch.earlier_states {
            let statement = "REPLACE INTO earlier_states VALUES (?, ?, ?, ?, ?, ?)";
            self.writer.execute(statement, (id, since, until, site, address, size))?;
        }
        for allocation in &batch.ended {
            self.notable.add(allocation);
        }
        for update in batch.updates {
            self.apply(update)?;
        }
        Ok(())
    }

    fn write_allocations(&self, allocations: &[Allocation]) -> Result<()> {
        let in_full_statements = allocations.len() / ROWS_PER_STATEMENT * ROWS_PER_STATEMENT;
        let (full, rest) = allocations.split_at(in_full_statements);
        self.insert_allocations(full, ROWS_PER_STATEMENT)?;
        self.insert_allocations(rest, 1)
    }

    fn insert_allocations(
        &self,
        allocations: &[Allocation],
        rows_per_statement: usize,
    ) -> Result<()> {
        let placeholders = vec!["(?, ?, ?, ?, ?, ?, ?, ?, ?)"; rows_per_statement].join(", ");
        let mut insert = self
            .writer
            .connection
            .prepare_cached(&format!("REPLACE INTO allocations VALUES {placeholders}"))?;
        for chunk in allocations.chunks(rows_per_statement) {
            for (index, allocation) in chunk.iter().enumerate() {
                bind_allocation(&mut insert, 1 + index * ALLOCATION_COLUMNS, allocation)?;
            }
            insert.raw_execute()?;
        }
        Ok(())
    }

    fn apply(&mut self, update: Update) -> Result<()> {
        match update {
            Update::NewSite { id, process, stack } => self.write_site(id, process, stack)?,
            Update::SiteClass { id, stack, class } => {
                let facts = BlockFacts { class: Some(class), is_reachable: None };
                let classified =
                    self.matcher.classify(&self.stacks.stack(call_index(stack)), &facts);
                self.writer.execute(
                    "UPDATE sites SET type = ? WHERE id = ?",
                    (classified.type_name.name, id),
                )?;
            }
            Update::Resident { process, time, bytes } => {
                self.writer
                    .execute("REPLACE INTO resident VALUES (?, ?, ?)", (process, time, bytes))?;
            }
            Update::DropSnapshot(id) => {
                self.writer.execute("DELETE FROM snapshots WHERE id = ?", [id])?;
                self.write_snapshot_sizes(id, &[])?;
            }
            Update::Peak { process, time, sites } => {
                self.writer.execute("DELETE FROM peaks WHERE process = ?", [process])?;
                for (site, live) in sites {
                    let row = (process, site, time, live.bytes, live.blocks);
                    self.writer.execute("INSERT INTO peaks VALUES (?, ?, ?, ?, ?)", row)?;
                }
            }
            Update::Holder { site, time, holding } => {
                let row =
                    (site, time, holding.path.join(" → "), holding.is_approximate, holding.lost);
                self.writer.execute("REPLACE INTO holders VALUES (?, ?, ?, ?, ?)", row)?;
            }
            Update::SiteSums(sites) => {
                for (id, sums) in sites {
                    self.write_site_sums(id, sums)?;
                }
            }
            Update::Process { row, changed_intervals, lifespans } => {
                self.write_process(&row)?;
                self.write_timeline(row.id, &changed_intervals)?;
                self.write_lifespans(row.id, &lifespans)?;
            }
            Update::Snapshot { id, name, process, time, sizes } => {
                self.writer.execute(
                    "REPLACE INTO snapshots VALUES (?, ?, ?, ?)",
                    (id, name, process, time),
                )?;
                self.write_snapshot_sizes(id, &sizes)?;
            }
            Update::Contents { snapshot, address, bytes } => {
                self.writer.execute(
                    "REPLACE INTO contents VALUES (?, ?, ?)",
                    (snapshot, address, bytes),
                )?;
            }
            Update::Commit { threshold, done } => {
                self.writer.commit(threshold)?;
                if let Some(done) = done {
                    let _ = done.send(());
                }
            }
        }
        Ok(())
    }

    fn write_site(&mut self, id: SiteRowId, process: u32, stack: SiteId) -> Result<()> {
        let call = call_index(stack);
        let stack = self.stacks.stack(call);
        let frame = self.stacks.frame_id(call);
        let lead = self.stacks.lead_location(call, &stack);
        let type_name = self.matcher.classify(&stack, &BlockFacts::default()).type_name.name;
        let statement = "INSERT INTO sites VALUES (?, ?, ?, ?, ?, 0, 0, 0, 0)";
        self.writer.execute(statement, (id, process, frame, lead, type_name))
    }

    fn write_site_sums(
        &self,
        id: SiteRowId,
        SiteSums { with_rows, live, short, .. }: SiteSums,
    ) -> Result<()> {
        let all: Totals = [with_rows, live, short.totals].into_iter().sum();
        let statement =
            "UPDATE sites SET allocations = ?, bytes = ?, weight = ?, longest = ? WHERE id = ?";
        self.writer
            .execute(statement, (all.allocations, all.bytes, all.weight, all.longest, id))?;
        if short.totals.allocations == 0 {
            return Ok(());
        }
        self.writer.execute(
            "REPLACE INTO short_allocations VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
            (
                id,
                short.totals.allocations,
                short.totals.bytes,
                short.totals.weight,
                short.totals.longest,
                short.heaviest,
                short.smallest,
                short.largest,
                short.first_allocated,
                short.last_freed,
            ),
        )
    }

    fn write_process(&self, process: &ProcessRow) -> Result<()> {
        let ProcessRow { id, check, name, pid, started, ended, exit, fault } = process;
        let statement = "REPLACE INTO processes VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        self.writer.execute(statement, (id, check, name, pid, started, ended, exit, fault))
    }

    fn write_timeline(&self, process: u32, intervals: &[TimelineInterval]) -> Result<()> {
        let statement = "REPLACE INTO timeline VALUES (?, ?, ?, ?, ?, ?, ?)";
        for &TimelineInterval { since, until, live, peak, allocations, weight, .. } in intervals {
            self.writer.execute(
                statement,
                (process, since, until, live as i64, peak as i64, allocations, weight),
            )?;
        }
        Ok(())
    }

    fn write_lifespans(&self, process: u32, counts: &[u64]) -> Result<()> {
        let statement = "REPLACE INTO lifespans VALUES (?, ?, ?)";
        for (class, &count) in counts.iter().enumerate() {
            if count > 0 {
                self.writer.execute(statement, (process, class_start(class), count))?;
            }
        }
        Ok(())
    }

    fn write_snapshot_sizes(&self, snapshot: u32, sizes: &[SizeCount]) -> Result<()> {
        self.writer.execute("DELETE FROM snapshot_sizes WHERE snapshot = ?", [snapshot])?;
        let statement = "INSERT INTO snapshot_sizes VALUES (?, ?, ?, ?)";
        for SizeCount { site, size, blocks } in sizes {
            self.writer.execute(statement, (snapshot, site, size, blocks))?;
        }
        Ok(())
    }
}

/// Returns the index that the [`StackWriter`] has for a node of the call tree. The two are the same
/// number, since it gets every node in the order of their ids.
fn call_index(node: SiteId) -> usize {
    node.0 as usize
}

/// Binds the columns of an allocation to the parameters from `first` on.
fn bind_allocation(
    insert: &mut Statement,
    first: usize,
    allocation: &Allocation,
) -> rusqlite::Result<()> {
    insert.raw_bind_parameter(first, allocation.id as i64)?;
    insert.raw_bind_parameter(first + 1, allocation.site)?;
    insert.raw_bind_parameter(first + 2, allocation.address as i64)?;
    insert.raw_bind_parameter(first + 3, allocation.size as i64)?;
    insert.raw_bind_parameter(first + 4, allocation.allocated as i64)?;
    insert.raw_bind_parameter(first + 5, allocation.lifespan as i64)?;
    insert.raw_bind_parameter(first + 6, allocation.is_freed)?;
    insert.raw_bind_parameter(first + 7, allocation.weight)?;
    insert.raw_bind_parameter(first + 8, allocation.reallocations)
}
