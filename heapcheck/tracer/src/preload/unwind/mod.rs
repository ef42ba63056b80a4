//! Captures the stack at each allocation, without frame pointers and mostly without walking it.

mod eh_frame;
mod rule;
mod signal_frame;
mod stack;
mod stack_cache;
mod stack_reader;
mod step;

pub use signal_frame::is_in_signal_handler;
pub use stack::Stack;
pub use stack_cache::{StackCache, StackKey};
pub use step::Registers;
