//! Adds a snapshot to the recording that is being made.

use crate::tracer;

/// Notes every block that is live now, under a name, if the command is recording this process
/// (`--record`). Otherwise it does nothing.
///
/// `cargo heapcheck diff FILE:before FILE:after` then compares two of them. A name that the process
/// has used before gets a number.
///
/// ```
/// heapcheck::snapshot("before");
/// let index = vec![0u8; 4096];
/// heapcheck::snapshot("after");
/// # drop(index);
/// ```
pub fn snapshot(name: &str) {
    if let Some(tracer) = tracer::interface() {
        // SAFETY: the pointer and the length are those of `name`.
        unsafe { (tracer.snapshot)(name.as_ptr(), name.len()) };
    }
}
