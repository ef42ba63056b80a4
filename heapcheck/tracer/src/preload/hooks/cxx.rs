//! C++'s `operator new` and `operator delete`, in all their forms.
//!
//! The next definition may call `malloc`, as libstdc++ does, or not, as jemalloc does. There may
//! also be none in sight, when C++ arrives later through `dlopen`; then `malloc` serves directly.

use core::ffi::{CStr, c_void};

use super::accounts::{self, allocated};
use super::malloc::{FREE, MALLOC, MEMALIGN};
use crate::preload::arch::{self, Caller};
use crate::preload::next::{self, Next};
use crate::preload::thread;

type Block = *mut c_void;

// Every form takes at most three words, and ignores the registers that it does not take.
type New = unsafe extern "C" fn(usize, usize, usize) -> Block;
type Delete = unsafe extern "C" fn(Block, usize, usize);

/// # Safety
/// The arguments must be those of a call of the operator `next`.
#[inline(always)]
unsafe fn new(
    next: &Next<New>,
    name: &CStr,
    aligned: bool,
    arguments: [usize; 3],
    caller: Caller,
) -> Block {
    let [size, second, third] = arguments;
    let block = match next.known() {
        // SAFETY: the program's own call. A `bad_alloc` unwinds through frames with nothing to drop.
        Some(operator) => thread::skipping_one(|| unsafe { operator(size, second, third) }),
        // SAFETY: as above.
        None => unsafe { new_without_runtime(name, aligned, arguments) },
    };
    allocated(block, size, 0, caller)
}

unsafe fn new_without_runtime(
    name: &CStr,
    aligned: bool,
    [size, second, third]: [usize; 3],
) -> Block {
    // SAFETY: the second argument of the aligned forms is the alignment.
    let block = unsafe {
        if aligned { MEMALIGN.get()(second, size.max(1)) } else { MALLOC.get()(size.max(1)) }
    };
    if !block.is_null() {
        return block;
    }
    // Only the C++ runtime can call the new-handler and throw.
    for runtime in [c"libstdc++.so.6", c"libc++.so.1"] {
        // SAFETY: this loads nothing. The symbol is the operator that the program called.
        unsafe {
            let open = || libc::dlopen(runtime.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
            let library = thread::unrecorded(open);
            if !library.is_null()
                && let Some(operator) =
                    core::mem::transmute::<usize, Option<New>>(next::symbol(library, name))
            {
                return operator(size, second, third);
            }
        }
    }
    if name.to_bytes().ends_with(b"nothrow_t") {
        return block;
    }
    // SAFETY: `abort` has no preconditions. It is what an uncaught `bad_alloc` comes to.
    unsafe { libc::abort() }
}

/// # Safety
/// The arguments must be those of a call of the operator `next`.
#[inline(always)]
unsafe fn delete(next: &Next<Delete>, block: Block, second: usize, third: usize) {
    accounts::releasing(block);
    // SAFETY: the program's own call, passed to what served the matching `new`.
    unsafe {
        match next.known() {
            Some(operator) => operator(block, second, third),
            None => FREE.get()(block),
        }
    }
}

macro_rules! operators {
    (new: $($new:ident $aligned:literal),*; delete: $($delete:ident),*) => {
        $(
            #[allow(non_snake_case)]
            mod $new {
                use super::*;

                const NAME: &CStr = next::c_name!($new);
                // SAFETY: see `New`.
                pub static NEXT: Next<New> = unsafe { Next::new(NAME) };

                entry_point!($new, 3, hook);

                unsafe extern "C" fn hook(size: usize, second: usize, third: usize, caller: Caller) -> Block {
                    // SAFETY: the program's own call.
                    unsafe { new(&NEXT, NAME, $aligned, [size, second, third], caller) }
                }
            }
        )*
        $(
            #[allow(non_snake_case)]
            mod $delete {
                use super::*;

                // SAFETY: see `Delete`.
                pub static NEXT: Next<Delete> = unsafe { Next::new(next::c_name!($delete)) };

                #[cfg_attr(preload, unsafe(no_mangle))]
                unsafe extern "C" fn $delete(block: Block, second: usize, third: usize) {
                    // SAFETY: the program's own call.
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
