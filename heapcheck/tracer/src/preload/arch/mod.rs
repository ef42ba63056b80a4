//! Everything in the tracer that depends on the processor. Each folder defines the same names.

#[cfg(target_arch = "aarch64")]
#[macro_use]
mod aarch64;
mod caller;
mod saved_call;
mod thread_words;
#[cfg(target_arch = "x86_64")]
#[macro_use]
mod x86_64;

// It needs a macro of the processor's.
mod weak_symbols;

#[cfg(target_arch = "aarch64")]
pub use self::aarch64::*;
pub use self::caller::Caller;
pub use self::saved_call::ForwardTarget;
pub use self::thread_words::Mover;
pub use self::weak_symbols::{find_object_function, has_cxx_runtime};
#[cfg(target_arch = "x86_64")]
pub use self::x86_64::*;

/// The size of the smallest page. What holds for one address holds for all within such a page.
pub const SMALLEST_PAGE: usize = 4096;
