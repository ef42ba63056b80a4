//! The ways in which a thread can be in the middle of `realloc`, each with a flag that the command reads.

/// The code that reallocates a block. Another allocator may call `realloc`, so each has its own flag.
#[derive(Clone, Copy)]
pub enum Mover {
    Realloc = 0,
    /// A `Traced`, or a patched allocator.
    Wrapped = 1,
}
