//! What a process holds other than blocks.

use std::collections::BTreeMap;
use std::sync::Arc;

use heapcheck_tracer::ledger::resources::ResourceEvent;

use super::units::{Amount, SiteId};

/// What a report may need to know of a process's resources, beyond their numbers.
#[derive(Default)]
pub struct ResourceDetails {
    /// The newest few resources of each site that has changed.
    pub examples: BTreeMap<Source, Vec<Description>>,
    /// What each site has gained since the first iteration, by its labels.
    pub gains: BTreeMap<Source, BTreeMap<Labels, Amount>>,
    /// The bytes of the mappings that each site has made and holds.
    pub mapped: BTreeMap<Source, u64>,
    /// How many resources each owner that has gone has left behind, by the owner and the kind.
    pub outliving: BTreeMap<(String, Arc<str>), u64>,
    /// What was acquired and released in the last iteration that was judged.
    pub log: Vec<LogEntry>,
    /// Whether that iteration had more events than the log holds.
    pub is_log_cut: bool,
}

/// A site, and what it acquires.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Blocks(SiteId),
    Resources(Arc<str>, SiteId),
}

/// The names that a program has given, through the library, to what it acquires.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Labels {
    pub owner: Option<Owner>,
    pub operation: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub name: String,
    pub is_gone: bool,
}

pub struct LogEntry {
    pub nanoseconds: u64,
    pub event: ResourceEvent,
    /// There is none in the events of owners.
    pub resource: Option<LoggedResource>,
    pub owner: Option<String>,
    pub operation: Option<String>,
    /// Whether it acquired something that was still held in the end.
    pub is_unreleased: bool,
}

pub struct LoggedResource {
    pub kind: Arc<str>,
    pub handle: u64,
    /// The stack of the call that acquired or released it.
    pub site: SiteId,
}

/// What one resource is, as far as the system tells.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Description {
    /// `target` is a path, or a socket's protocol and addresses.
    Descriptor {
        number: u64,
        target: Option<String>,
    },
    RunningThread {
        name: String,
    },
    /// A thread that has ended, and was neither joined nor detached.
    UnjoinedThread,
    Child {
        name: String,
        pid: u64,
        is_running: bool,
    },
    Mapping {
        address: u64,
        length: u64,
    },
    /// A declared or named resource.
    Handle(u64),
}
