//! Captures the stack at each allocation, without frame pointers and mostly without walking it.

mod readable;
mod rule;
mod shortcuts;
mod stack;
mod step;

pub use shortcuts::{Shortcuts, Start};
pub use stack::Stack;
pub use step::Registers;
