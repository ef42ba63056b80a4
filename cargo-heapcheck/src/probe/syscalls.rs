//! `probe syscalls`: which system calls a process makes, on which files, and how they end.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::Result;
use rustc_hash::FxHashMap;
use syscalls::{Errno, Sysno};

use super::follow::{self, Observer, Stop};
use super::pace::Pace;
use super::stacks::Stacks;
use super::tables::{self, Counts, Histogram};
use super::target::Target;
use super::{Answer, Argument, argument};
use crate::model::units::{count, grouped};
use crate::os::arch::Position;
use crate::os::arch::Registers;
use crate::os::memory::Memory;
use crate::recording::table::{Cell, Row, Table};

const READS: [Sysno; 7] = [
    Sysno::read,
    Sysno::pread64,
    Sysno::recvfrom,
    Sysno::readv,
    Sysno::preadv,
    Sysno::preadv2,
    Sysno::recvmsg,
];
const WRITES: [Sysno; 7] = [
    Sysno::write,
    Sysno::pwrite64,
    Sysno::sendto,
    Sysno::writev,
    Sysno::pwritev,
    Sysno::pwritev2,
    Sysno::sendmsg,
];

/// Which calls count, and what is read of them.
#[derive(Default)]
pub struct Interest {
    pub only: Vec<Sysno>,
    pub only_failed: bool,
    pub path: Option<String>,
    pub argument: Option<Argument>,
    pub has_written_text: bool,
}

/// What must be read before the call.
#[derive(Default)]
struct Entered {
    since: Option<Instant>,
    number: u64,
    path: Option<String>,
    value: Option<String>,
    written: Option<String>,
}

/// For one system call.
#[derive(Default)]
pub struct Tally {
    pub calls: u64,
    pub errors: Counts<String>,
    nanoseconds: u64,
    /// By path: the calls, and their bytes.
    pub files: BTreeMap<String, [u64; 2]>,
}

pub struct Syscalls<'a, 'b> {
    interest: &'b Interest,
    stacks: &'b mut Stacks<'a>,
    entered: FxHashMap<u32, Entered>,
    pub by_name: BTreeMap<String, Tally>,
    pub by_root: Counts<u32>,
    latencies: Histogram,
    sizes: Histogram,
    values: Counts<String>,
    written: Counts<String>,
}

impl<'a, 'b> Syscalls<'a, 'b> {
    pub fn watch(
        interest: &'b Interest,
        target: &mut Target,
        pace: &mut Pace,
        stacks: &'b mut Stacks<'a>,
    ) -> Result<Self> {
        let (binaries, (entered, by_name, by_root, latencies, sizes, values, written)) =
            (stacks.binaries, Default::default());
        let mut calls =
            Self { interest, stacks, entered, by_name, by_root, latencies, sizes, values, written };
        follow::follow(target, pace, binaries, &mut calls)?;
        Ok(calls)
    }

    pub fn commonest(&self) -> Vec<(&String, &Tally)> {
        let mut tallies = Vec::from_iter(&self.by_name);
        tallies.sort_by_key(|(_, tally)| Reverse(tally.calls));
        tallies
    }

    pub fn answer(&self, pace: &Pace) -> Answer {
        let (mut names, mut errors, mut files) = (Vec::new(), Vec::new(), Vec::new());
        let (total, mut failed) = (self.stacks.total(), 0);
        for (name, tally) in self.commonest() {
            let (name, own) = (Cell::text(name), tally.errors.values().sum());
            failed += own;
            names.push(Row::new([
                Cell::Count(tally.calls),
                Cell::Count(own),
                Cell::Time(tally.nanoseconds),
                name.clone(),
            ]));
            errors.extend(tally.errors.iter().map(|(error, &calls)| {
                Row::new([Cell::Count(calls), name.clone(), Cell::text(error)])
            }));
            files.extend(tally.files.iter().map(|(path, &[calls, bytes])| {
                Row::new([Cell::Count(calls), Cell::Bytes(bytes), name.clone(), Cell::text(path)])
            }));
        }
        for rows in [&mut errors, &mut files] {
            rows.sort_by_key(|row| Reverse(row.cells[0].exact().as_u64()));
        }
        let rate = grouped((total as f64 / pace.elapsed.as_secs_f64()) as i64);
        Answer {
            headline: format!(
                "{}, {rate} per second, of which {} failed",
                count(total as usize, "system call"),
                grouped(failed as i64)
            ),
            totals: vec![("calls", total), ("failed", failed)],
            tables: vec![
                (
                    "syscalls",
                    Table::new(
                        "By name",
                        &["calls", "failed", "time", "syscall"],
                        "syscall",
                        names,
                    ),
                ),
                ("errors", Table::new("Failures", &["calls", "syscall", "errno"], "errno", errors)),
                (
                    "files",
                    Table::new(
                        "Reads and writes by file",
                        &["calls", "bytes", "syscall", "path"],
                        "path",
                        files,
                    ),
                ),
                ("sizes", self.sizes.table("Reads and writes by size", Cell::Bytes)),
                ("latencies", self.latencies.table("By latency", Cell::Time)),
                ("values", tables::shares("By argument", ["calls", "value"], &self.values, total)),
                (
                    "written",
                    tables::shares("Written text", ["calls", "text"], &self.written, total),
                ),
            ],
            notes: Vec::new(),
        }
    }
}

/// A 32-bit program has numbers of its own, which would give the wrong names.
fn identify(number: u64, registers: &Registers) -> Option<Sysno> {
    const CODE_SEGMENT_OF_64_BITS: u64 = 0x33;
    Sysno::new(number as usize).filter(|_| registers.cs == CODE_SEGMENT_OF_64_BITS)
}

/// Of several buffers, the first.
fn written_text(call: Sysno, [_, start, length, ..]: [u64; 6], memory: &Memory) -> Option<String> {
    let first_of = |list: u64| memory.word(list).zip(memory.word(list.wrapping_add(8)));
    let (start, length) = match call {
        Sysno::write | Sysno::pwrite64 | Sysno::sendto => (start, length),
        Sysno::sendmsg => first_of(memory.word(start.wrapping_add(16))?)?,
        _ => first_of(start)?,
    };
    Some(argument::text(memory, start, Some(length)))
}

impl Observer for Syscalls<'_, '_> {
    const WANTS_SYSTEM_CALLS: bool = true;

    fn enters_kernel(&mut self, stop: &Stop) {
        let Registers { orig_rax, rdi, rsi, rdx, r10, r8, r9, .. } = stop.registers;
        let (arguments, memory) = ([rdi, rsi, rdx, r10, r8, r9], &stop.image.space.borrow().memory);
        let transfer = identify(orig_rax, &stop.registers)
            .filter(|it| READS.contains(it) || WRITES.contains(it));
        let path = transfer.and_then(|_| {
            std::fs::read_link(format!("/proc/{}/fd/{}", stop.thread, rdi as i32)).ok()
        });
        let write = transfer.filter(|it| self.interest.has_written_text && WRITES.contains(it));
        let entered = Entered {
            number: orig_rax,
            path: path.map(|it| it.to_string_lossy().into_owned()),
            value: self.interest.argument.map(|it| it.read(arguments, memory)),
            written: write.and_then(|it| written_text(it, arguments, memory)),
            since: Some(Instant::now()),
        };
        self.entered.insert(stop.thread, entered);
    }

    /// A call counts when it returns, as it does for strace.
    fn leaves_kernel(&mut self, stop: &Stop, pace: &mut Pace) {
        let unseen = || Entered { number: stop.registers.orig_rax, ..Entered::default() };
        let Entered { since, number, path, value, written } =
            self.entered.remove(&stop.thread).unwrap_or_else(unseen);
        let (call, latency) =
            (identify(number, &stop.registers), since.map(|it| it.elapsed().as_nanos() as u64));
        let (result, Interest { only, only_failed, path: wanted, .. }) =
            (Errno::from_ret(stop.registers.rax as usize), self.interest);
        let is_wanted = (only.is_empty() || call.is_some_and(|it| only.contains(&it)))
            && (!only_failed || result.is_err())
            && wanted.as_ref().is_none_or(|text| path.as_ref().is_some_and(|it| it.contains(text)));
        if !is_wanted
            || !self
                .stacks
                .add(stop.image.space.borrow_mut().calls(Position::of(&stop.registers), None), 1)
        {
            return;
        }
        let name =
            call.map_or_else(|| format!("syscall {}", number as i64), |it| it.name().to_owned());
        pace.count(&name, 1);
        *self.by_root.entry(stop.root).or_default() += 1;
        let tally = self.by_name.entry(name).or_default();
        tally.calls += 1;
        tally.nanoseconds += latency.unwrap_or(0);
        latency.inspect(|&it| self.latencies.add(it));
        if let Err(error) = result {
            tables::add(
                &mut tally.errors,
                error.name().map_or_else(|| error.into_raw().to_string(), str::to_owned),
                1,
            );
        }
        if let Some(path) = path {
            let [calls, bytes] = tally.files.entry(tables::key(&tally.files, path)).or_default();
            (*calls, *bytes) = (*calls + 1, *bytes + result.unwrap_or(0) as u64);
            result.ok().inspect(|&size| self.sizes.add(size as u64));
        }
        value.into_iter().for_each(|it| tables::add(&mut self.values, it, 1));
        written.into_iter().for_each(|it| tables::add(&mut self.written, it, 1));
    }

    fn forgets(&mut self, thread: u32) {
        self.entered.remove(&thread);
    }
}
