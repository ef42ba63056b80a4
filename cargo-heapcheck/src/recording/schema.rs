//! Defines the tables of a recording, and the conventions that its writer and its readers share.

pub const CREATE_TABLES: &str = include_str!("schema.sql");

/// The name of the snapshot that holds the blocks which a process never freed.
pub const END_SNAPSHOT: &str = "end";

/// The number of allocations that the table `notable` keeps for each ranking.
pub const NOTABLE_COUNT: usize = 200;

/// A time in nanoseconds since the recording began, or a duration in nanoseconds.
pub type Time = u64;

/// The threshold of a recording that has only snapshots and sums.
pub const NO_ROWS: Time = i64::MAX as Time;

/// The id of a row in the table `sites`. Ids begin at 1.
pub type SiteRowId = u32;

/// A row of the table `processes`.
#[derive(Clone)]
pub struct ProcessRow {
    pub id: u32,
    pub check: String,
    pub name: String,
    pub pid: u32,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit: Option<i32>,
    /// The reason why the process was not recorded to its end.
    pub fault: Option<String>,
}

pub fn seconds(time: Time) -> f64 {
    time as f64 / 1e9
}

/// The number of classes in the table `lifespans`.
pub const LIFESPAN_CLASSES: usize = 128;

/// Returns the class of a lifespan. There are two classes for each doubling.
pub fn lifespan_class(lifespan: Time) -> usize {
    let doublings = lifespan.max(2).ilog2();
    doublings as usize * 2 + (lifespan >> (doublings - 1) & 1) as usize
}

/// Returns the shortest lifespan that is in a class.
pub fn class_start(class: usize) -> Time {
    (2 + class as u64 % 2) << (class.clamp(2, 125) / 2 - 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_lifespan_lies_within_its_class() {
        for lifespan in (2..5000).chain([1 << 40, (3 << 50) - 1]) {
            let class = lifespan_class(lifespan);
            assert!((class_start(class)..class_start(class + 1)).contains(&lifespan));
        }
    }
}
