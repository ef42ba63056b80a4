//! Repeats libtest's entry function within one call of `main`.
//!
//! Before Rust 1.88, std sets up the main thread in a way that cannot be done twice.

use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicU8, AtomicUsize};

use super::repeat;
use crate::preload::arch::{self, DETOUR_BYTES};
use crate::preload::code;

/// It takes a slice of tests, and exits if one of them fails.
type Function = unsafe extern "C" fn(usize, usize);

static FUNCTION: AtomicUsize = AtomicUsize::new(0);
static OWN_BYTES: [AtomicU8; DETOUR_BYTES] = [const { AtomicU8::new(0) }; DETOUR_BYTES];

/// Makes the next call of a function a loop over it. Returns `None` if code cannot be written to.
///
/// # Safety
/// It must be a [`Function`] of at least [`DETOUR_BYTES`], which no thread has called yet.
pub unsafe fn replace(function: usize) -> Option<()> {
    for (offset, byte) in OWN_BYTES.iter().enumerate() {
        // SAFETY: the function has so many bytes.
        byte.store(unsafe { *((function + offset) as *const u8) }, Relaxed);
    }
    FUNCTION.store(function, Relaxed);
    // SAFETY: the replacement has the function's type.
    unsafe { code::overwrite(function, &arch::jump_to(repeat_function as *const () as usize)) }
}

unsafe extern "C" fn repeat_function(tests: usize, count: usize) {
    let function = FUNCTION.load(Relaxed);
    // SAFETY: these are the function's own bytes, and only this thread calls it.
    unsafe { code::overwrite(function, &OWN_BYTES.each_ref().map(|byte| byte.load(Relaxed))) };
    let call = || {
        // SAFETY: the function is whole again, and only borrows its tests.
        unsafe { core::mem::transmute::<usize, Function>(function)(tests, count) };
        0
    };
    repeat::until_stopped(call, || {});
}
