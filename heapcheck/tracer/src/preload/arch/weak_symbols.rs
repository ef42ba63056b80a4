//! Asks whether the process has symbols that not every one has.

/// Returns whether the program is linked to a C++ runtime.
pub fn has_cxx_runtime() -> bool {
    weak_address!("__gxx_personality_v0") != 0
}

/// Returns the address of `_dl_find_object`, or 0 before glibc 2.35.
pub fn find_object_function() -> usize {
    weak_address!("_dl_find_object")
}
