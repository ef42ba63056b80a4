//! The tracer's state for the whole process, and opening its ledger.
//!
//! The kernel zeroes this state in a forked child, however the fork was made. The child then
//! looks like a process that has not started, and opens a ledger of its own.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32};

use super::blocks::BlockTable;
use super::kernel;
use super::modules::{self, Modules};
use super::pages::Pages;
use super::thread::Pool;
use super::{announce, arch, clock, holdings, memory_map, next};
use crate::ledger::{Header, MAGIC, TraceFailure};
use crate::protocol::TracerOptions;

const CLOSED: u32 = 0;
const OPENING: u32 = 1;
const OPEN: u32 = 2;
const UNTRACED: u32 = 3;

/// In [`Process::extras`]: write events to the judge's ring.
pub const EVENTS: u32 = 1;
/// In [`Process::extras`]: fill new blocks with a pattern.
pub const FILL: u32 = 2;
/// In [`Process::extras`]: tell the library of each block.
pub const OBSERVED: u32 = 4;
/// In [`Process::extras`]: write events to the recorder's ring.
pub const RECORDED: u32 = 8;

#[repr(C, align(4096))]
pub struct Process {
    stage: AtomicU32,
    /// Work beyond the usual that each allocation does. Mostly 0.
    pub extras: AtomicU32,
    /// Counts unloaded libraries. A thread that sees it change drops what it knows of addresses.
    pub unloads: AtomicU32,
    pub id: AtomicU32,
    /// Whether the command wants resources other than blocks.
    pub has_resources: AtomicBool,
    /// Calls of `pthread_create` that have not entered their thread yet.
    pub threads_starting: AtomicU32,
    header: AtomicPtr<Header>,
    pub blocks: BlockTable,
    /// Those that the library reports of another allocator. They may lie within blocks from `malloc`.
    pub wrapped_blocks: BlockTable,
    pub pages: Pages,
    pub modules: Modules,
    pub threads: Pool,
    pub holdings: holdings::Shared,
}

// SAFETY: it consists of atomics and of tables, for which zero is valid.
pub static PROCESS: Process = unsafe { core::mem::zeroed() };

/// The ledger of this process or, in a forked child that has none yet, of its parent.
static INHERITED: AtomicPtr<Header> = AtomicPtr::new(core::ptr::null_mut());

pub fn orders() -> TracerOptions {
    modules::tracer_path().map(TracerOptions::of).unwrap_or_default()
}

impl Process {
    pub fn header(&self) -> Option<&'static Header> {
        // SAFETY: once set, it points at a mapping that this process never removes.
        unsafe { self.header.load(Acquire).as_ref() }
    }

    /// Records that the accounts are incomplete from here on.
    #[cold]
    pub fn fall_short<T>(&self, cause: TraceFailure) -> Option<T> {
        let _ = self.header()?.failure.compare_exchange(0, cause as u32, Release, Relaxed);
        None
    }

    /// Opens the ledger if that has not been tried, and tells whether the process is traced.
    pub fn open(&self) -> bool {
        loop {
            match self.stage.compare_exchange(CLOSED, OPENING, AcqRel, Acquire) {
                Ok(_) => {
                    let opened = self.open_ledger().is_some();
                    self.stage.store(if opened { OPEN } else { UNTRACED }, Release);
                }
                Err(OPENING) => kernel::yield_now(),
                Err(stage) => return stage == OPEN,
            }
        }
    }

    fn open_ledger(&self) -> Option<()> {
        let parent = INHERITED.swap(core::ptr::null_mut(), AcqRel);
        let announced = self.announce(!parent.is_null());
        // SAFETY: a child inherits the mapping of its parent's header, and only this refers to it.
        if let Some(header) = unsafe { parent.as_ref() } {
            header.untraced_forks.fetch_add(announced.is_none().into(), Relaxed);
            // SAFETY: as above.
            unsafe { kernel::unmap(parent, arch::PAGE) };
        }
        let header = announced?;
        self.header.store(header, Release);
        // SAFETY: this static fills whole pages of anonymous memory.
        let wiped = unsafe {
            kernel::advise(&raw const *self as usize, size_of::<Self>(), libc::MADV_WIPEONFORK)
        };
        if wiped.is_err() {
            return self.fall_short(TraceFailure::Kernel);
        }
        INHERITED.store(header, Release);
        self.id.store(kernel::process_id(), Relaxed);
        if self.pages.has_room() {
            let TracerOptions { events, record, resources, .. } = orders();
            self.has_resources.store(resources, Relaxed);
            self.extras.store(u32::from(events) * EVENTS + u32::from(record) * RECORDED, Relaxed);
        }
        self.blocks.set_granule(next::survey());
        self.wrapped_blocks.set_granule(false);
        // SAFETY: as for `header`.
        unsafe { &*header }.is_glibc_heap.store(next::survey().into(), Relaxed);
        Some(())
    }

    fn announce(&self, is_fork: bool) -> Option<*mut Header> {
        let (file, size) = announce::create_file()?;
        let header = self.pages.map_start(&file, size)?;
        memory_map::with_program_path(|path| header.program.set(path));
        header.is_fork.store(is_fork.into(), Relaxed);
        header.moving_offset.store(arch::moving_offset() as u64, Relaxed);
        header.opened.store(clock::now(), Relaxed);
        header.magic.store(MAGIC, Release);
        announce::send(&file)?;
        Some((&raw const *header).cast_mut())
    }
}
