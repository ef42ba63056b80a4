//! Reads what a process holds other than blocks: descriptors, threads, children and mappings, and
//! the resources that the user declares or names.

#![forbid(unsafe_code)]

pub mod describe;
mod entry;
mod held;
pub mod log;
mod watcher;

pub use self::held::HeldResource;
pub use self::watcher::ResourceWatcher;
