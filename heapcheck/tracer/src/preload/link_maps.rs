//! Finds the module at an address in the loader's list, where glibc has no `_dl_find_object`.

use core::ffi::{c_char, c_int, c_void};
use core::sync::atomic::AtomicU32;
use core::sync::atomic::Ordering::Relaxed;

use super::kernel;

/// The public start of the loader's `link_map`.
#[repr(C)]
pub struct LinkMap {
    pub bias: usize,
    pub name: *const c_char,
    /// The dynamic section: pairs of a tag and a value, up to one whose tag is 0.
    pub dynamic: *const [usize; 2],
    next: *const LinkMap,
}

/// The start of the loader's `r_debug`.
#[repr(C)]
struct DebuggerInterface {
    version: i32,
    first: *const LinkMap,
}

unsafe extern "C" {
    static _r_debug: DebuggerInterface;
}

/// The id of the first process that has searched the list. Its forks inherit it.
static FIRST_PROCESS: AtomicU32 = AtomicU32::new(0);

/// Returns the only module that can hold `address`: the nearest that is loaded below it.
pub fn nearest_below(address: usize) -> Option<&'static LinkMap> {
    let process = kernel::process_id();
    let first = FIRST_PROCESS.compare_exchange(0, process, Relaxed, Relaxed);
    // In a fork, the list's lock may be held by a thread that is gone.
    if first.is_err_and(|first| first != process) {
        return search(address);
    }
    let mut query: Query = (address, None);
    // SAFETY: the function expects this type of data, which outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(search_under_lock), (&raw mut query).cast()) };
    query.1
}

/// An address, and what has been found for it.
type Query = (usize, Option<&'static LinkMap>);

unsafe extern "C" fn search_under_lock(
    _: *mut libc::dl_phdr_info,
    _: usize,
    query: *mut c_void,
) -> c_int {
    const STOP: c_int = 1;
    // SAFETY: the data is the query of `nearest_below`, which does not use it meanwhile.
    let (address, found) = unsafe { &mut *query.cast::<Query>() };
    *found = search(*address);
    STOP
}

fn search(address: usize) -> Option<&'static LinkMap> {
    // SAFETY: the loader's list consists of `link_map`s, and ends with null.
    let maps = unsafe { core::iter::successors(_r_debug.first.as_ref(), |map| map.next.as_ref()) };
    maps.filter(|map| map.bias <= address).max_by_key(|map| map.bias)
}
