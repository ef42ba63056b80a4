//! The exit statuses of the command.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Clean = 0,
    Failed = 1,
    Usage = 2,
    Unmeasured = 3,
}
