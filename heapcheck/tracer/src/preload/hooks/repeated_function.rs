//! Repeats libtest's entry function within one call of `main`.
//!
//! Before Rust 1.88, std sets up the main thread in a way that cannot be done twice.

use super::repeat;
use crate::preload::code::Detour;

/// It takes a slice of tests, and exits if one of them fails.
type Function = unsafe extern "C" fn(usize, usize);

static DETOUR: Detour = Detour::new();

/// Makes the next call of a function a loop over it. Returns `None` if code cannot be written to.
///
/// # Safety
/// It must be a [`Function`] with room for a jump, which no thread has called yet.
pub unsafe fn replace(function: usize) -> Option<()> {
    // SAFETY: the replacement has the function's type.
    unsafe { DETOUR.place(function, repeat_function as *const () as usize) }
}

unsafe extern "C" fn repeat_function(tests: usize, count: usize) {
    // SAFETY: the detour has led here, and only this thread calls the function.
    let function = unsafe { DETOUR.remove() };
    let call = || {
        // SAFETY: the function is whole again, and only borrows its tests.
        unsafe { core::mem::transmute::<usize, Function>(function)(tests, count) };
        0
    };
    repeat::until_stopped(call, || {});
}
