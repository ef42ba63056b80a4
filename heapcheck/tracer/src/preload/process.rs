//! Holds the tracer's state for the whole process, and opens its ledger.
//!
//! The kernel zeroes this state in a forked child, however the fork was made. The child then
//! looks like a process that has not started, and opens a ledger of its own.

use core::ptr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64};

use super::blocks::{BlockTable, GLIBC_SPACING, USUAL_SPACING};
use super::code_ranges::{self, Allocator};
use super::ledger_writer::LedgerWriter;
use super::mapping_list::IS_ATTACHED;
use super::modules::ModuleTable;
use super::own_pages::{self, Margin};
use super::resource_table::SharedResources;
use super::thread_pool::ThreadPool;
use super::{arch, clock, kernel, ledger_file, loader, memory_map};
use crate::ledger::{HEADER_BYTES, Header, MAGIC, TraceFailure};
use crate::protocol::TracerOptions;

// The values of `Process::ledger_status`.
const CLOSED: u32 = 0;
const OPENING: u32 = 1;
const OPEN: u32 = 2;
const UNTRACED: u32 = 3;

/// The flag for writing events to the judge's ring.
pub const JUDGE_EVENTS: u32 = 1;
/// The flag for filling new blocks with a pattern.
pub const FILL_BLOCKS: u32 = 2;
/// The flag for calling the library's observer for each block.
pub const CALL_OBSERVER: u32 = 4;
/// The flag for writing events to the recorder's ring.
pub const RECORDER_EVENTS: u32 = 8;

/// The state that all threads share. It fills whole pages, so that the kernel can wipe it alone.
#[repr(C, align(4096))]
pub struct Process {
    before: Margin,
    ledger_status: AtomicU32,
    /// The flags for optional work at each allocation and release. Usually none is set.
    pub flags: AtomicU32,
    /// The number of unloaded libraries. A thread that sees it change drops what it knows of
    /// addresses.
    pub unloads: AtomicU32,
    /// A hash of the generation that the command has asked for, without its top bit.
    pub generation_salt: AtomicU64,
    /// The id of the process that opened the ledger.
    pub id: AtomicU32,
    /// Whether the command wants resources other than blocks.
    pub tracks_resources: AtomicBool,
    /// The number of calls of `pthread_create` whose thread is not in the resource table yet.
    pub threads_starting: AtomicU32,
    /// How often a patched allocator has handed out a block that was live.
    pub unseen_releases: AtomicU32,
    /// The blocks from `malloc`, and from an `operator new` that shares its heap.
    pub blocks: BlockTable,
    /// The blocks that the library's `Traced` reports, those of a patched allocator, and those from
    /// the pool of a replaced `operator new`. They may lie within blocks from `malloc`.
    pub wrapped_blocks: BlockTable,
    /// The blocks of a patched allocator that are not aligned to 8 bytes.
    pub packed_blocks: BlockTable,
    pub ledger: LedgerWriter,
    pub modules: ModuleTable,
    pub threads: ThreadPool,
    pub resources: SharedResources,
    after: Margin,
}

// SAFETY: the fields consist of atomics, integers, raw pointers and optional references, for all of
// which zero is valid.
pub static PROCESS: Process = unsafe { core::mem::zeroed() };

/// The header of this process's ledger or, in a forked child that has none yet, of its parent's.
static INHERITED_HEADER: AtomicPtr<Header> = AtomicPtr::new(ptr::null_mut());

/// The id of the process that the command drives.
pub static DRIVEN_PID: AtomicU32 = AtomicU32::new(0);

/// Returns the ledger's header, if this is the process that the command repeats.
pub fn driven_header() -> Option<&'static Header> {
    let header = PROCESS.ledger.header()?;
    if DRIVEN_PID.load(Relaxed) == kernel::process_id() { Some(header) } else { None }
}

/// Returns the options that the command has encoded in the tracer's path.
pub fn options() -> TracerOptions {
    loader::tracer_path().map(TracerOptions::of).unwrap_or_default()
}

/// Returns whether this is a fork of a process that the tracer is attached to, and if so lets go of
/// that one's ledger.
fn leaves_attachment() -> bool {
    if !IS_ATTACHED.load(Relaxed) {
        return false;
    }
    let parent = INHERITED_HEADER.swap(ptr::null_mut(), AcqRel);
    if !parent.is_null() {
        // SAFETY: the fork has wiped the other pointer to that page, and this one has been taken.
        unsafe { kernel::unmap(parent, HEADER_BYTES) };
    }
    true
}

impl Process {
    /// Opens the ledger if that has not been tried, and returns whether the process is traced.
    pub fn open(&self) -> bool {
        loop {
            match self.ledger_status.compare_exchange(CLOSED, OPENING, AcqRel, Acquire) {
                Ok(_) => {
                    let is_open = !leaves_attachment() && self.open_ledger().is_some();
                    self.ledger_status.store(if is_open { OPEN } else { UNTRACED }, Release);
                }
                Err(OPENING) => kernel::yield_now(),
                Err(status) => return status == OPEN,
            }
        }
    }

    /// Opens a ledger in a process that is already running.
    pub fn open_attached(&self, is_glibc: bool) -> Option<()> {
        self.open_ledger()?;
        // Every block comes from a patched function.
        self.blocks.set_spacing(GLIBC_SPACING);
        self.wrapped_blocks.set_spacing(if is_glibc { GLIBC_SPACING } else { USUAL_SPACING });
        let header = self.ledger.header()?;
        header.is_glibc_heap.store(is_glibc.into(), Relaxed);
        self.ledger_status.store(OPEN, Release);
        Some(())
    }

    /// Forgets the ledger and all else, as a fork does. Each thread's mapping has `thread_bytes`.
    ///
    /// # Safety
    /// No other thread may be in the tracer.
    pub unsafe fn close(&self, thread_bytes: usize) {
        INHERITED_HEADER.store(ptr::null_mut(), Release);
        // SAFETY: this static fills whole pages of anonymous memory, and is valid when zeroed.
        unsafe { self.threads.wipe_with(self, thread_bytes) };
    }

    /// Returns whether the caller is another process that runs in this one's memory, as a `vfork`
    /// child does. The ledger must be open. This makes a system call.
    pub fn is_borrowed(&self) -> bool {
        self.id.load(Relaxed) != kernel::process_id()
    }

    /// Returns the table for a block of a patched allocator. If that allocator may also be the one
    /// behind `malloc`, it is the table that `free` looks in.
    #[inline(always)]
    pub fn table_for(&self, address: usize) -> &BlockTable {
        if !address.is_multiple_of(USUAL_SPACING) {
            &self.packed_blocks
        } else if self.blocks.has_spacing(USUAL_SPACING) {
            &self.blocks
        } else {
            &self.wrapped_blocks
        }
    }

    fn open_ledger(&self) -> Option<()> {
        let parent = INHERITED_HEADER.swap(ptr::null_mut(), AcqRel);
        let created = self.create_ledger(!parent.is_null());
        // SAFETY: the pointer is null, or the mapping of the parent's header, which a child
        // inherits.
        if let Some(parent_header) = unsafe { parent.as_ref() } {
            if created.is_none() {
                parent_header.untraced_forks.fetch_add(1, Relaxed);
            }
            // SAFETY: the fork has wiped the other pointer to that page, and this one has been
            // taken.
            unsafe { kernel::unmap(parent, HEADER_BYTES) };
        }
        let header = created?;
        self.ledger.set_header(header);
        let (address, bytes) = own_pages::of(self);
        // SAFETY: this static fills whole pages of anonymous memory, and is valid when zeroed.
        if unsafe { kernel::advise(address, bytes, libc::MADV_WIPEONFORK) }.is_err() {
            return self.ledger.fail(TraceFailure::Kernel);
        }
        // SAFETY: this changes no contents. With both flags, the scan knows the pages as the tracer's.
        let _ = unsafe { kernel::advise(address, bytes, libc::MADV_NOHUGEPAGE) };
        INHERITED_HEADER.store(ptr::from_ref(header).cast_mut(), Release);
        self.id.store(kernel::process_id(), Relaxed);
        if self.ledger.has_room() {
            self.apply(options());
        }
        let is_glibc = code_ranges::detect_allocator() == Allocator::Glibc;
        self.blocks.set_spacing(if is_glibc { GLIBC_SPACING } else { USUAL_SPACING });
        self.wrapped_blocks.set_spacing(USUAL_SPACING);
        self.packed_blocks.set_spacing(1);
        header.is_glibc_heap.store(is_glibc.into(), Relaxed);
        Some(())
    }

    /// Creates a ledger, fills in its header, and sends it to the command.
    fn create_ledger(&self, is_fork: bool) -> Option<&'static Header> {
        let (file, size) = ledger_file::create()?;
        let header = self.ledger.map_start(&file, size)?;
        memory_map::with_program_path(|path| header.program.set(path));
        header.is_fork.store(is_fork.into(), Relaxed);
        header.is_attached.store(IS_ATTACHED.load(Relaxed).into(), Relaxed);
        header.moving_offset.store(arch::moving_offset() as u64, Relaxed);
        // SAFETY: `pthread_self` has no preconditions.
        let descriptor = unsafe { libc::pthread_self() };
        header.descriptor_distance.store(arch::thread_pointer() as u64 - descriptor, Relaxed);
        header.opened.store(clock::now(), Relaxed);
        header.magic.store(MAGIC, Release);
        ledger_file::send(&file)?;
        Some(header)
    }

    fn apply(&self, options: TracerOptions) {
        self.tracks_resources.store(options.resources, Relaxed);
        let mut flags = 0;
        if options.events {
            flags |= JUDGE_EVENTS;
        }
        if options.record {
            flags |= RECORDER_EVENTS;
        }
        self.flags.store(flags, Relaxed);
    }
}
