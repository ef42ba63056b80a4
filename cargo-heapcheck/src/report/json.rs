//! Defines the JSON report, and reads one back.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::schema::Check;
use super::summary::Summary;
use crate::model::error::usage;
use crate::model::partition::Partition;

const VERSION: u64 = 1;

/// The results of one command, as `--report` writes them.
#[derive(Serialize, Deserialize)]
pub struct Report {
    pub version: u64,
    #[serde(skip_deserializing)]
    pub summary: Summary,
    #[serde(default)]
    pub seconds: f64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub partition: Option<ReportPartition>,
    pub checks: Vec<Check>,
}

/// The partition that a report covers.
#[derive(Serialize, Deserialize)]
pub struct ReportPartition {
    #[serde(flatten)]
    pub partition: Partition,
    /// A fingerprint of the tests that were divided.
    pub selection: String,
}

impl Report {
    pub fn new(checks: Vec<Check>, elapsed: Duration) -> Self {
        Self {
            version: VERSION,
            summary: Summary::of(&checks),
            seconds: elapsed.as_secs_f64(),
            partition: None,
            checks,
        }
    }

    /// Parses the text of a report. `path` names the file in errors.
    pub fn parse(path: &Path, text: &str) -> Result<Self> {
        #[derive(Deserialize)]
        struct Versioned {
            version: u64,
        }

        let name = path.display();
        let damaged = |error: serde_json::Error| {
            usage(format!(
                "{name} is not a whole heapcheck report: {error}\nhelp: pass the file that --report wrote"
            ))
        };
        match serde_json::from_str(text).map_err(damaged)? {
            Versioned { version: VERSION } => serde_json::from_str(text).map_err(damaged),
            Versioned { version } => Err(usage(format!(
                "{name} is a report of version {version}, and this heapcheck reads version {VERSION}\nhelp: update cargo-heapcheck"
            ))),
        }
    }
}
