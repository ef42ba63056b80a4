//! How a check compares with the same check at another revision, its **base**.

use serde::{Deserialize, Serialize};

use super::units::Figure;

/// The reason with which a site's growth is allowed because the base has it.
pub const OLD_LEAK: &str = "the base has this leak too";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct BaseReport {
    pub commit: String,
    /// Whether both sides have figures. A new check has none at the base.
    #[serde(rename = "compared")]
    pub is_compared: bool,
    /// Whether the base has the check, but it could be measured only in the working tree.
    #[serde(rename = "unmeasured")]
    pub is_unmeasured: bool,
    /// The lines that have risen or fallen.
    pub changes: Vec<Change>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Change {
    pub function: String,
    #[serde(rename = "type")]
    pub type_name: String,
    pub figure: Figure,
    pub was: f64,
    pub now: f64,
}

/// Returns the start of a commit's hash.
pub fn short(commit: &str) -> &str {
    commit.get(..10).unwrap_or(commit)
}
