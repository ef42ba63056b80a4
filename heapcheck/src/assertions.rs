//! Assertions whose failure shows the stack that allocated.

use std::ffi::c_void;

use crate::measure::{self, measure};
use crate::tally::{Addresses, MOST_FRAMES, TALLY};

/// Runs `work` and returns its result. It panics if that allocates on this thread, with the stack
/// of the first allocation; and if [nothing is measuring](crate::NotMeasuring).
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

/// Runs `work` and returns its result. It panics if that makes more than `limit` allocations on
/// this thread, with the stack of the first one too many; and if
/// [nothing is measuring](crate::NotMeasuring).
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
    let watch = ActiveWatch::start(limit);
    let (result, usage) = measure(work);
    let stack = watch.stack();
    drop(watch);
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

/// A guard that asks for the stack of the first allocation over a limit.
struct ActiveWatch {
    /// The index among the thread's watches. It is beyond them if assertions nest too deeply.
    index: usize,
}

impl ActiveWatch {
    fn start(limit: u64) -> Self {
        TALLY.with(|tally| {
            let index = tally.depth.replace(tally.depth.get() + 1);
            if let Some(watch) = tally.watches.get(index) {
                watch
                    .wanted
                    .set(tally.counts.get().allocations.saturating_add(limit).saturating_add(1));
            }
            Self { index }
        })
    }

    /// Returns the captured stack.
    fn stack(&self) -> Addresses {
        TALLY.with(|tally| {
            tally.watches.get(self.index).map_or([0; MOST_FRAMES], |watch| watch.stack.get())
        })
    }
}

impl Drop for ActiveWatch {
    fn drop(&mut self) {
        TALLY.with(|tally| tally.depth.set(self.index));
    }
}

/// A frame of a captured stack.
struct Frame {
    function: String,
    /// The text ` at FILE:LINE`, or an empty string if the line is unknown.
    location: String,
}

impl Frame {
    /// Returns whether the frame is in a module of this crate. An inlined frame may have a file
    /// and no path in its name.
    fn is_in(&self, module: &str) -> bool {
        self.function.contains(&format!("heapcheck::{module}::"))
            || self.location.contains(&file!().replace("assertions", module))
    }

    /// Returns whether the frame is one that runs the measured closure or the test.
    fn is_boundary(&self) -> bool {
        self.is_in("measure") || self.function.contains("__rust_begin_short_backtrace")
    }

    /// Returns whether the frame belongs to the allocator, or to the code that counts its calls.
    fn is_allocator(&self) -> bool {
        let names = [
            "heapcheck_tracer::",
            "__rust_alloc",
            "__rust_realloc",
            "__rdl_",
            "alloc::alloc::",
            "raw_vec::",
        ];
        let path = self.function.trim_start_matches('<').split('<').next().unwrap_or_default();
        self.is_in("tally") || self.is_in("traced") || names.iter().any(|name| path.contains(name))
    }

    /// Returns whether the frame has a line outside the standard library.
    fn has_user_line(&self) -> bool {
        // rustup's std was built in the first folder, and a distribution's in the second.
        let is_in_std = ["/rustc/", "/rustc-1."].iter().any(|part| self.location.contains(part));
        !self.location.is_empty() && !is_in_std
    }
}

/// Resolves addresses to frames, innermost first and with inlined calls.
fn symbolize(addresses: &Addresses) -> Vec<Frame> {
    let mut frames = Vec::new();
    for &address in addresses.iter().take_while(|&&address| address != 0) {
        backtrace::resolve(address as *mut c_void, |symbol| {
            let function = symbol.name().map_or("?".to_owned(), |name| format!("{name:#}"));
            let location = match (symbol.filename(), symbol.lineno()) {
                (Some(file), Some(line)) => format!(" at {}:{line}", file.display()),
                _ => String::new(),
            };
            frames.push(Frame { function, location });
        });
    }
    frames
}

/// Lists the frames between the allocator and the assertion, one per line.
fn describe(addresses: &Addresses) -> String {
    let frames = symbolize(addresses);
    let end = frames.iter().position(Frame::is_boundary).unwrap_or(frames.len());
    let start = frames[..end].iter().rposition(Frame::is_allocator).map_or(0, |last| last + 1);
    let frames = &frames[start..end];
    let mut text = String::new();
    for Frame { function, location } in frames {
        text += &format!("  {function}{location}\n");
    }
    if addresses[0] == 0 {
        text +=
            "  (no stack was taken: assertions are nested too deeply, or this platform has none)";
    } else if !frames.iter().any(Frame::has_user_line) {
        text += "  (to see lines and inlined functions, set `debug = true` in the Cargo profile)";
    }
    text
}
