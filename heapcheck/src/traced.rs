//! The wrapper that makes any global allocator visible.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::interface::Interface;
use crate::{tally, tracer};

/// The sum of [`MAYBE_TRACER`] and of [`ONE_MEASUREMENT`] for each measurement in progress. While
/// it is zero, an allocation checks nothing else.
static TRACKERS: AtomicUsize = AtomicUsize::new(MAYBE_TRACER);

/// The bit that is set until the process is known to have no tracer.
const MAYBE_TRACER: usize = 1;
const ONE_MEASUREMENT: usize = 2;

/// The least distance at which the tracer can tell two blocks apart.
const SPACING: usize = 8;

/// A guard that makes every [`Traced`] count its blocks.
pub struct Counting(());

impl Counting {
    pub fn start() -> Self {
        TRACKERS.fetch_add(ONE_MEASUREMENT, Relaxed);
        Self(())
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        TRACKERS.fetch_sub(ONE_MEASUREMENT, Relaxed);
    }
}

/// A global allocator that `cargo heapcheck` and [`measure`](crate::measure) can see into.
///
/// The command finds the well-known allocators by itself. Wrapped in this, any allocator's
/// blocks get stacks and types like any others. Each is counted once, also if the inner allocator
/// calls `malloc`. While nothing is measuring, an allocation costs one more load and branch.
///
/// ```
/// use std::alloc::System;
///
/// #[global_allocator]
/// static ALLOCATOR: heapcheck::Traced<System> = heapcheck::Traced::new(System);
///
/// let (_, usage) = heapcheck::measure(|| Box::new(7_u64));
/// assert_eq!(usage.unwrap().bytes, 8);
/// ```
#[derive(Debug, Default)]
pub struct Traced<A = System>(A);

impl<A> Traced<A> {
    /// Wraps an allocator.
    ///
    /// ```
    /// #[global_allocator]
    /// static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);
    /// assert!(heapcheck::measure(|| ()).1.is_ok());
    /// ```
    pub const fn new(allocator: A) -> Self {
        Self(allocator)
    }

    /// Returns the wrapped allocator, for its statistics and settings. Blocks must not pass between
    /// the two.
    ///
    /// ```
    /// struct Pool { name: &'static str }
    /// assert_eq!(heapcheck::Traced::new(Pool { name: "main" }).inner().name, "main");
    /// ```
    pub const fn inner(&self) -> &A {
        &self.0
    }
}

// SAFETY: every block is the inner allocator's. Its layout is changed alike in all four methods,
// since a process has a tracer from its first allocation to its last, or never.
unsafe impl<A: GlobalAlloc> GlobalAlloc for Traced<A> {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if is_untracked() {
            // SAFETY: the caller guarantees that the layout is not empty.
            unsafe { self.0.alloc(layout) }
        } else {
            // SAFETY: the caller guarantees that the size is not 0.
            unsafe { tracked_alloc(layout.size(), layout.align(), false, &self.0) }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if is_untracked() {
            // SAFETY: the caller guarantees that the layout is not empty.
            unsafe { self.0.alloc_zeroed(layout) }
        } else {
            // SAFETY: the caller guarantees that the size is not 0.
            unsafe { tracked_alloc(layout.size(), layout.align(), true, &self.0) }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if is_untracked() {
            // SAFETY: there is no tracer, so the inner allocator made the block with this layout.
            unsafe { self.0.dealloc(block, layout) }
        } else {
            // SAFETY: the caller guarantees that the block is live, and was requested with
            // `layout`.
            unsafe { tracked_dealloc(block, layout.size(), layout.align(), &self.0) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if is_untracked() {
            // SAFETY: there is no tracer, so the inner allocator made the block with this layout.
            // The caller guarantees that the new size is valid.
            unsafe { self.0.realloc(block, layout, size) }
        } else {
            // SAFETY: the caller guarantees that the block is live and was requested with `layout`,
            // and that the new size is not 0.
            unsafe { tracked_realloc(block, layout.size(), layout.align(), size, &self.0) }
        }
    }
}

/// Returns whether there is neither a tracer nor a measurement.
#[inline(always)]
fn is_untracked() -> bool {
    TRACKERS.load(Relaxed) == 0
}

// The next three functions take their arguments in the order of the compiler's own entry points, so
// that the usual path has no registers to move.

/// Allocates a block, and reports it to the measurements and the tracer.
///
/// # Safety
/// `size` must not be 0.
#[cold]
#[inline(never)]
unsafe fn tracked_alloc(
    size: usize,
    align: usize,
    is_zeroed: bool,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let tracer = find_tracer();
    let Some(layout) = padded_layout(tracer, size, align) else { return std::ptr::null_mut() };
    // SAFETY: the layout is no smaller than `size`, and so not empty.
    let block = with_tracer_paused(tracer, || unsafe {
        if is_zeroed { inner.alloc_zeroed(layout) } else { inner.alloc(layout) }
    });
    if block.is_null() {
        return block;
    }
    count(size, true);
    if let Some(tracer) = tracer {
        let written = if is_zeroed { size } else { 0 };
        // SAFETY: the block is new and has `size` bytes, of which only `written` have values.
        unsafe { (tracer.acquired)(block, size, written) };
    }
    block
}

/// Reports a block's release to the measurements and the tracer, and frees it.
///
/// # Safety
/// The block must be live, and have been requested from this wrapper with `size` and `align`.
#[cold]
#[inline(never)]
unsafe fn tracked_dealloc(block: *mut u8, size: usize, align: usize, inner: &impl GlobalAlloc) {
    let tracer = find_tracer();
    let Some(layout) = padded_layout(tracer, size, align) else { return };
    count(size, false);
    if let Some(tracer) = tracer {
        (tracer.releasing)(block);
    }
    // SAFETY: the block is live, and the inner allocator made it with the same padded layout.
    with_tracer_paused(tracer, || unsafe { inner.dealloc(block, layout) });
}

/// Reallocates a block, and reports that to the measurements and the tracer.
///
/// # Safety
/// `old` must be live, and have been requested from this wrapper with `old_size` and `align`.
/// `size` must not be 0.
#[cold]
#[inline(never)]
unsafe fn tracked_realloc(
    old: *mut u8,
    old_size: usize,
    align: usize,
    size: usize,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let tracer = find_tracer();
    let (Some(old_layout), Some(new_layout)) =
        (padded_layout(tracer, old_size, align), padded_layout(tracer, size, align))
    else {
        return std::ptr::null_mut();
    };
    let site = tracer.map_or(0, |tracer| (tracer.moving)(old));
    // SAFETY: the inner allocator made `old` with `old_layout`. The new size is not 0, and forms a
    // valid layout with the same alignment.
    let new =
        with_tracer_paused(tracer, || unsafe { inner.realloc(old, old_layout, new_layout.size()) });
    if new.is_null() {
        if let Some(tracer) = tracer {
            (tracer.restored)(old, old_size, site);
        }
        return new;
    }
    count(old_size, false);
    count(size, true);
    if let Some(tracer) = tracer {
        // SAFETY: the block has `size` bytes, of which those beyond `old_size` have no values.
        unsafe { (tracer.acquired)(new, size, old_size) };
    }
    new
}

/// Returns the tracer. If there is none, later allocations do not look for it again.
fn find_tracer() -> Option<&'static Interface> {
    let tracer = tracer::interface();
    if tracer.is_none() && TRACKERS.load(Relaxed) & MAYBE_TRACER != 0 {
        TRACKERS.fetch_and(!MAYBE_TRACER, Relaxed);
    }
    tracer
}

/// Returns the layout for the inner allocator. Under a tracer it keeps blocks [`SPACING`] apart.
fn padded_layout(tracer: Option<&Interface>, size: usize, align: usize) -> Option<Layout> {
    let least = if tracer.is_some() { SPACING } else { 1 };
    Layout::from_size_align(size.max(least), align.max(least)).ok()
}

/// Runs a call of the inner allocator, whose own calls of `malloc` the tracer must not count again.
fn with_tracer_paused<T>(tracer: Option<&Interface>, work: impl FnOnce() -> T) -> T {
    let was_paused = tracer.is_some_and(|tracer| (tracer.pause)());
    let result = work();
    if let Some(tracer) = tracer {
        (tracer.resume)(was_paused);
    }
    result
}

/// Counts a block for this thread, if any measurement is in progress.
fn count(size: usize, is_acquired: bool) {
    if TRACKERS.load(Relaxed) >= ONE_MEASUREMENT {
        tally::count(size, is_acquired);
    }
}
