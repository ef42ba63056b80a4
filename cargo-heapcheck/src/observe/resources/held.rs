//! Defines a resource that a process holds.

use std::sync::Arc;

use crate::model::units::SiteId;
use crate::observe::ledger::LabelIds;

#[derive(Clone, Debug)]
pub struct HeldResource {
    pub kind: Arc<str>,
    pub site: SiteId,
    pub pid: u32,
    pub handle: u64,
    pub extent: u64,
    pub labels: LabelIds,
    /// Its place among the acquisitions of its process, or 0 if the tracer did not see it acquired.
    pub serial: u64,
    /// Whether it came after the first look.
    pub is_new: bool,
}
