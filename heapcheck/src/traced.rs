//! The wrapper that makes any global allocator visible.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use crate::tally;
use crate::tracer::{self, Interface};

/// Zero when nobody is looking, which is all that an allocation then has to check.
static ONLOOKERS: AtomicUsize = AtomicUsize::new(MAYBE_TRACER);

/// It is cleared once there is known to be none.
const MAYBE_TRACER: usize = 1;
const ONE_MEASUREMENT: usize = 2;

/// The tracer tells blocks apart that are this far from each other.
const SPACING: usize = 8;

/// Has every [`Traced`] count its blocks for as long as this lives.
pub struct Counting(());

impl Counting {
    pub fn start() -> Self {
        ONLOOKERS.fetch_add(ONE_MEASUREMENT, Relaxed);
        Self(())
    }
}

impl Drop for Counting {
    fn drop(&mut self) {
        ONLOOKERS.fetch_sub(ONE_MEASUREMENT, Relaxed);
    }
}

/// A global allocator that `cargo heapcheck` and [`measure`](crate::measure) can see into.
///
/// The command hooks `malloc`, which jemalloc, mimalloc and others bypass. Wrapped in this, their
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

    /// The wrapped allocator, for its statistics and settings. Blocks must not pass between the two.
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
        // SAFETY: the caller's own request, passed on.
        unsafe {
            if is_unseen() {
                self.0.alloc(layout)
            } else {
                seen_alloc(layout.size(), layout.align(), false, &self.0)
            }
        }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the caller's own request, passed on.
        unsafe {
            if is_unseen() {
                self.0.alloc_zeroed(layout)
            } else {
                seen_alloc(layout.size(), layout.align(), true, &self.0)
            }
        }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's own request, passed on.
        unsafe {
            if is_unseen() {
                self.0.dealloc(block, layout)
            } else {
                seen_dealloc(block, layout.size(), layout.align(), &self.0)
            }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        // SAFETY: the caller's own request, passed on.
        unsafe {
            if is_unseen() {
                self.0.realloc(block, layout, size)
            } else {
                seen_realloc(block, layout.size(), layout.align(), size, &self.0)
            }
        }
    }
}

#[inline(always)]
fn is_unseen() -> bool {
    ONLOOKERS.load(Relaxed) == 0
}

// These take their arguments in the order of the compiler's own entry points, so that the usual
// path has no registers to move.

#[cold]
#[inline(never)]
unsafe fn seen_alloc(
    size: usize,
    align: usize,
    is_zeroed: bool,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let tracer = find_tracer();
    let Some(layout) = spaced(tracer, size, align) else { return std::ptr::null_mut() };
    // SAFETY: the layout is no smaller than the caller's, and so not empty.
    let block = unrecorded(tracer, || unsafe {
        if is_zeroed { inner.alloc_zeroed(layout) } else { inner.alloc(layout) }
    });
    if !block.is_null() {
        count(size, true);
        // SAFETY: the block is new and has that size.
        tracer
            .inspect(|it| unsafe { (it.acquired)(block, size, if is_zeroed { size } else { 0 }) });
    }
    block
}

#[cold]
#[inline(never)]
unsafe fn seen_dealloc(block: *mut u8, size: usize, align: usize, inner: &impl GlobalAlloc) {
    let tracer = find_tracer();
    let Some(layout) = spaced(tracer, size, align) else { return };
    count(size, false);
    // SAFETY: the block is live, and was allocated with that layout.
    unsafe {
        tracer.inspect(|it| (it.releasing)(block));
        unrecorded(tracer, || inner.dealloc(block, layout));
    }
}

#[cold]
#[inline(never)]
unsafe fn seen_realloc(
    old: *mut u8,
    old_size: usize,
    align: usize,
    size: usize,
    inner: &impl GlobalAlloc,
) -> *mut u8 {
    let tracer = find_tracer();
    let Some((from, to)) = spaced(tracer, old_size, align).zip(spaced(tracer, size, align)) else {
        return std::ptr::null_mut();
    };
    // SAFETY: the old block is live, and was allocated with `from`. The new one has `size`.
    unsafe {
        let site = tracer.map_or(0, |it| (it.moving)(old));
        let new = unrecorded(tracer, || inner.realloc(old, from, to.size()));
        if new.is_null() {
            tracer.inspect(|it| (it.restored)(old, old_size, site));
        } else {
            count(old_size, false);
            count(size, true);
            tracer.inspect(|it| (it.acquired)(new, size, old_size));
        }
        new
    }
}

fn find_tracer() -> Option<&'static Interface> {
    let tracer = tracer::interface();
    if tracer.is_none() && ONLOOKERS.load(Relaxed) & MAYBE_TRACER != 0 {
        ONLOOKERS.fetch_and(!MAYBE_TRACER, Relaxed);
    }
    tracer
}

fn spaced(tracer: Option<&Interface>, size: usize, align: usize) -> Option<Layout> {
    let least = if tracer.is_some() { SPACING } else { 1 };
    Layout::from_size_align(size.max(least), align.max(least)).ok()
}

fn unrecorded<T>(tracer: Option<&Interface>, work: impl FnOnce() -> T) -> T {
    let was_recording = tracer.is_some_and(|it| (it.pause)());
    let result = work();
    tracer.inspect(|it| (it.resume)(was_recording));
    result
}

fn count(size: usize, is_acquired: bool) {
    if ONLOOKERS.load(Relaxed) >= ONE_MEASUREMENT {
        tally::count(size, is_acquired);
    }
}
