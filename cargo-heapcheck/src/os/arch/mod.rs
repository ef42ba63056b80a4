//! Holds what depends on the processor: its registers, its page size and the details of its ABI.

#![deny(unsafe_code)]

#[cfg(feature = "probe")]
pub mod calls;
pub mod prologue;
pub mod signal_frame;
mod x86_64;

pub use self::x86_64::*;
