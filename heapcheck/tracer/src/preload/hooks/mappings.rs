//! The functions that make and remove anonymous mappings.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use crate::ledger::resources::{MAPPINGS, ResourceRecord};
use crate::preload::arch::{Caller, PAGE};
use crate::preload::holdings::{self, Book, Origin};
use crate::preload::next::{self, passing_hooks};

const FAILED: usize = usize::MAX;

fn end(start: usize, length: usize) -> u64 {
    start.saturating_add(length).saturating_add(PAGE - 1) as u64 / PAGE as u64 * PAGE as u64
}

fn overlapping(book: &Book, start: u64, end: u64) -> Option<&'static ResourceRecord> {
    let overlaps = |it: &ResourceRecord| {
        it.handle.load(Relaxed) < end && start < it.handle.load(Relaxed) + it.extent.load(Relaxed)
    };
    book.find(MAPPINGS, start).or_else(|| book.search(MAPPINGS, overlaps))
}

/// What is left of a mapping stays its maker's. Gives the maker of the last one that it has cut.
fn cut(book: &mut Book, start: u64, end: u64, origin: Origin) -> Option<Origin> {
    let mut maker = None;
    while let Some(held) = overlapping(book, start, end).filter(|_| start < end) {
        let (from, until) =
            (held.handle.load(Relaxed), held.handle.load(Relaxed) + held.extent.load(Relaxed));
        let own = Origin {
            node: held.node.load(Relaxed),
            owner: held.owner.load(Relaxed),
            operation: held.operation.load(Relaxed),
        };
        book.release(held, origin);
        for (first, last) in
            [(from, start), (end, until)].into_iter().filter(|(first, last)| first < last)
        {
            book.acquire(MAPPINGS, first, last - first, own);
        }
        maker = Some(own);
        if from <= start && end <= until {
            break;
        }
    }
    maker
}

/// An allocator's mappings are counted as its blocks. Those of one in a `Traced` are passed over
/// as all its calls are.
fn enter<T>(caller: Caller, work: impl FnOnce(&mut Book, Origin) -> T) -> Option<T> {
    (!next::is_in_allocator(caller.return_address())).then(|| holdings::enter(caller, work))?
}

passing_hooks! {
    |arguments, caller, call|
    mmap mmap64 => {
        let (result, flags) = (call(), arguments[3] as c_int);
        let (start, end) = (result as u64, end(result, arguments[1]));
        if result != FAILED && flags & libc::MAP_ANONYMOUS != 0 {
            enter(caller, |book, origin| {
                // A fixed mapping within another puts a part of that to use.
                if flags & libc::MAP_FIXED == 0 || overlapping(book, start, end).is_none() {
                    book.acquire(MAPPINGS, start, end - start, origin);
                }
            });
        }
        result
    }
    munmap => {
        if arguments[0].is_multiple_of(PAGE) {
            enter(caller, |book, origin| cut(book, arguments[0] as u64, end(arguments[0], arguments[1]), origin));
        }
        call()
    }
    mremap => {
        let (old, old_end) = (arguments[0] as u64, end(arguments[0], arguments[1]));
        let maker = enter(caller, |book, origin| cut(book, old, old_end, origin)).flatten();
        let result = call();
        let (start, end) = if result == FAILED { (old, old_end) } else { (result as u64, end(result, arguments[2])) };
        maker.and_then(|maker| enter(caller, |book, _| book.acquire(MAPPINGS, start, end - start, maker)));
        result
    }
}
