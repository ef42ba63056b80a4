//! Keeps track of the code that a probed process has mapped, and unwinds its stacks.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::observe::binaries::Binaries;
use crate::observe::loaded::Modules;
use crate::observe::sites::{Call, Module};
use crate::observe::unwind::Unwinder;
use crate::os::arch::Position;
use crate::os::memory::Memory;

/// The size of the smallest page of memory.
const PAGE: u64 = 4096;

/// The least time between two reads of the mappings that are due to an unknown return address. A
/// stack that ends in nonsense must not make every sample read them.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(200);

/// The name of the library that the kernel maps into each process. It has no file.
const VDSO: &str = "[vdso]";

/// The memory and the modules of a process.
pub struct AddressSpace<'a> {
    pid: u32,
    pub memory: Memory,
    pub modules: Modules,
    /// All executable ranges in ascending order, also those of generated code.
    code: Vec<Range<u64>>,
    vdso: Option<Range<u64>>,
    unwinder: Unwinder,
    last_refresh: Option<Instant>,
    binaries: &'a Binaries<'a>,
}

impl<'a> AddressSpace<'a> {
    /// Opens a process's memory. Its modules are not known before [`Self::refresh`].
    pub fn open(pid: u32, binaries: &'a Binaries<'a>) -> io::Result<Self> {
        let modules = Modules::default();
        Ok(Self {
            pid,
            memory: Memory::open(pid)?,
            unwinder: Unwinder::new(&modules),
            modules,
            code: Vec::new(),
            vdso: None,
            last_refresh: None,
            binaries,
        })
    }

    /// Reads the mappings again. If the process has ended, the earlier ones are kept.
    pub fn refresh(&mut self) {
        self.last_refresh = Some(Instant::now());
        // The process may have executed another program.
        if let Ok(memory) = Memory::open(self.pid) {
            self.memory = memory;
        }
        let mappings = self.memory.layout().unwrap_or_default();
        let executable = mappings.iter().filter(|mapping| mapping.allows('x'));
        let code: Vec<Range<u64>> = executable.map(|mapping| mapping.range.clone()).collect();
        let vdso = mappings
            .iter()
            .find(|mapping| mapping.name == VDSO)
            .map(|mapping| mapping.range.clone());
        let modules = self.binaries.modules(self.pid, &self.memory, mappings);
        let is_still_readable =
            code.first().is_some_and(|range| self.memory.word(range.start).is_some());
        if is_still_readable {
            self.unwinder = Unwinder::new(&modules);
            self.code = code;
            self.vdso = vdso;
            self.modules = modules;
        }
    }

    pub fn is_code(&self, address: u64) -> bool {
        let index = self.code.partition_point(|range| range.end <= address);
        self.code.get(index).is_some_and(|range| range.contains(&address))
    }

    /// Unwinds a stack, and returns its calls innermost first. Without a `copy` of the stack, the
    /// thread must be stopped.
    pub fn unwind(&mut self, from: Position, copy: Option<&[u8]>) -> Vec<Call> {
        let mut addresses = self.frame_addresses(from, copy);
        let may_refresh =
            self.last_refresh.is_none_or(|time| time.elapsed() > MIN_REFRESH_INTERVAL);
        if !self.is_code(from.instruction)
            || (may_refresh && !addresses.iter().all(|&address| self.is_code(address)))
        {
            self.refresh();
            addresses = self.frame_addresses(from, copy);
        }
        let Some((&innermost, callers)) = addresses.split_first() else { return Vec::new() };
        let mut calls = vec![self.call_at(innermost)];
        for &address in callers.iter().take_while(|&&address| self.is_code(address)) {
            let call = self.call_at(address);
            // In a loop, the tracer's hooks lie between a program and its C library.
            if !call.module.as_ref().is_some_and(|module| module.is_tracer()) {
                calls.push(call);
            }
        }
        calls
    }

    fn call_at(&self, address: u64) -> Call {
        match &self.vdso {
            Some(vdso) if vdso.contains(&address) => {
                let module = Arc::new(Module { path: VDSO.into(), build_id: Vec::new() });
                Call { module: Some(module), address: address - vdso.start }
            }
            _ => self.modules.call(address),
        }
    }

    fn frame_addresses(&mut self, from: Position, copy: Option<&[u8]>) -> Vec<u64> {
        let mut cache = PageCache { memory: &self.memory, page: None, bytes: [0; PAGE as usize] };
        let read_word = |address: u64| match copy {
            Some(copy) => word_at(copy, address.checked_sub(from.stack_pointer)?),
            None => cache.word(address),
        };
        self.unwinder.frames(from, read_word).into_iter().map(|frame| frame.instruction).collect()
    }
}

/// Reads words from another process, with one system call for each page in a row.
struct PageCache<'a> {
    memory: &'a Memory,
    /// The number of the page that `bytes` holds.
    page: Option<u64>,
    bytes: [u8; PAGE as usize],
}

impl PageCache<'_> {
    fn word(&mut self, address: u64) -> Option<u64> {
        let page = address / PAGE;
        if self.page != Some(page) {
            self.page = None;
            self.memory.read(page * PAGE, &mut self.bytes).ok()?;
            self.page = Some(page);
        }
        word_at(&self.bytes, address % PAGE)
    }
}

fn word_at(bytes: &[u8], offset: u64) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.get(offset as usize..)?.first_chunk()?))
}
