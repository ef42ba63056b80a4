//! Defines what the thread that reads events sends to the thread that writes the file.

use std::sync::mpsc::Sender;

use super::live_blocks::SizeCount;
use super::sums::{SiteSums, TimelineInterval};
use crate::model::reach::Holding;
use crate::model::units::{Amount, SiteId};
use crate::observe::sites::Call;
use crate::recording::allocation::{Allocation, BlockState};
use crate::recording::schema::{ProcessRow, SiteRowId, Time};

/// Rows that are sent together. They are written in the order of these fields.
#[derive(Default)]
pub struct Batch {
    /// The new nodes of the call tree in the order of their ids, each as its caller and its call.
    pub calls: Vec<(Option<SiteId>, Call)>,
    /// The allocations that are in a snapshot, or have outlasted a commit. A later row replaces each.
    pub still_live: Vec<Allocation>,
    /// The allocations that were freed, or whose process has ended.
    pub ended: Vec<Allocation>,
    /// The earlier states of both, each with the id of its allocation.
    pub earlier_states: Vec<(u64, BlockState)>,
    pub updates: Vec<Update>,
}

/// A change to the tables other than those of stacks and allocations.
pub enum Update {
    NewSite {
        id: SiteRowId,
        process: u32,
        stack: SiteId,
    },
    /// A site's blocks have turned out to be objects of a C++ class.
    SiteClass {
        id: SiteRowId,
        stack: SiteId,
        class: String,
    },
    SiteSums(Vec<(SiteRowId, SiteSums)>),
    Process {
        row: ProcessRow,
        changed_intervals: Vec<TimelineInterval>,
        /// The number of allocations in each class of lifespan.
        lifespans: Vec<u64>,
    },
    Snapshot {
        id: u32,
        name: String,
        process: u32,
        time: Time,
        sizes: Vec<SizeCount>,
    },
    DropSnapshot(u32),
    Peak {
        process: u32,
        time: Time,
        sites: Vec<(SiteRowId, Amount)>,
    },
    Holder {
        site: SiteRowId,
        time: Time,
        holding: Holding,
    },
    Resident {
        process: u32,
        time: Time,
        bytes: u64,
    },
    Contents {
        snapshot: u32,
        address: u64,
        bytes: Vec<u8>,
    },
    /// The writer commits all that came before, and then tells `done`.
    Commit {
        threshold: Time,
        done: Option<Sender<()>>,
    },
}
