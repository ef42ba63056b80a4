//! Assertions whose failure shows the stack that allocated.

use std::ffi::c_void;

use crate::measure::{self, measure};
use crate::tally::{Addresses, TALLY};

/// Runs `work` and gives its result. It panics if that allocates on this thread, with the stack of
/// the first allocation; and if [nothing is measuring](crate::NotMeasuring).
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);
///
/// let mut buffer = Vec::with_capacity(8);
/// heapcheck::assert_no_allocations(|| buffer.extend([1, 2, 3]));
/// ```
#[track_caller]
pub fn assert_no_allocations<T>(work: impl FnOnce() -> T) -> T {
    assert_allocations_at_most(0, work)
}

/// Runs `work` and gives its result. It panics if that makes more than `limit` allocations on this
/// thread, with the stack of the first one too many; and if [nothing is measuring](crate::NotMeasuring).
///
/// ```
/// #[global_allocator]
/// static ALLOCATOR: heapcheck::Traced = heapcheck::Traced::new(std::alloc::System);
///
/// let squares: Vec<u32> = heapcheck::assert_allocations_at_most(1, || (0..99).map(|n| n * n).collect());
/// assert_eq!(squares[9], 81);
/// ```
#[track_caller]
pub fn assert_allocations_at_most<T>(limit: u64, work: impl FnOnce() -> T) -> T {
    // Finding the source allocates, and must not be what the watch sees.
    let _ = measure::source();
    let watching = Watching::start(limit);
    let (result, usage) = measure(work);
    let stack =
        TALLY.with(|tally| tally.watches.get(watching.0).map_or([0; _], |watch| watch.stack.get()));
    drop(watching);
    match usage {
        Ok(usage) if usage.allocations <= limit => result,
        Ok(usage) => panic!(
            "allocations: {} ({} B), over the limit of {limit}; the first one too many came from:\n{}",
            usage.allocations,
            usage.bytes,
            describe(&stack)
        ),
        Err(cause) => panic!("{cause}"),
    }
}

/// Asks for the stack of one allocation. It has the index of its watch.
struct Watching(usize);

impl Watching {
    fn start(limit: u64) -> Self {
        TALLY.with(|tally| {
            let index = tally.depth.replace(tally.depth.get() + 1);
            if let Some(watch) = tally.watches.get(index) {
                watch
                    .wanted
                    .set(tally.counts.get().allocations.saturating_add(limit).saturating_add(1));
            }
            Self(index)
        })
    }
}

impl Drop for Watching {
    fn drop(&mut self) {
        TALLY.with(|tally| tally.depth.set(self.0));
    }
}

/// The frames between the allocator and the assertion.
fn describe(addresses: &Addresses) -> String {
    let mut frames: Vec<(String, String)> = Vec::new();
    for &address in addresses.iter().take_while(|&&address| address != 0) {
        backtrace::resolve(address as *mut c_void, |symbol| {
            let place = symbol.filename().zip(symbol.lineno());
            let place = place.map(|(file, line)| format!(" at {}:{line}", file.display()));
            frames.push((
                symbol.name().map_or("?".to_owned(), |name| format!("{name:#}")),
                place.unwrap_or_default(),
            ));
        });
    }
    // An inlined frame may have a file and no path in its name.
    let is_in = |(name, place): &(String, String), module: &str| {
        name.contains(&format!("heapcheck::{module}::"))
            || place.contains(&file!().replace("assertions", module))
    };
    let is_outside = |frame: &(String, String)| {
        is_in(frame, "measure") || frame.0.contains("__rust_begin_short_backtrace")
    };
    let end = frames.iter().position(is_outside).unwrap_or(frames.len());
    let is_allocator = |frame: &(String, String)| {
        let names = [
            "heapcheck_tracer::",
            "__rust_alloc",
            "__rust_realloc",
            "__rdl_",
            "alloc::alloc::",
            "raw_vec::",
        ];
        let path = frame.0.trim_start_matches('<').split('<').next().unwrap_or_default();
        is_in(frame, "tally")
            || is_in(frame, "traced")
            || names.iter().any(|name| path.contains(name))
    };
    let start = frames[..end].iter().rposition(is_allocator).map_or(0, |last| last + 1);
    let frames = &frames[start..end];
    let mut text =
        String::from_iter(frames.iter().map(|(name, place)| format!("  {name}{place}\n")));
    if addresses[0] == 0 {
        text +=
            "  (no stack was taken: assertions are nested too deeply, or this platform has none)";
    } else if frames.iter().all(|(_, place)| place.is_empty() || place.contains("/rustc/")) {
        text += "  (to see lines and inlined functions, set `debug = true` in the Cargo profile)";
    }
    text
}
