//! Keeps the tracer in `LD_PRELOAD` for every program that this one starts.

use core::ffi::{CStr, c_char};
use core::ptr;

use crate::preload::{arch, kernel, modules};
use crate::protocol::TRACER_SUFFIX;

pub type List = *const *const c_char;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

pub fn current() -> List {
    // SAFETY: a plain read of glibc's variable.
    unsafe { environ }
}

/// # Safety
/// `list` must be null, or an array of C strings that ends in null and outlives the result.
pub unsafe fn entries<'a>(list: List) -> &'a [*const c_char] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: passed on to the caller.
    unsafe {
        core::slice::from_raw_parts(
            list,
            (0..).take_while(|&index| !(*list.add(index)).is_null()).count(),
        )
    }
}

/// The position and value of a variable. `name` includes the `=`.
///
/// # Safety
/// As for [`entries`].
unsafe fn find<'a>(list: List, name: &[u8]) -> Option<(usize, &'a [u8])> {
    // SAFETY: passed on to the caller. Of several entries the loader takes the last.
    unsafe {
        let values =
            entries(list).iter().map(|&entry| CStr::from_ptr(entry).to_bytes().strip_prefix(name));
        values.enumerate().rev().find_map(|(index, value)| Some((index, value?)))
    }
}

/// Removes a variable if `unwanted` says so of its value. It does not use `unsetenv`, which some
/// programs replace.
///
/// # Safety
/// No other thread may be using the environment.
pub unsafe fn remove_if(name: &[u8], unwanted: impl FnOnce(&[u8]) -> bool) {
    // SAFETY: `environ` is such a list, and the copy includes its final null.
    unsafe {
        if let Some((index, _)) = find(environ, name).filter(|(_, value)| unwanted(value)) {
            ptr::copy(environ.add(index + 1), environ.add(index), entries(environ).len() - index);
        }
    }
}

/// Hides an `LD_PRELOAD` that the parent's tracer made up, so that an empty environment is empty.
///
/// # Safety
/// As for [`remove_if`].
pub unsafe fn hide_added_preload() {
    // SAFETY: passed on to the caller.
    unsafe { remove_if(PRELOAD, |value| value.strip_suffix(b":") == modules::tracer_path()) }
}

/// The tracer and the libraries that a list preloads, if no tracer is among those. Another tracer
/// counts: it belongs to an inner `cargo heapcheck`, which takes its children over.
///
/// # Safety
/// As for [`entries`].
unsafe fn lacking_tracer<'a>(list: List) -> Option<(&'static [u8], &'a [u8])> {
    // SAFETY: passed on to the caller.
    let preloaded = unsafe { find(list, PRELOAD) }.map_or(&[][..], |(_, value)| value);
    let mut paths = preloaded.split(|byte| b": ".contains(byte));
    if paths.any(|path| path.ends_with(TRACER_SUFFIX.as_bytes())) {
        return None;
    }
    Some((modules::tracer_path()?, preloaded))
}

/// A thread's room for a child's environment. It is reused, because after `vfork` the child
/// builds it in the parent's memory and never returns to free it. All zeroes is empty.
pub struct Environment {
    start: *mut u8,
    capacity: usize,
}

impl Environment {
    /// `list`, or a copy that preloads the tracer and lasts until the next call.
    ///
    /// # Safety
    /// As for [`entries`].
    pub unsafe fn with_tracer(&mut self, list: List) -> Option<List> {
        // SAFETY: the list is the caller's promise, and the room fits the pointers and the text.
        unsafe {
            let (tracer, preloaded) = lacking_tracer(list)?;
            let entries = entries(list);
            let pointers = (entries.len() + 2) * size_of::<usize>();
            let added = self.join(pointers, &[PRELOAD, tracer, b":", preloaded])?;
            let others = entries
                .iter()
                .filter(|&&entry| !CStr::from_ptr(entry).to_bytes().starts_with(PRELOAD));
            let copy = self.start.cast::<*const c_char>();
            for (index, &entry) in others.chain(&[added, ptr::null()]).enumerate() {
                copy.add(index).write(entry);
            }
            Some(copy)
        }
    }

    /// A shell command that first puts the tracer back, if the environment has lost it.
    ///
    /// # Safety
    /// No other thread may be changing the environment.
    pub unsafe fn command_with_tracer(&mut self, command: &CStr) -> Option<*const c_char> {
        // SAFETY: passed on to the caller.
        let (tracer, _) = unsafe { lacking_tracer(current()) }?;
        // The command chooses a path that has no quotes in it.
        self.join(0, &[b"export LD_PRELOAD='", tracer, b"':\"$LD_PRELOAD\"; ", command.to_bytes()])
    }

    /// Writes `parts` as one C string, `offset` bytes into the room.
    fn join(&mut self, offset: usize, parts: &[&[u8]]) -> Option<*const c_char> {
        let needed = offset + parts.iter().map(|part| part.len()).sum::<usize>() + 1;
        if needed > self.capacity {
            let capacity = needed.next_power_of_two().max(arch::PAGE);
            let start = kernel::map_private(capacity)?.as_ptr();
            // SAFETY: the previous result has had its use.
            unsafe { kernel::unmap(self.start, self.capacity) };
            *self = Self { start, capacity };
        }
        // SAFETY: the room has `needed` bytes.
        let text =
            unsafe { core::slice::from_raw_parts_mut(self.start.add(offset), needed - offset) };
        for (cell, &byte) in text.iter_mut().zip(parts.iter().copied().flatten().chain(&[0])) {
            *cell = byte;
        }
        Some(text.as_ptr().cast())
    }
}
