//! Keeps the tracer in `LD_PRELOAD` for every program that this one starts.

use core::ffi::{CStr, c_char};
use core::ptr;

use super::{arch, kernel, loader};
use crate::protocol::TRACER_SUFFIX;

/// An array of C strings that ends in null, such as `argv` or `environ`.
pub type StringList = *const *const c_char;

const PRELOAD: &[u8] = b"LD_PRELOAD=";

unsafe extern "C" {
    static mut environ: *mut *const c_char;
}

/// Returns this process's environment.
pub fn current() -> StringList {
    // SAFETY: this copies glibc's pointer, as the C functions that the hooks replace do.
    unsafe { environ }
}

/// Returns the strings of a list, without its final null.
///
/// # Safety
/// `list` must be null, or an array of C strings that ends in null and outlives the result.
pub unsafe fn entries<'a>(list: StringList) -> &'a [*const c_char] {
    if list.is_null() {
        return &[];
    }
    // SAFETY: the list ends in null, and the count stops there.
    let length = (0..).take_while(|&index| !unsafe { *list.add(index) }.is_null()).count();
    // SAFETY: that many entries have just been read, and the caller guarantees that they last.
    unsafe { core::slice::from_raw_parts(list, length) }
}

/// Returns the position of the last entry that starts with `prefix`, and the rest of that entry. Of
/// several entries for one variable, the loader takes the last.
///
/// # Safety
/// As for [`entries`].
unsafe fn find<'a>(list: StringList, prefix: &[u8]) -> Option<(usize, &'a [u8])> {
    // SAFETY: the caller guarantees the list.
    for (index, &entry) in unsafe { entries(list) }.iter().enumerate().rev() {
        // SAFETY: each entry of the list is a C string.
        if let Some(rest) = unsafe { CStr::from_ptr(entry) }.to_bytes().strip_prefix(prefix) {
            return Some((index, rest));
        }
    }
    None
}

/// Removes the last entry that starts with `prefix`, if `is_unwanted` holds for the rest of it. It
/// does not use `unsetenv`, which some programs replace.
///
/// # Safety
/// No other thread may be using the environment.
pub unsafe fn remove_if(prefix: &[u8], is_unwanted: impl FnOnce(&[u8]) -> bool) {
    // SAFETY: `environ` is a list of C strings, which no other thread is changing.
    let Some((index, rest)) = (unsafe { find(current(), prefix) }) else { return };
    if is_unwanted(rest) {
        // SAFETY: the copy covers the entries after `index` and the final null, and no other thread
        // is reading them.
        unsafe {
            ptr::copy(environ.add(index + 1), environ.add(index), entries(environ).len() - index)
        };
    }
}

/// Hides an `LD_PRELOAD` that the parent's tracer made up, so that an empty environment is empty.
///
/// # Safety
/// As for [`remove_if`].
pub unsafe fn hide_added_preload() {
    // SAFETY: the caller guarantees that no other thread is using the environment.
    unsafe { remove_if(PRELOAD, |value| value.strip_suffix(b":") == loader::tracer_path()) }
}

/// Returns this tracer's path and the list's `LD_PRELOAD`, if that names no tracer. Another tracer
/// counts too: it belongs to an inner `cargo heapcheck`, which takes its children over.
///
/// # Safety
/// As for [`entries`].
unsafe fn preload_without_tracer<'a>(list: StringList) -> Option<(&'static [u8], &'a [u8])> {
    // SAFETY: the caller guarantees the list.
    let preloaded = unsafe { find(list, PRELOAD) }.map_or(&[][..], |(_, value)| value);
    let mut paths = preloaded.split(|byte| b": ".contains(byte));
    if paths.any(|path| path.ends_with(TRACER_SUFFIX.as_bytes())) {
        return None;
    }
    Some((loader::tracer_path()?, preloaded))
}

/// A thread's buffer for a child's environment. It is reused, because after `vfork` the child
/// builds it in the parent's memory and never returns to free it. All zeroes is empty.
pub struct EnvironmentBuffer {
    start: *mut u8,
    capacity: usize,
}

impl EnvironmentBuffer {
    /// Returns a copy of `list` that preloads the tracer, or `None` if `list` should be used as it
    /// is. The copy lasts until the buffer's next use.
    ///
    /// # Safety
    /// As for [`entries`].
    pub unsafe fn with_tracer(&mut self, list: StringList) -> Option<StringList> {
        // SAFETY: the caller guarantees the list.
        let ((tracer, preloaded), entries) =
            unsafe { (preload_without_tracer(list)?, entries(list)) };
        let array_bytes = (entries.len() + 2) * size_of::<usize>();
        let added = self.join(array_bytes, &[PRELOAD, tracer, b":", preloaded])?;
        let others = entries.iter().filter(|&&entry| {
            // SAFETY: each entry of the list is a C string.
            !unsafe { CStr::from_ptr(entry) }.to_bytes().starts_with(PRELOAD)
        });
        let copy = self.start.cast::<*const c_char>();
        for (index, &entry) in others.chain(&[added, ptr::null()]).enumerate() {
            // SAFETY: `join` has left `array_bytes` free, for all entries and two more.
            unsafe { copy.add(index).write(entry) };
        }
        Some(copy)
    }

    /// Returns a shell command that puts the tracer back and then runs `command`, if the
    /// environment has lost the tracer.
    ///
    /// # Safety
    /// No other thread may be changing the environment.
    pub unsafe fn command_with_tracer(&mut self, command: &CStr) -> Option<*const c_char> {
        // SAFETY: `environ` is a list of C strings, which no other thread is changing.
        let (tracer, _) = unsafe { preload_without_tracer(current()) }?;
        // `cargo heapcheck` chooses a path that has no quotes in it.
        self.join(0, &[b"export LD_PRELOAD='", tracer, b"':\"$LD_PRELOAD\"; ", command.to_bytes()])
    }

    /// Writes `parts` as one C string, `offset` bytes into the buffer.
    fn join(&mut self, offset: usize, parts: &[&[u8]]) -> Option<*const c_char> {
        let needed = offset + parts.iter().map(|part| part.len()).sum::<usize>() + 1;
        if needed > self.capacity {
            let capacity = needed.next_power_of_two().max(arch::SMALLEST_PAGE);
            let start = kernel::map_private(capacity)?.as_ptr();
            // SAFETY: the old mapping is this buffer's own, and its contents last only until this
            // use.
            unsafe { kernel::unmap(self.start, self.capacity) };
            *self = Self { start, capacity };
        }
        // SAFETY: the buffer has at least `needed` bytes.
        let text =
            unsafe { core::slice::from_raw_parts_mut(self.start.add(offset), needed - offset) };
        for (cell, &byte) in text.iter_mut().zip(parts.iter().copied().flatten().chain(&[0])) {
            *cell = byte;
        }
        Some(text.as_ptr().cast())
    }
}
