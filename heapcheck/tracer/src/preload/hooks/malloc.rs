//! The C allocation functions.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use super::accounts::{self, allocated};
use crate::ledger::EventKind;
use crate::preload::arch::{self, Caller};
use crate::preload::next::{self, next_functions};
use crate::preload::process::PROCESS;
use crate::preload::thread;

type Block = *mut c_void;

next_functions! {
    MALLOC = c"malloc": fn(usize) -> Block;
    FREE = c"free": fn(Block);
    CALLOC = c"calloc": fn(usize, usize) -> Block;
    REALLOC = c"realloc": fn(Block, usize) -> Block;
    POSIX_MEMALIGN = c"posix_memalign": fn(*mut Block, usize, usize) -> c_int;
    ALIGNED_ALLOC = c"aligned_alloc": fn(usize, usize) -> Block;
    MEMALIGN = c"memalign": fn(usize, usize) -> Block;
    VALLOC = c"valloc": fn(usize) -> Block;
    PVALLOC = c"pvalloc": fn(usize) -> Block;
    USABLE_SIZE = c"malloc_usable_size": fn(Block) -> usize;
}

/// Hooks a function that returns a new block of `$size` bytes, of which `$written` have values.
macro_rules! allocating {
    ($symbol:ident, $count:tt, $hook:ident($($argument:ident),*), $next:ident, $size:expr, $written:expr) => {
        entry_point!($symbol, $count, $hook);

        unsafe extern "C" fn $hook($($argument: usize,)* caller: Caller) -> Block {
            // SAFETY: the program's own call, passed on.
            allocated(unsafe { $next.get()($($argument),*) }, $size, $written, caller)
        }
    };
}

allocating!(malloc, 1, traced_malloc(size), MALLOC, size, 0);
allocating!(calloc, 2, traced_calloc(count, size), CALLOC, count.wrapping_mul(size), usize::MAX);
allocating!(aligned_alloc, 2, traced_aligned_alloc(alignment, size), ALIGNED_ALLOC, size, 0);
allocating!(memalign, 2, traced_memalign(alignment, size), MEMALIGN, size, 0);
allocating!(valloc, 1, traced_valloc(size), VALLOC, size, 0);
allocating!(pvalloc, 1, traced_pvalloc(size), PVALLOC, size, 0);

entry_point!(posix_memalign, 3, traced_posix_memalign);

unsafe extern "C" fn traced_posix_memalign(
    result: *mut Block,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    // SAFETY: the program's own call, passed on. On success the result has been written.
    unsafe {
        let error = POSIX_MEMALIGN.get()(result, alignment, size);
        allocated(if error == 0 { *result } else { core::ptr::null_mut() }, size, 0, caller);
        error
    }
}

entry_point!(realloc, 2, traced_realloc);

unsafe extern "C" fn traced_realloc(old: Block, size: usize, caller: Caller) -> Block {
    arch::set_moving(true);
    // A thread's first call needs its id for the event.
    thread::enter(|_| ());
    let entry =
        accounts::take(old, if size == 0 { EventKind::Released } else { EventKind::Moving });
    // SAFETY: the program's own call, passed on.
    let new = unsafe { REALLOC.get()(old, size) };
    // Null means "freed" for a size of 0, and otherwise "failed".
    if let Some(entry) = entry.filter(|_| new.is_null() && size != 0) {
        accounts::put_back(old, entry);
    }
    // C code may use more of a block than it asked for (`malloc_usable_size`), and that is copied.
    allocated(new, size, if old.is_null() { 0 } else { usize::MAX }, caller);
    arch::set_moving(false);
    new
}

entry_point!(reallocarray, 3, traced_reallocarray);

unsafe extern "C" fn traced_reallocarray(
    old: Block,
    count: usize,
    size: usize,
    caller: Caller,
) -> Block {
    // SAFETY: the program's own call. A product that saturates fails as an overflow must.
    unsafe { traced_realloc(old, count.saturating_mul(size), caller) }
}

entry_point!(free, 1, traced_free);

unsafe extern "C" fn traced_free(block: Block, caller: Caller) {
    if block.is_null() {
        return;
    }
    if next::is_in_loader(caller.return_address()) {
        PROCESS.modules.loader_frees(block);
    }
    accounts::releasing(block);
    // SAFETY: the program's own call, passed on.
    unsafe { FREE.get()(block) }
}

// C23's sized releases, which another allocator would serve without calling `free`.
entry_point!(free_sized, 1, traced_free);
entry_point!(free_aligned_sized, 1, traced_free);

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn malloc_usable_size(block: Block) -> usize {
    if let Some(header) = PROCESS.header().filter(|header| header.uses_slack.load(Relaxed) == 0) {
        header.uses_slack.store(1, Relaxed);
    }
    // SAFETY: the program's own call, passed on.
    unsafe { USABLE_SIZE.get()(block) }
}
