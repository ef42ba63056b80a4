//! Reads `heapcheck.toml`.
//!
//! Each table is parsed into a type that mirrors its keys, and then validated. The doc comments of
//! those types are the descriptions in the JSON schema, which users read in their editors.

mod budgets;
mod file;
mod layer;
mod located;
mod loops;
pub mod misplaced;
mod resources;
mod rules;
#[cfg(test)]
mod schema;
mod settings;
mod suggestion;
#[cfg(test)]
pub mod tests;
mod values;

pub use self::file::{Config, FILE_NAME, SCHEMA, nearest_folder};
pub use self::layer::Layer;
pub use self::loops::LoopEntry;
pub use self::settings::TestEntry;
