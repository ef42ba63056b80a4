//! Follows a program under its own load, and takes a sample of its heap at intervals.

mod roles;
mod samples;
mod subject;
mod viewer;
mod watcher;

pub use self::viewer::{Request, Viewer};
pub use self::watcher::measure;
