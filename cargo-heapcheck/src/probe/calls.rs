//! Runs `probe calls`, which counts and times the calls of some functions with breakpoints.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::io::ErrorKind;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use rustc_hash::FxHashMap;

use super::argument::Argument;
use super::counts::{self, Counts};
use super::debugger::{self, Debuggee, Observer, StoppedThread};
use super::pattern::{FunctionPattern, Matches};
use super::stack_counts::StackCounts;
use super::summary::ProbeSummary;
use super::target::Target;
use super::timer::ProbeTimer;
use crate::model::error::usage;
use crate::model::table::{Cell, Row, Table};
use crate::model::units::count;
use crate::observe::binary::Binary;
use crate::os::arch::calls;
use crate::os::usage::thread_time;

const MAX_FUNCTIONS: usize = 200;

/// The time after which a command has usually loaded its libraries, so that no match is worth a
/// warning.
const NO_MATCH_DELAY: Duration = Duration::from_secs(1);

/// The function that the loader calls whenever it has changed its list of libraries.
const LOADER_HOOK: &str = "_dl_debug_state";

#[derive(Default)]
struct ProbedFunction {
    name: String,
    module: String,
    calls: u64,
    cpu: Duration,
    wall: Duration,
}

/// The purpose of a breakpoint at the start of a function.
#[derive(Clone, Copy)]
enum EntryPoint {
    /// The function is probed, and has this index.
    Function(usize),
    LoaderHook,
}

/// A call that has not returned yet.
struct ActiveCall {
    function: usize,
    /// The stack pointer with which it will return.
    stack_after: u64,
    return_address: u64,
    started: Instant,
    cpu_at_start: Duration,
}

struct CallProbe<'a, 'b> {
    pattern_text: &'b str,
    pattern: FunctionPattern,
    argument: Option<Argument>,
    is_command: bool,
    warn: &'b dyn Fn(&str),
    has_warned: bool,
    stacks: &'b mut StackCounts<'a>,
    functions: Vec<ProbedFunction>,
    /// The names of the indirect functions that match, which cannot be probed.
    indirect: BTreeSet<String>,
    /// The entry points of each binary, by their addresses in its file.
    entry_points: FxHashMap<PathBuf, BTreeMap<u64, EntryPoint>>,
    /// The active calls of each thread, outermost first.
    active_calls: FxHashMap<u32, Vec<ActiveCall>>,
    argument_values: Counts<String>,
}

/// Probes the functions that match `pattern`. `warn` is called if a command is slow to load one.
pub fn run(
    pattern: &str,
    argument: Option<Argument>,
    target: &mut Target,
    timer: &mut ProbeTimer,
    stacks: &mut StackCounts,
    warn: &dyn Fn(&str),
) -> Result<ProbeSummary> {
    let binaries = stacks.binaries;
    let mut probe = CallProbe {
        pattern_text: pattern,
        pattern: FunctionPattern::new(pattern),
        argument,
        is_command: target.is_command(),
        warn,
        has_warned: false,
        stacks,
        functions: Vec::new(),
        indirect: BTreeSet::new(),
        entry_points: FxHashMap::default(),
        active_calls: FxHashMap::default(),
        argument_values: Counts::new(),
    };
    debugger::run(target, timer, binaries, &mut probe)?;
    probe.require_match()?;
    Ok(probe.into_summary())
}

impl CallProbe<'_, '_> {
    fn require_match(&self) -> Result<()> {
        if !self.functions.is_empty() {
            return Ok(());
        }
        let notes = self.indirect_note().into_iter().chain(self.stacks.binaries.notes());
        let notes: String = notes.map(|note| format!("note: {note}\n")).collect();
        Err(usage(format!(
            "no function matches `{}`\n{notes}help: write the whole name or use `*`, as in `*collect*`; a function that was inlined or stripped cannot be probed",
            self.pattern_text
        )))
    }

    fn indirect_note(&self) -> Option<String> {
        let mut names = self.indirect.first()?.clone();
        if self.indirect.len() > 1 {
            names += &format!(" and {}", count(self.indirect.len() - 1, "other"));
        }
        Some(format!(
            "calls of {names} are not counted, since the loader picks their code for the processor; probe a caller instead"
        ))
    }

    /// Sets a breakpoint at every entry point in the modules that are loaded now.
    fn insert_breakpoints(&mut self, debuggee: &Debuggee) -> Result<()> {
        let mut space = debuggee.space.borrow_mut();
        space.refresh();
        debuggee.breakpoints.forget_unloaded();
        for module in &space.modules.0 {
            let binary = &module.binary;
            if !self.entry_points.contains_key(&binary.module.path) {
                let hook =
                    module.export(LOADER_HOOK).map(|address| address.wrapping_sub(module.bias));
                self.add_entry_points(binary, hook)?;
            }
            for offset in self.entry_points[&binary.module.path].keys() {
                let address = offset.wrapping_add(module.bias);
                if !space.is_code(address) {
                    continue;
                }
                match debuggee.breakpoints.insert(address) {
                    // The process has been killed.
                    Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => return Ok(()),
                    result => result
                        .with_context(|| format!("cannot set a breakpoint in {}", binary.name))?,
                }
            }
        }
        Ok(())
    }

    /// Finds the matching functions of a binary that is seen for the first time.
    fn add_entry_points(&mut self, binary: &Binary, loader_hook: Option<u64>) -> Result<()> {
        let entry_points = self.entry_points.entry(binary.module.path.clone()).or_default();
        if let Some(address) = loader_hook {
            entry_points.insert(address, EntryPoint::LoaderHook);
        }
        let Matches { direct, indirect } = self.pattern.find_in(binary);
        self.indirect.extend(indirect.iter().map(|name| format!("`{}:{name}`", binary.name)));
        for (address, name) in direct {
            if Some(address) != loader_hook {
                entry_points.insert(address, EntryPoint::Function(self.functions.len()));
                self.functions.push(ProbedFunction {
                    name,
                    module: binary.name.clone(),
                    ..Default::default()
                });
            }
        }
        if self.functions.len() > MAX_FUNCTIONS {
            return Err(usage(format!(
                "`{}` matches {} or more, and the most is {MAX_FUNCTIONS}\nhelp: narrow it, as in `MODULE:NAME*`; `probe cpu` shows which are busy",
                self.pattern_text,
                count(self.functions.len(), "function")
            )));
        }
        Ok(())
    }

    fn entry_point_at(&self, thread: &StoppedThread) -> Option<EntryPoint> {
        let address = thread.position().instruction;
        let mut space = thread.debuggee.space.borrow_mut();
        if !space.is_code(address) {
            space.refresh();
        }
        let call = space.modules.call(address);
        self.entry_points.get(&call.module?.path)?.get(&call.address).copied()
    }

    /// Ends the calls that the thread has left, by returning, by an exception or by `longjmp`.
    fn end_calls(&mut self, thread: &StoppedThread, is_entering: bool) {
        let Some(active) = self.active_calls.get_mut(&thread.id) else { return };
        let position = thread.position();
        // A function that is entered by a jump returns in its caller's place.
        let is_left = |call: &mut ActiveCall| match is_entering {
            true => call.stack_after < calls::stack_pointer_after_return(&thread.registers),
            false => call.stack_after <= position.stack_pointer,
        };
        while let Some(call) = active.pop_if(is_left) {
            let has_returned = call.return_address == position.instruction
                && call.stack_after == position.stack_pointer;
            // Only the outermost of recursive calls is timed, so that no time counts twice.
            if has_returned && active.iter().all(|outer| outer.function != call.function) {
                let function = &mut self.functions[call.function];
                function.wall += call.started.elapsed();
                function.cpu += cpu_time(thread).saturating_sub(call.cpu_at_start);
            }
        }
    }

    fn count_call(&mut self, function: usize, thread: &StoppedThread, timer: &mut ProbeTimer) {
        if !self.stacks.add(thread.stack(), 1) {
            return;
        }
        self.functions[function].calls += 1;
        timer.count(&self.functions[function].name, 1);
        if let Some(argument) = self.argument {
            let arguments = calls::function_arguments(&thread.registers);
            let value = argument.read(arguments, &thread.debuggee.space.borrow().memory);
            counts::add(&mut self.argument_values, value, 1);
        }
        self.start_timing(function, thread);
    }

    /// Sets a breakpoint where a call will return to, if that is possible, and starts its clocks.
    fn start_timing(&mut self, function: usize, thread: &StoppedThread) {
        let space = thread.debuggee.space.borrow();
        let stack_after = calls::stack_pointer_after_return(&thread.registers);
        let read_word = |address| space.memory.word(address);
        let Some(return_address) = calls::return_address(&thread.registers, read_word) else {
            return;
        };
        // Generated code can move, so it gets no breakpoint.
        let is_in_module =
            space.is_code(return_address) && space.modules.at(return_address).is_some();
        if !is_in_module || thread.debuggee.breakpoints.insert(return_address).is_err() {
            return;
        }
        let active = self.active_calls.entry(thread.id).or_default();
        // A call that was left by an exception may have had the same stack pointer.
        active.retain(|call| call.stack_after != stack_after || call.function != function);
        active.push(ActiveCall {
            function,
            stack_after,
            return_address,
            cpu_at_start: cpu_time(thread),
            started: Instant::now(),
        });
    }

    fn into_summary(mut self) -> ProbeSummary {
        let total = self.stacks.total();
        let mut notes = Vec::new();
        let unfinished: usize = self.active_calls.values().map(Vec::len).sum();
        if unfinished > 0 {
            notes.push(format!(
                "the times leave out {} that had not returned",
                count(unfinished, "call")
            ));
        }
        notes.extend(self.indirect_note());

        self.functions.sort_by_key(|function| Reverse((function.cpu, function.calls)));
        let rows = self.functions.iter().map(function_row).collect();
        let columns = ["calls", "cpu", "wall", "module", "function"];
        let by_function = Table::new("By function", &columns, "function", rows);
        let by_argument =
            counts::share_table("By argument", "calls", "value", &self.argument_values, total);
        ProbeSummary {
            probe: "calls",
            unit: "call",
            headline: format!(
                "{} of {}",
                count(total as usize, "call"),
                count(self.functions.len(), "function")
            ),
            totals: vec![("calls", total)],
            tables: vec![("functions", by_function), ("values", by_argument)],
            notes,
        }
    }
}

fn function_row(function: &ProbedFunction) -> Row {
    Row::new([
        Cell::Count(function.calls),
        Cell::Time(function.cpu.as_nanos() as u64),
        Cell::Time(function.wall.as_nanos() as u64),
        Cell::text(&function.module),
        Cell::text(&function.name),
    ])
}

fn cpu_time(thread: &StoppedThread) -> Duration {
    thread_time(thread.id).unwrap_or_default()
}

impl Observer for CallProbe<'_, '_> {
    const WANTS_SYSCALLS: bool = false;

    fn on_new_program(&mut self, debuggee: &Debuggee) -> Result<()> {
        self.insert_breakpoints(debuggee)
    }

    fn on_tick(&mut self, timer: &ProbeTimer) -> Result<()> {
        if !self.is_command {
            return self.require_match();
        }
        if self.functions.is_empty() && !self.has_warned && timer.elapsed > NO_MATCH_DELAY {
            self.has_warned = true;
            (self.warn)(&format!(
                "no function matches `{}` so far; the probe goes on, in case the command loads one",
                self.pattern_text
            ));
        }
        Ok(())
    }

    fn on_breakpoint(&mut self, thread: &StoppedThread, timer: &mut ProbeTimer) -> Result<()> {
        let entry_point = self.entry_point_at(thread);
        self.end_calls(thread, entry_point.is_some());
        match entry_point {
            Some(EntryPoint::Function(function)) => self.count_call(function, thread, timer),
            Some(EntryPoint::LoaderHook) => self.insert_breakpoints(thread.debuggee)?,
            // The breakpoint is at a return address.
            None => {}
        }
        Ok(())
    }

    fn on_thread_gone(&mut self, thread: u32) {
        self.active_calls.remove(&thread);
    }
}
