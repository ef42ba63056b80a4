//! The tracer's code for x86-64.

#[macro_use]
mod detour;
#[macro_use]
mod entry_points;
mod escape;
#[macro_use]
mod forwarding;
#[macro_use]
mod machine;
mod patch;
mod registers;
mod thread_local;

pub use detour::{Head, SPIN, detour_to};
pub use entry_points::{SAVED_AT_TOP_OF_FRAME, SavedRegisters};
pub use escape::{call_with_escape, escape};
pub use forwarding::SavedCall;
pub use machine::{
    ADDRESS_BITS, OLDEST_GLIBC, page_size, possible_references, prefetch_for_writing, publish_code,
    system_call, ticks,
};
pub use patch::{Entered, ISLAND_REACH, PatchHook, stub_for};
pub use registers::{
    FRAME_POINTER, MOST_SAVED, RETURN_ADDRESS, SIGNAL_FRAME_POINTER, SIGNAL_INSTRUCTION,
    SIGNAL_STACK_POINTER, STACK_POINTER, SavedAt, VENDOR, is_bare_trampoline, plain_address,
};
pub use thread_local::{
    is_moving, moving_offset, set_moving, set_thread_word, thread_pointer, thread_word,
};
