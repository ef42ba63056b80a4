//! The memory and the code of a process that is probed.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::binaries::Binaries;
use crate::observe::loaded::Modules;
use crate::observe::sites::{Call, Module};
use crate::observe::unwind::Unwinder;
use crate::os::arch::PAGE;
use crate::os::arch::Position;
use crate::os::memory::Memory;

/// A stack that ends in nonsense must not make every sample read the mappings.
const FRESH: Duration = Duration::from_millis(200);

/// The library that the kernel gives each process, for its clocks. It has no file.
const VDSO: &str = "[vdso]";

pub struct Space<'a> {
    pid: u32,
    pub memory: Memory,
    pub modules: Modules,
    /// Generated code included.
    code: Vec<Range<u64>>,
    vdso: Range<u64>,
    unwinder: Unwinder,
    refreshed: Option<Instant>,
    binaries: &'a Binaries<'a>,
}

impl<'a> Space<'a> {
    pub fn open(pid: u32, binaries: &'a Binaries<'a>) -> io::Result<Self> {
        let modules = Modules::default();
        Ok(Self {
            pid,
            memory: Memory::open(pid)?,
            unwinder: Unwinder::new(&modules),
            modules,
            code: Vec::new(),
            vdso: 0..0,
            refreshed: None,
            binaries,
        })
    }

    /// What was known of a process that has ended stays.
    pub fn refresh(&mut self) {
        self.refreshed = Some(Instant::now());
        // The process may have executed another program.
        if let Ok(memory) = Memory::open(self.pid) {
            self.memory = memory;
        }
        let mappings = self.memory.layout().unwrap_or_default();
        let code =
            Vec::from_iter(mappings.iter().filter(|it| it.allows('x')).map(|it| it.range.clone()));
        let vdso = mappings.iter().find(|it| it.name == VDSO).map_or(0..0, |it| it.range.clone());
        let modules = self.binaries.modules(self.pid, &self.memory, mappings);
        if code.first().is_some_and(|it| self.memory.word(it.start).is_some()) {
            self.unwinder = Unwinder::new(&modules);
            (self.code, self.vdso, self.modules) = (code, vdso, modules);
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        self.code
            .get(self.code.partition_point(|it| it.end <= address))
            .is_some_and(|it| it.contains(&address))
    }

    /// Innermost first. It reads a `copy` of the stack, or else that of a thread that has stopped.
    pub fn calls(&mut self, from: Position, copy: Option<&[u8]>) -> Vec<Call> {
        let mut addresses = self.walk(from, copy);
        let is_stale = self.refreshed.is_none_or(|at| at.elapsed() > FRESH);
        if !self.is_code(from.instruction)
            || is_stale && !addresses.iter().all(|&it| self.is_code(it))
        {
            self.refresh();
            addresses = self.walk(from, copy);
        }
        let known = addresses.iter().skip(1).take_while(|&&it| self.is_code(it)).count();
        let calls = addresses.into_iter().take(known + 1).map(|address| self.call(address));
        // In a loop, the tracer's hooks lie between a program and its C library. No stack is left empty.
        let is_hook = |call: &Call| call.module.as_ref().is_some_and(|it| it.is_tracer());
        calls
            .enumerate()
            .filter(|(depth, call)| *depth == 0 || !is_hook(call))
            .map(|(_, call)| call)
            .collect()
    }

    fn call(&self, address: u64) -> Call {
        if !self.vdso.contains(&address) {
            return self.modules.call(address);
        }
        let module = Arc::new(Module { path: VDSO.into(), build_id: Vec::new() });
        Call { module: Some(module), address: address - self.vdso.start }
    }

    fn walk(&mut self, from: Position, copy: Option<&[u8]>) -> Vec<u64> {
        let (memory, mut page, mut bytes) = (&self.memory, None, [0; PAGE as usize]);
        let at = |bytes: &[u8], offset: u64| {
            Some(u64::from_ne_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
        };
        let word = |address: u64| match copy {
            Some(copy) => at(copy, address.checked_sub(from.stack_pointer)?),
            None => {
                if page != Some(address / PAGE) {
                    page = memory
                        .read(address / PAGE * PAGE, &mut bytes)
                        .ok()
                        .map(|()| address / PAGE);
                }
                page.and(at(&bytes, address % PAGE))
            }
        };
        self.unwinder.frames(from, word).into_iter().map(|frame| frame.instruction).collect()
    }
}
