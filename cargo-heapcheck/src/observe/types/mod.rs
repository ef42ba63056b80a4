//! Reads from the debug info how the values of each type are laid out.

#![forbid(unsafe_code)]

mod layout;
mod reader;

pub use self::layout::{Field, Metadata, Shape, Type};
pub use self::reader::TypeReader;
