//! Finds the entries of a binary's debug info that describe its variables, functions and types.

#![forbid(unsafe_code)]

mod catalog;
mod entry;
mod scopes;

pub use self::catalog::Catalog;
pub use self::entry::Entry;
pub use self::scopes::{FrameBases, Local, functions_at, locals_at};
