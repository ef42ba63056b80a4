//! Starts programs so that none of their descendants outlives the command.
//!
//! A supervisor is a second process of the command. It starts programs on request and adopts their
//! orphans. It stops them all when its socket closes, as it does even if the command is killed.

#![forbid(unsafe_code)]

mod handle;
mod protocol;
mod serve;

pub use self::handle::Supervisor;
pub use self::protocol::{ARGUMENT, Program};
pub use self::serve::serve;
