//! Everything in the tracer that depends on the processor, which is x86-64.

#[macro_use]
mod detour;
#[macro_use]
mod entry_points;
mod escape;
#[macro_use]
mod forwarding;
mod machine;
mod patch;
mod registers;
mod thread_local;

pub use detour::{DETOUR_BYTES, SPIN, detour_to, jump_to};
pub use escape::{call_with_escape, escape};
pub use forwarding::{ForwardTarget, SavedCall};
pub use machine::{
    ADDRESS_BITS, PAGE, find_object_function, has_cxx_runtime, possible_references, system_call,
    ticks,
};
pub use patch::{Entered, ISLAND_REACH, PatchHook, stub_for};
pub use registers::{
    Caller, FRAME_POINTER, RETURN_ADDRESS, SIGNAL_FRAME_POINTER, SIGNAL_INSTRUCTION,
    SIGNAL_STACK_POINTER, STACK_POINTER, SavedRegisters,
};
pub use thread_local::{
    Mover, is_moving, moving_offset, set_moving, set_thread_word, thread_pointer, thread_word,
};
