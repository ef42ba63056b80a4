//! Counts what a closure allocates.

use std::fmt;
use std::sync::OnceLock;

use crate::tally::{self, Counts, TALLY};
use crate::traced::Counting;
use crate::tracer;

/// What a closure did to the heap, on its own thread. Sizes are requested bytes.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);
///
/// let (_kept, usage) = heapcheck::measure(|| {
///     drop(std::hint::black_box(vec![0_u8; 1000]));
///     vec![0_u8; 10]
/// });
/// let heapcheck::Usage { allocations, bytes, peak, kept, .. } = usage.unwrap();
/// assert_eq!((allocations, bytes, peak, kept), (2, 1010, 1000, 10));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The number of blocks requested, each reallocation included.
    pub allocations: u64,
    /// The sum of their sizes.
    pub bytes: u64,
    /// The most that was live at once, above the start.
    pub peak: u64,
    /// What is live at the end, above the start. The closure's result is part of it. It is negative
    /// if the closure freed more than it kept.
    pub kept: i64,
}

/// The error when nothing can see this program's allocations.
///
/// ```
/// if let (_, Err(cause)) = heapcheck::measure(|| ()) {
///     assert!(cause.to_string().contains("#[global_allocator]"));
/// }
/// ```
#[derive(Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct NotMeasuring;

impl fmt::Display for NotMeasuring {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(
            "nothing is measuring allocations; add these lines to the test crate, around its own allocator if it has one:\n\
             #[global_allocator]\n\
             static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);",
        )
    }
}

/// Writes the same text as `Display`, because most users meet this error through `unwrap`.
impl fmt::Debug for NotMeasuring {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl std::error::Error for NotMeasuring {}

/// Runs `work` once, and returns its result and what it allocated.
///
/// Only the calling thread is counted, so tests that run side by side do not disturb each other.
/// Measurements can be nested. The global allocator must be a [`Traced`](crate::Traced), or the
/// test must run under `cargo heapcheck`; in that case C code's `malloc` is counted too.
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);
///
/// let (text, usage) = heapcheck::measure(|| "ab".repeat(50));
/// assert_eq!(usage?.allocations, 1);
/// assert_eq!(text.len(), 100);
/// # Ok::<(), heapcheck::NotMeasuring>(())
/// ```
pub fn measure<T>(work: impl FnOnce() -> T) -> (T, Result<Usage, NotMeasuring>) {
    let source = source();
    let scope = source.map(Scope::open);
    let result = work();
    (result, scope.map(|scope| scope.usage()))
}

/// Where the counts come from.
#[derive(Clone, Copy)]
pub enum Source {
    /// The global allocator is a `Traced`.
    Traced,
    /// The preloaded tracer reports each call of `malloc`.
    Tracer,
}

/// Returns the source that sees this program's allocations. It tries each one, because a `Traced`
/// need not be the global allocator, and the global allocator need not call `malloc`.
pub fn source() -> Result<Source, NotMeasuring> {
    static SOURCE: OnceLock<Option<Source>> = OnceLock::new();
    let works = |&source: &Source| {
        let scope = Scope::open(source);
        drop(std::hint::black_box(Box::new(0_u8)));
        scope.usage().allocations > 0
    };
    SOURCE
        .get_or_init(|| [Source::Traced, Source::Tracer].into_iter().find(works))
        .ok_or(NotMeasuring)
}

/// A measurement in progress.
struct Scope {
    start: Counts,
    _counting: Option<Counting>,
}

impl Scope {
    fn open(source: Source) -> Self {
        if let (Source::Tracer, Some(tracer)) = (source, tracer::interface()) {
            (tracer.observe)(tally::count);
        }
        let start = TALLY.with(|tally| {
            tally.counts.replace(Counts { peak: tally.counts.get().live, ..tally.counts.get() })
        });
        let counting = match source {
            Source::Traced => Some(Counting::start()),
            Source::Tracer => None,
        };
        Self { start, _counting: counting }
    }

    fn usage(&self) -> Usage {
        let (start, now) = (self.start, TALLY.with(|tally| tally.counts.get()));
        Usage {
            allocations: now.allocations - start.allocations,
            bytes: now.bytes.wrapping_sub(start.bytes),
            peak: now.peak.wrapping_sub(start.live) as u64,
            kept: now.live.wrapping_sub(start.live),
        }
    }
}

impl Drop for Scope {
    /// Restores the peak of the enclosing measurement.
    fn drop(&mut self) {
        TALLY.with(|tally| {
            let now = tally.counts.get();
            tally.counts.set(Counts { peak: now.peak.max(self.start.peak), ..now });
        });
    }
}
