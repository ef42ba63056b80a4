//! Holds what depends on the processor: its registers, its instructions and the details of its ABI.
//! Each processor's folder defines the same names.

#![deny(unsafe_code)]

#[cfg(target_arch = "aarch64")]
mod aarch64;
mod code;
mod position;
#[cfg(target_arch = "x86_64")]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::code::{Call, Function};
pub use self::position::Position;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;
