//! Brings the tracer into a process that is already running, and takes it out again.
//!
//! Every step leaves the process sound, since the command may be killed between any two.

mod attachment;
mod detach;
mod islands;
mod target;

pub use self::attachment::Attachment;
pub use self::detach::serve_as_guard;
