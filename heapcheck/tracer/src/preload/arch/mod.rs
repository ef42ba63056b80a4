//! Everything in the tracer that depends on the processor. Each folder defines the same names.

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod aarch64;
mod caller;
mod moving;
mod saved_call;
#[cfg(target_arch = "x86_64")]
#[macro_use]
mod x86_64;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::caller::Caller;
pub use self::moving::Mover;
pub use self::saved_call::ForwardTarget;
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

/// The size of the smallest page. What holds for one address holds for all within such a page.
pub const SMALLEST_PAGE: usize = 4096;
