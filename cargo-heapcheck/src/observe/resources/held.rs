//! Defines a resource that a process holds.

use std::sync::Arc;

use heapcheck_tracer::ledger::resources::FDS;

use crate::model::resource_kinds::BUILT_IN;
use crate::model::units::SiteId;
use crate::observe::ledger::LabelIds;
use crate::os::process::descriptor_target;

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

impl HeldResource {
    /// Whether it is a standard stream, or a descriptor that the process has from the command.
    pub fn is_inherited(&self) -> bool {
        let target = |pid| descriptor_target(pid, self.handle);
        self.serial == 0
            && *self.kind == *BUILT_IN[FDS as usize]
            && (self.handle <= 2 || target(self.pid) == target(std::process::id()))
    }
}
