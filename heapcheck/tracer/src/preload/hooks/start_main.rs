//! Does what the command has asked for in the environment, just before the program's `main`.

use core::ffi::{c_int, c_void};

use super::repeat::{self, Main};
use super::{repeated_function, teardown};
use crate::preload::environment::{self, StringList};
use crate::preload::loader::LoadedObject;
use crate::preload::next::next_functions;
use crate::protocol::{DETOURS_VARIABLE, REPEAT_VARIABLE, REPEATED_FUNCTION_VARIABLE};

type Opaque = *mut c_void;

next_functions! {
    START_MAIN = c"__libc_start_main": fn(Main, c_int, StringList, Opaque, Opaque, Opaque, Opaque) -> c_int;
}

/// Starts the program, with a loop in place of its `main` if the command has asked for one.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn __libc_start_main(
    mut main: Main,
    count: c_int,
    arguments: StringList,
    init: Opaque,
    fini: Opaque,
    loader_fini: Opaque,
    stack_end: Opaque,
) -> c_int {
    let (own_main, bias) = (main, LoadedObject::at(main as usize).map(|program| program.bias()));
    let place_detours = |rest: &[u8]| {
        let Some((addresses, bias)) = rest.strip_prefix(b"=").zip(bias) else { return false };
        // SAFETY: the command has found these functions in the program's symbols.
        unsafe { teardown::place_detours(addresses, bias) };
        true
    };
    // SAFETY: the program's `main` has not started, so none of its threads uses the environment.
    unsafe { environment::remove_if(DETOURS_VARIABLE.to_bytes(), place_detours) };
    let take_mode = |rest: &[u8]| {
        let Some(mode) = rest.strip_prefix(b"=") else { return false };
        main = repeat::in_place_of(main, mode);
        true
    };
    // SAFETY: the program's `main` has not started, so none of its threads uses the environment.
    unsafe { environment::remove_if(REPEAT_VARIABLE.to_bytes(), take_mode) };
    let replace_function = |rest: &[u8]| {
        let address = rest.strip_prefix(b"=").and_then(teardown::parse_address);
        let Some((address, bias)) = address.zip(bias) else { return false };
        // SAFETY: the command has found the function in the program's symbols.
        if unsafe { repeated_function::replace(address.wrapping_add(bias)) }.is_some() {
            main = own_main;
        }
        true
    };
    // SAFETY: the program's `main` has not started, so none of its threads uses the environment.
    unsafe { environment::remove_if(REPEATED_FUNCTION_VARIABLE.to_bytes(), replace_function) };
    // SAFETY: these are the arguments of the program's start-up code, with a `main` of the same
    // type.
    unsafe { START_MAIN.get()(main, count, arguments, init, fini, loader_fini, stack_end) }
}
