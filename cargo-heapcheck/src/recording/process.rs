//! A row of `processes`, as it is written to a recording and read from one.

use super::life::Time;

#[derive(Clone)]
pub struct Process {
    pub id: u32,
    pub check: String,
    pub name: String,
    pub pid: u32,
    pub started: Time,
    pub ended: Option<Time>,
    pub exit: Option<i32>,
    /// Why its record stops early.
    pub fault: Option<String>,
}
