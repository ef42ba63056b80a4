//! `cargo heapcheck schema` prints the JSON schema of `heapcheck.toml`.

use std::io;

use anyhow::Result;

use super::stdout::to_standard_output;
use crate::model::status::Status;
use crate::plan::config;

pub fn perform() -> Result<Status> {
    to_standard_output(io::stdout(), |out| Ok(out.write_all(config::SCHEMA.as_bytes())?))?;
    Ok(Status::Clean)
}
