//! Defines the tracer's two thread-local words, which each processor reaches in its own way.

// Two initial-exec words: reading them calls nothing, and works until the thread's last
// instruction. The first points to the thread's state, and the second has a byte for each
// `Mover`, which is 1 while the thread reallocates a block in that way.
core::arch::global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl heapcheck_thread_word",
    ".hidden heapcheck_thread_word",
    "heapcheck_thread_word: .zero 16",
    ".popsection",
);

/// The code that reallocates a block. Another allocator may call `realloc`, so each has its own flag.
#[derive(Clone, Copy)]
pub enum Mover {
    Realloc = 0,
    /// A `Traced`, or a patched allocator.
    Wrapped = 1,
}
