//! Hooks for the C allocation functions.

use core::ffi::{c_int, c_void};
use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use crate::ledger::EventKind;
use crate::preload::arch::{self, Caller, Mover};
use crate::preload::next::{self, next_functions};
use crate::preload::process::PROCESS;
use crate::preload::{code_ranges, thread, tracking};

type Pointer = *mut c_void;

next_functions! {
    MALLOC = c"malloc": fn(usize) -> Pointer;
    FREE = c"free": fn(Pointer);
    CALLOC = c"calloc": fn(usize, usize) -> Pointer;
    REALLOC = c"realloc": fn(Pointer, usize) -> Pointer;
    POSIX_MEMALIGN = c"posix_memalign": fn(*mut Pointer, usize, usize) -> c_int;
    ALIGNED_ALLOC = c"aligned_alloc": fn(usize, usize) -> Pointer;
    MEMALIGN = c"memalign": fn(usize, usize) -> Pointer;
    VALLOC = c"valloc": fn(usize) -> Pointer;
    PVALLOC = c"pvalloc": fn(usize) -> Pointer;
    USABLE_SIZE = c"malloc_usable_size": fn(Pointer) -> usize;
}

/// The number of written bytes that keeps a whole block from being filled.
pub const ALL_WRITTEN: usize = usize::MAX;

/// Whether an allocator has been patched.
pub static HAS_PATCHES: AtomicBool = AtomicBool::new(false);

/// Removes a block that a patched wrapper of `malloc` has made, and that C code frees by itself.
#[inline(always)]
fn release_if_wrapped(block: Pointer) {
    if HAS_PATCHES.load(Relaxed) {
        tracking::releasing(&PROCESS.wrapped_blocks, block);
    }
}

/// Takes note that the program may use more of a block than it has asked for.
pub fn note_use_of_slack() {
    if let Some(header) = PROCESS.ledger.header()
        && header.uses_slack.load(Relaxed) == 0
    {
        header.uses_slack.store(1, Relaxed);
    }
}

entry_point!(malloc(usize) => traced_malloc);

extern "C" fn traced_malloc(size: usize, caller: Caller) -> Pointer {
    // SAFETY: `malloc` takes any size, and returns null or that many bytes without values.
    unsafe { tracking::allocated(MALLOC.get()(size), size, 0, caller) }
}

entry_point!(calloc(usize, usize) => traced_calloc);

extern "C" fn traced_calloc(count: usize, size: usize, caller: Caller) -> Pointer {
    if next::must_refuse_calloc() {
        return core::ptr::null_mut();
    }
    // SAFETY: `calloc` takes any numbers, and returns null if their product overflows. None of the
    // block may be overwritten.
    unsafe {
        tracking::allocated(
            CALLOC.get()(count, size),
            count.wrapping_mul(size),
            ALL_WRITTEN,
            caller,
        )
    }
}

entry_point!(aligned_alloc(usize, usize) => traced_aligned_alloc);

unsafe extern "C" fn traced_aligned_alloc(
    alignment: usize,
    size: usize,
    caller: Caller,
) -> Pointer {
    // SAFETY: the program guarantees the alignment. The result is null or `size` bytes without
    // values.
    unsafe { tracking::allocated(ALIGNED_ALLOC.get()(alignment, size), size, 0, caller) }
}

entry_point!(memalign(usize, usize) => traced_memalign);

unsafe extern "C" fn traced_memalign(alignment: usize, size: usize, caller: Caller) -> Pointer {
    // SAFETY: the program guarantees the alignment. The result is null or `size` bytes without
    // values.
    unsafe { tracking::allocated(MEMALIGN.get()(alignment, size), size, 0, caller) }
}

entry_point!(valloc(usize) => traced_valloc);

extern "C" fn traced_valloc(size: usize, caller: Caller) -> Pointer {
    // SAFETY: `valloc` takes any size, and returns null or at least that many bytes without values.
    unsafe { tracking::allocated(VALLOC.get()(size), size, 0, caller) }
}

entry_point!(pvalloc(usize) => traced_pvalloc);

extern "C" fn traced_pvalloc(size: usize, caller: Caller) -> Pointer {
    // SAFETY: `pvalloc` takes any size, and returns null or at least that many bytes without
    // values.
    unsafe { tracking::allocated(PVALLOC.get()(size), size, 0, caller) }
}

entry_point!(posix_memalign(*mut Pointer, usize, usize) => traced_posix_memalign);

unsafe extern "C" fn traced_posix_memalign(
    result: *mut Pointer,
    alignment: usize,
    size: usize,
    caller: Caller,
) -> c_int {
    // SAFETY: the program guarantees that `result` is writable.
    let error = unsafe { POSIX_MEMALIGN.get()(result, alignment, size) };
    // SAFETY: a call that succeeds has written the result.
    let block = if error == 0 { unsafe { *result } } else { core::ptr::null_mut() };
    // SAFETY: the block is null, or is new and has `size` bytes without values.
    unsafe { tracking::allocated(block, size, 0, caller) };
    error
}

entry_point!(realloc(Pointer, usize) => traced_realloc);

unsafe extern "C" fn traced_realloc(old: Pointer, size: usize, caller: Caller) -> Pointer {
    arch::set_moving(Mover::Realloc, true);
    // A thread's first call needs its id for the event.
    thread::set_up();
    let entry = tracking::remove(
        &PROCESS.blocks,
        old,
        if size == 0 { EventKind::Released } else { EventKind::Moving },
    );
    release_if_wrapped(old);
    // SAFETY: the program guarantees that `old` is null or a live block.
    let new = unsafe { REALLOC.get()(old, size) };
    // Null means "freed" for a size of 0, and otherwise "failed".
    if new.is_null()
        && size != 0
        && let Some(entry) = entry
    {
        tracking::restore(&PROCESS.blocks, old, entry);
    }
    // C code may use more of a block than it asked for (`malloc_usable_size`), and that is copied.
    let written = if old.is_null() { 0 } else { ALL_WRITTEN };
    // SAFETY: the block is null or has `size` bytes, and may be overwritten only if nothing was
    // copied.
    unsafe { tracking::allocated(new, size, written, caller) };
    arch::set_moving(Mover::Realloc, false);
    new
}

entry_point!(reallocarray(Pointer, usize, usize) => traced_reallocarray);

unsafe extern "C" fn traced_reallocarray(
    old: Pointer,
    count: usize,
    size: usize,
    caller: Caller,
) -> Pointer {
    // A product that saturates cannot be allocated, so the call fails as it must on overflow.
    // SAFETY: the program guarantees that `old` is null or a live block.
    unsafe { traced_realloc(old, count.saturating_mul(size), caller) }
}

entry_point!(free(Pointer) => traced_free);

unsafe extern "C" fn traced_free(block: Pointer, caller: Caller) {
    if block.is_null() {
        return;
    }
    if code_ranges::is_in_loader(caller.return_address()) {
        PROCESS.modules.forget_link_map(block as usize, &PROCESS.unloads);
    }
    tracking::releasing(&PROCESS.blocks, block);
    release_if_wrapped(block);
    // SAFETY: the program guarantees that the block is live.
    unsafe { FREE.get()(block) }
}

// Another allocator would serve C23's sized releases without calling `free`. The hook ignores the
// size.
entry_point!(free_sized(Pointer) => traced_free);
entry_point!(free_aligned_sized(Pointer) => traced_free);

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn malloc_usable_size(block: Pointer) -> usize {
    note_use_of_slack();
    // SAFETY: the program guarantees that the block is null or live.
    unsafe { USABLE_SIZE.get()(block) }
}
