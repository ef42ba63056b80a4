//! A baseline's file, the names of its lines, and the states that it can be in.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Where a check's baseline lies, and what its header must say.
#[derive(Clone, Debug)]
pub struct BaselineFile {
    pub path: PathBuf,
    /// The path as messages give it.
    pub shown: String,
    /// The check's name.
    pub check: String,
    /// The target, the profile and the features.
    pub build: String,
    /// The shell command that writes this file.
    pub accept: String,
}

/// What a line of a baseline stands for. The sites that agree in this are added up.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LineName {
    pub function: String,
    pub type_name: String,
}

/// What a command does with a baseline that has changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BaselineMode {
    /// It writes nothing, as in CI.
    Compare,
    /// It writes the new figures to a `.snap.new` file.
    Propose,
    Accept,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum BaselineState {
    Matches,
    /// Nothing has risen, and something has fallen.
    Loose,
    Exceeded,
    Missing,
    Written,
}

/// How a check compares with its baseline.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaselineReport {
    pub file: String,
    pub state: BaselineState,
    /// The lines that accepting would remove and add, each after `-` or `+`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub diff: Vec<String>,
    /// The `.snap.new` file that was written.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<String>,
    /// The shell command that accepts this check's figures.
    pub accept: String,
}
