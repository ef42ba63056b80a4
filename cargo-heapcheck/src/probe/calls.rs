//! `probe calls`: how often some functions are called, by whom, with what, and for how long.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::follow::{self, Image, Observer, Stop};
use super::functions::{Matches, Pattern};
use super::pace::Pace;
use super::stacks::Stacks;
use super::tables::{self, Counts};
use super::target::Target;
use super::{Answer, Argument};
use crate::model::error::usage;
use crate::model::units::count;
use crate::os::arch::Position;
use crate::os::arch::Registers;
use crate::recording::table::{Cell, Row, Table};

const MOST_FUNCTIONS: usize = 200;

/// By then a command has usually loaded what it will.
const PATIENCE: Duration = Duration::from_secs(1);

/// The loader calls this whenever it has changed its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";

#[derive(Default)]
struct Function {
    name: String,
    module: String,
    calls: u64,
    cpu: Duration,
    wall: Duration,
}

/// A call that has not returned yet.
struct Open {
    function: usize,
    /// Where its return address lies.
    slot: u64,
    returns_to: u64,
    since: Instant,
    cpu: Duration,
}

struct Calls<'a, 'b> {
    text: &'b str,
    pattern: Pattern,
    argument: Option<Argument>,
    is_command: bool,
    /// Until it has been used.
    warn: Option<&'b dyn Fn(&str)>,
    stacks: &'b mut Stacks<'a>,
    functions: Vec<Function>,
    /// Those that match and cannot be probed.
    indirect: BTreeSet<String>,
    /// For each file, the indices of its functions by address. `None` is the loader's hook.
    entries: FxHashMap<PathBuf, BTreeMap<u64, Option<usize>>>,
    open: FxHashMap<u32, Vec<Open>>,
    values: Counts<String>,
}

pub fn probe(
    text: &str,
    argument: Option<Argument>,
    target: &mut Target,
    pace: &mut Pace,
    stacks: &mut Stacks,
    warn: &dyn Fn(&str),
) -> Result<Answer> {
    let (binaries, (functions, indirect, entries, open, values)) =
        (stacks.binaries, Default::default());
    let mut calls = Calls {
        text,
        pattern: Pattern::new(text),
        argument,
        is_command: target.is_command(),
        warn: Some(warn),
        stacks,
        functions,
        indirect,
        entries,
        open,
        values,
    };
    follow::follow(target, pace, binaries, &mut calls)?;
    calls.require_match()?;
    Ok(calls.answer())
}

impl Calls<'_, '_> {
    fn require_match(&self) -> Result<()> {
        if !self.functions.is_empty() {
            return Ok(());
        }
        let notes = self.indirect_note().into_iter().chain(self.stacks.binaries.notes());
        Err(usage(format!(
            "no function matches `{}`\n{}help: write the whole name or use `*`, as in `*collect*`; a function that was inlined or stripped cannot be probed",
            self.text,
            String::from_iter(notes.map(|note| format!("note: {note}\n")))
        )))
    }

    fn indirect_note(&self) -> Option<String> {
        let others = match self.indirect.len().checked_sub(1)? {
            0 => String::new(),
            others => format!(" and {}", count(others, "other")),
        };
        Some(format!(
            "calls of {}{others} are not counted, since the loader picks their code for the processor; probe a caller instead",
            self.indirect.first()?
        ))
    }

    fn plant(&mut self, image: &Image) -> Result<()> {
        let mut space = image.space.borrow_mut();
        space.refresh();
        image.breakpoints.prune();
        for module in &space.modules.0 {
            let binary = &module.binary;
            let entries = self.entries.entry(binary.module.path.clone()).or_insert_with(|| {
                let hook =
                    module.export(LOADER_HOOK).map(|it| (it.wrapping_sub(module.bias), None));
                let mut entries = BTreeMap::from_iter(hook);
                let Matches { direct, indirect } = self.pattern.functions(binary);
                self.indirect.extend(indirect.iter().map(|it| format!("`{}:{it}`", binary.name)));
                for (address, name) in direct {
                    entries.entry(address).or_insert_with(|| {
                        self.functions.push(Function {
                            name,
                            module: binary.name.clone(),
                            ..Function::default()
                        });
                        Some(self.functions.len() - 1)
                    });
                }
                entries
            });
            if self.functions.len() > MOST_FUNCTIONS {
                return Err(usage(format!(
                    "`{}` matches {} or more, and the most is {MOST_FUNCTIONS}\nhelp: narrow it, as in `MODULE:NAME*`; `probe cpu` shows which are busy",
                    self.text,
                    count(self.functions.len(), "function")
                )));
            }
            for address in entries
                .keys()
                .map(|it| it.wrapping_add(module.bias))
                .filter(|&it| space.is_code(it))
            {
                match image.breakpoints.plant(address) {
                    // The process has been killed.
                    Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                    planted => planted
                        .with_context(|| format!("cannot set a breakpoint in {}", binary.name))?,
                }
            }
        }
        Ok(())
    }

    /// Ends the calls that the thread has left, by returning, by an exception or by `longjmp`.
    fn close(&mut self, stop: &Stop) {
        let Some(open) = self.open.get_mut(&stop.thread) else { return };
        while let Some(call) = open.pop_if(|call| call.slot < stop.registers.rsp) {
            let has_returned =
                call.returns_to == stop.registers.rip && call.slot + 8 == stop.registers.rsp;
            // Recursion must not count the same time twice.
            if has_returned && open.iter().all(|outer| outer.function != call.function) {
                let function = &mut self.functions[call.function];
                function.wall += call.since.elapsed();
                function.cpu += thread_time(stop).saturating_sub(call.cpu);
            }
        }
    }

    fn enter(&mut self, function: usize, stop: &Stop, pace: &mut Pace) {
        let (mut space, Registers { rsp, rdi, rsi, rdx, rcx, r8, r9, .. }) =
            (stop.image.space.borrow_mut(), stop.registers);
        if !self.stacks.add(space.calls(Position::of(&stop.registers), None), 1) {
            return;
        }
        self.functions[function].calls += 1;
        pace.count(&self.functions[function].name, 1);
        if let Some(argument) = self.argument {
            tables::add(
                &mut self.values,
                argument.read([rdi, rsi, rdx, rcx, r8, r9], &space.memory),
                1,
            );
        }
        // Generated code can move, so it gets no breakpoint.
        let is_fixed =
            |&address: &u64| space.is_code(address) && space.modules.at(address).is_some();
        if let Some(returns_to) = space
            .memory
            .word(rsp)
            .filter(is_fixed)
            .filter(|&it| stop.image.breakpoints.plant(it).is_ok())
        {
            let open = self.open.entry(stop.thread).or_default();
            // One that was left by an exception may have had the same place.
            open.retain(|call| call.slot != rsp || call.function != function);
            open.push(Open {
                function,
                slot: rsp,
                returns_to,
                cpu: thread_time(stop),
                since: Instant::now(),
            });
        }
    }

    fn answer(mut self) -> Answer {
        let (total, unfinished) = (self.stacks.total(), self.open.values().map(Vec::len).sum());
        let unfinished = (unfinished > 0).then(|| {
            format!("the times leave out {} that had not returned", count(unfinished, "call"))
        });
        self.functions.sort_by_key(|it| Reverse((it.cpu, it.calls)));
        let time = |time: Duration| Cell::Time(time.as_nanos() as u64);
        let row = |it: &Function| {
            Row::new([
                Cell::Count(it.calls),
                time(it.cpu),
                time(it.wall),
                Cell::text(&it.module),
                Cell::text(&it.name),
            ])
        };
        let rows = self.functions.iter().map(row).collect();
        Answer {
            headline: format!(
                "{} of {}",
                count(total as usize, "call"),
                count(self.functions.len(), "function")
            ),
            totals: vec![("calls", total)],
            tables: vec![
                (
                    "functions",
                    Table::new(
                        "By function",
                        &["calls", "cpu", "wall", "module", "function"],
                        "function",
                        rows,
                    ),
                ),
                ("values", tables::shares("By argument", ["calls", "value"], &self.values, total)),
            ],
            notes: unfinished.into_iter().chain(self.indirect_note()).collect(),
        }
    }
}

fn thread_time(stop: &Stop) -> Duration {
    crate::os::usage::thread_time(stop.thread).unwrap_or_default()
}

impl Observer for Calls<'_, '_> {
    const WANTS_SYSTEM_CALLS: bool = false;

    fn begins(&mut self, image: &Image) -> Result<()> {
        self.plant(image)
    }

    fn watches(&mut self, pace: &Pace) -> Result<()> {
        if !self.is_command {
            return self.require_match();
        }
        if self.functions.is_empty()
            && let Some(warn) = self.warn.take_if(|_| pace.elapsed > PATIENCE)
        {
            warn(&format!(
                "no function matches `{}` so far; the probe goes on, in case the command loads one",
                self.text
            ));
        }
        Ok(())
    }

    fn hits(&mut self, stop: &Stop, pace: &mut Pace) -> Result<()> {
        self.close(stop);
        let mut space = stop.image.space.borrow_mut();
        if !space.is_code(stop.registers.rip) {
            space.refresh();
        }
        let call = space.modules.call(stop.registers.rip);
        drop(space);
        match call.module.and_then(|it| self.entries.get(&it.path)?.get(&call.address).copied()) {
            Some(Some(function)) => self.enter(function, stop, pace),
            Some(None) => self.plant(stop.image)?,
            None => {}
        }
        Ok(())
    }

    fn forgets(&mut self, thread: u32) {
        self.open.remove(&thread);
    }
}
