//! The thread that writes the file.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::path::PathBuf;
use std::sync::mpsc::{Receiver, Sender};
use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::{Connection, params};
use rustix::time::{ClockId, clock_gettime};

use super::catalogue::Catalogue;
use super::sums::{SiteSums, Step};
use crate::judge::rules::{Rules, Sighting};
use crate::observe::sites::Call;
use crate::observe::symbols::Symbols;
use crate::plan::cli::RecordOptions;
use crate::quantity::{SiteId, count, size};
use crate::recording::life::{Life, Short, SiteRow, State, Time, least_of_class};
use crate::recording::{NOTABLE, file};
use crate::status::usage;

/// Unless the user sets it, the threshold rises with the rows that have been written: a small program
/// gets detail, and a busy one a file that is still small.
const THRESHOLDS: [Time; 3] = [1_000_000, 10_000_000, 100_000_000];
const ROWS_PER_THRESHOLD: u64 = 100_000;

/// A statement for many rows costs less than half as much for each.
const ROWS_AT_ONCE: usize = 64;

#[derive(Clone, Copy)]
pub struct Settings {
    /// On the clock of the events.
    start: u64,
    threshold: Option<Time>,
    pub has_contents: bool,
}

fn clock() -> u64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default().as_nanos() as u64
}

impl Settings {
    #[inline]
    pub fn threshold(self, rows: u64) -> Time {
        let step = ((rows / ROWS_PER_THRESHOLD) as usize).min(THRESHOLDS.len() - 1);
        self.threshold.unwrap_or(THRESHOLDS[step])
    }

    pub fn since_start(self, nanoseconds: u64) -> Time {
        nanoseconds.saturating_sub(self.start) % (1 << 62)
    }

    pub fn now(self) -> Time {
        self.since_start(clock())
    }
}

/// A recording that has no rows yet.
pub struct Draft {
    pub path: PathBuf,
    pub file: Connection,
    pub(super) settings: Settings,
}

impl Draft {
    pub fn create(options: &RecordOptions) -> Result<Option<Self>> {
        let Some(path) = options.record.clone() else { return Ok(None) };
        let threshold = options.record_threshold.map(|threshold| threshold.as_nanos() as Time);
        let settings =
            Settings { start: clock(), threshold, has_contents: options.record_contents };
        let words = Vec::from_iter(
            std::env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned()),
        );
        let words = words.iter().map(String::as_str).skip_while(|&word| word == "heapcheck");
        let command = format!("cargo heapcheck {}", shlex::try_join(words).unwrap_or_default());
        let started = humantime::format_rfc3339_seconds(SystemTime::now()).to_string();
        let file = file::create(&path, settings.has_contents).and_then(|file| {
            let facts = params![
                env!("CARGO_PKG_VERSION"),
                command,
                started,
                settings.threshold(0),
                settings.has_contents
            ];
            file.execute("INSERT INTO recording VALUES (?, ?, ?, 0, ?, ?, 0)", facts)?;
            file.execute_batch("BEGIN")?;
            Ok(file)
        });
        let file = file.map_err(|error| {
            usage(format!("cannot write the recording {}: {error:#}", path.display()))
        })?;
        Ok(Some(Self { path, file, settings }))
    }

    fn commit(&self, threshold: Time) -> Result<()> {
        self.file.execute(
            "UPDATE recording SET duration = ?, threshold = ?",
            [self.settings.now(), threshold],
        )?;
        Ok(self.file.execute_batch("COMMIT; BEGIN")?)
    }

    /// Says what it holds, and where.
    pub fn finish(self, contents: &str) -> Result<String> {
        let last = "coalesce((SELECT max(ended) FROM processes), ?)";
        self.file.execute(
            &format!("UPDATE recording SET is_complete = 1, duration = {last}"),
            [self.settings.now()],
        )?;
        self.file.execute_batch("COMMIT")?;
        file::seal(self.file)?;
        Ok(format!(
            "{contents} in {} ({})",
            self.path.display(),
            size(self.path.metadata()?.len() as f64)
        ))
    }
}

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

#[derive(Clone)]
pub struct ProcessRow {
    pub id: u32,
    pub check: String,
    pub name: String,
    pub pid: u32,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit: Option<i32>,
    pub fault: Option<String>,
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
    Process(ProcessRow, Vec<Step>, Vec<u64>),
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
    draft: Draft,
    symbols: &Symbols,
    rules: &Rules,
    batches: Receiver<Batch>,
) -> Result<String> {
    let mut store = Store {
        draft: &draft,
        catalogue: Catalogue::new(symbols),
        rules,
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
    draft: &'a Draft,
    catalogue: Catalogue<'a>,
    rules: &'a Rules,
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
                let name = self.rules.label(&stack, &Sighting::default()).type_name.name;
                self.run(
                    "INSERT INTO sites VALUES (?, ?, ?, ?, ?, 0, 0, 0, 0)",
                    (row, process, frame, lead, name),
                )
            }
            Row::Class(row, stack, class) => {
                let sighting = Sighting { class: Some(class), is_reachable: None };
                let label = self.rules.label(&self.catalogue.stack(stack.0 as usize), &sighting);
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

    fn process(&self, process: ProcessRow, steps: &[Step], lifespans: &[u64]) -> Result<()> {
        let ProcessRow { id, check, name, pid, started, ended, exit, fault } = process;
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

/// The top allocations by weight, size and lifespan: of all, and then of those never freed.
#[derive(Default)]
struct Notable([BinaryHeap<Reverse<Rank>>; 6]);

/// A figure, and the row. Of two that are equal, the earlier comes first.
type Rank = (u64, Reverse<u64>);

impl Notable {
    fn add(&mut self, life: &Life) {
        let keys = [life.weight.to_bits(), life.size, life.lifespan];
        for (top, key) in
            self.0.iter_mut().zip(keys.into_iter().cycle()).take(if life.is_freed { 3 } else { 6 })
        {
            let entry = Reverse((key, Reverse(life.id)));
            if top.len() < NOTABLE {
                top.push(entry);
            } else if let Some(mut least) = top.peek_mut().filter(|least| entry < **least) {
                *least = entry;
            }
        }
    }

    fn ids(&self) -> BTreeSet<u64> {
        self.0.iter().flatten().map(|Reverse((_, Reverse(id)))| *id).collect()
    }
}
