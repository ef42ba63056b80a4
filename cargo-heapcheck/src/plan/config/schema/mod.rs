//! Generates `heapcheck.schema.json` from the types that parse `heapcheck.toml`.

mod generate;
mod tests;
mod values;
