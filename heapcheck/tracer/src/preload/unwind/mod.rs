//! Captures the stack at each allocation, without frame pointers and mostly without walking it.

mod readable;
mod rule;
mod stack;
mod step;

pub use stack::Stack;
