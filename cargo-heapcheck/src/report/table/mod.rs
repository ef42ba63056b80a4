//! Writes a table as text, as JSON or as CSV.

#[cfg(feature = "recording")]
pub mod csv;
pub mod json;
#[cfg(test)]
mod tests;
pub mod text;
