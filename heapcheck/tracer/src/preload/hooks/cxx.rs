//! Hooks for C++'s `operator new` and `operator delete`, in all their forms.
//!
//! The next definition may call `malloc`, as libstdc++ does, or not, as jemalloc and a library's
//! own pool do. It may call another form, whose hook must not count the block again. There may also
//! be none yet, when C++ arrives later through `dlopen`; then `malloc` serves directly.

use core::ffi::{CStr, c_void};

use super::malloc::{FREE, MALLOC, MEMALIGN};
use crate::ledger::EventKind;
use crate::preload::arch::{self, Caller};
use crate::preload::next::{self, Next};
use crate::preload::process::PROCESS;
use crate::preload::{code_ranges, thread, tracking};

type Pointer = *mut c_void;

// Every form takes at most three words, and ignores the registers that it does not take.
type New = unsafe extern "C" fn(usize, usize, usize) -> Pointer;
type Delete = unsafe extern "C" fn(Pointer, usize, usize);

/// Serves a call of any form of `operator new`, and tracks its block.
///
/// # Safety
/// The arguments must be those of a call of the operator `next`, whose symbol is `name`.
#[inline(always)]
unsafe fn new(
    next: &Next<New>,
    name: &CStr,
    is_aligned: bool,
    arguments: [usize; 3],
    caller: Caller,
) -> Pointer {
    let Some(operator) = next.known() else {
        // SAFETY: the caller guarantees that the arguments are for the operator `name`.
        return unsafe { new_without_runtime(name, is_aligned, arguments, caller) };
    };
    let [size, second, third] = arguments;
    let is_outermost = thread::skip_next_allocation();
    // SAFETY: the caller guarantees the arguments. A `bad_alloc` unwinds only through frames that
    // have nothing to drop.
    let block = unsafe { operator(size, second, third) };
    if !is_outermost {
        thread::detect_jump(caller);
        return block;
    }
    let (address, skipped) = (block as usize, thread::stop_skipping());
    if block.is_null() {
        return block;
    }
    if skipped == Some(address) || code_ranges::is_in_allocator(operator as usize) {
        // SAFETY: the block is new, and has `size` bytes without values.
        return unsafe { tracking::allocated(block, size, 0, caller) };
    }
    // A second call of `malloc`, such as the one after a new-handler, has tracked its own block.
    let is_tracked =
        skipped.is_some() && (PROCESS.blocks.has(address) || PROCESS.wrapped_blocks.has(address));
    if !is_tracked {
        // SAFETY: the block is not null, is new, and has `size` bytes without values.
        unsafe { tracking::allocated_in_pool(block, size, caller) };
    }
    block
}

/// Serves `operator new` with `malloc`, in a program that started without a C++ runtime.
///
/// # Safety
/// The arguments must be those of a call of the operator `name`.
unsafe fn new_without_runtime(
    name: &CStr,
    is_aligned: bool,
    [size, second, third]: [usize; 3],
    caller: Caller,
) -> Pointer {
    // SAFETY: any size is allowed, and the second argument of an aligned form is a valid alignment.
    let block = unsafe {
        if is_aligned { MEMALIGN.get()(second, size.max(1)) } else { MALLOC.get()(size.max(1)) }
    };
    if !block.is_null() {
        // SAFETY: the block is new, and has at least `size` bytes without values.
        return unsafe { tracking::allocated(block, size, 0, caller) };
    }
    // Only the C++ runtime can call the new-handler and throw. If it gets a block after all, the
    // hook of `malloc` tracks that.
    for runtime in [c"libstdc++.so.6", c"libc++.so.1"] {
        // SAFETY: the name is a C string, and with `RTLD_NOLOAD` no code is loaded or run.
        let open =
            || unsafe { libc::dlopen(runtime.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
        let library = thread::untracked(open);
        if library.is_null() {
            continue;
        }
        // SAFETY: the handle is open, and the symbol is missing or a form of `operator new`.
        let operator =
            unsafe { core::mem::transmute::<usize, Option<New>>(next::symbol_in(library, name)) };
        if let Some(operator) = operator {
            // SAFETY: the caller guarantees that the arguments are for this operator.
            return unsafe { operator(size, second, third) };
        }
    }
    if name.to_bytes().ends_with(b"nothrow_t") {
        return block;
    }
    // SAFETY: `abort` has no preconditions. It is what an uncaught `bad_alloc` comes to.
    unsafe { libc::abort() }
}

/// Serves a call of any form of `operator delete`, and removes its block.
///
/// # Safety
/// The arguments must be those of a call of the operator `next`.
#[inline(always)]
unsafe fn delete(next: &Next<Delete>, block: Pointer, second: usize, third: usize) {
    let release = || match next.known() {
        // SAFETY: the caller guarantees the arguments, and the same runtime served the `new`.
        Some(operator) => unsafe { operator(block, second, third) },
        // SAFETY: without a runtime, the block came from `malloc` or `memalign`.
        None => unsafe { FREE.get()(block) },
    };
    // A pool's block can have the same slot as the block from `malloc` that it lies in. That one
    // must stay, also when this form of `delete` calls another.
    if PROCESS.wrapped_blocks.find(block as usize).is_some() {
        if thread::is_deleting(block as usize) {
            return release();
        }
        if tracking::remove(&PROCESS.wrapped_blocks, block, EventKind::Released).is_some() {
            return thread::while_deleting(block as usize, release);
        }
    }
    tracking::releasing(&PROCESS.blocks, block);
    release();
}

/// Exports a hook for each mangled name, and declares `look_up_all`. Each form of `new` says
/// whether it takes an alignment.
macro_rules! operators {
    (new: $($new:ident $is_aligned:literal),*; delete: $($delete:ident),*) => {
        $(
            #[allow(non_snake_case)]
            mod $new {
                use super::*;

                const NAME: &CStr = next::c_name!($new);
                // SAFETY: every form of `new` can be called as a `New`.
                pub static NEXT: Next<New> = unsafe { Next::new(NAME) };

                entry_point!($new(usize, usize, usize) => hook);

                unsafe extern "C" fn hook(size: usize, second: usize, third: usize, caller: Caller) -> Pointer {
                    // SAFETY: these are the program's arguments for this operator.
                    unsafe { new(&NEXT, NAME, $is_aligned, [size, second, third], caller) }
                }
            }
        )*
        $(
            #[allow(non_snake_case)]
            mod $delete {
                use super::*;

                // SAFETY: every form of `delete` can be called as a `Delete`.
                pub static NEXT: Next<Delete> = unsafe { Next::new(next::c_name!($delete)) };

                #[cfg_attr(preload, unsafe(no_mangle))]
                unsafe extern "C" fn $delete(block: Pointer, second: usize, third: usize) {
                    // SAFETY: these are the program's arguments for this operator.
                    unsafe { delete(&NEXT, block, second, third) }
                }
            }
        )*

        pub fn look_up_all() {
            if arch::has_cxx_runtime() && _Znwm::NEXT.look_up() {
                $($new::NEXT.look_up();)*
                $($delete::NEXT.look_up();)*
            }
        }
    };
}

operators! {
    new:
        _Znwm false, _Znam false, _ZnwmRKSt9nothrow_t false, _ZnamRKSt9nothrow_t false,
        _ZnwmSt11align_val_t true, _ZnamSt11align_val_t true,
        _ZnwmSt11align_val_tRKSt9nothrow_t true, _ZnamSt11align_val_tRKSt9nothrow_t true;
    delete:
        _ZdlPv, _ZdaPv, _ZdlPvm, _ZdaPvm, _ZdlPvRKSt9nothrow_t, _ZdaPvRKSt9nothrow_t,
        _ZdlPvSt11align_val_t, _ZdaPvSt11align_val_t, _ZdlPvmSt11align_val_t, _ZdaPvmSt11align_val_t,
        _ZdlPvSt11align_val_tRKSt9nothrow_t, _ZdaPvSt11align_val_tRKSt9nothrow_t
}
