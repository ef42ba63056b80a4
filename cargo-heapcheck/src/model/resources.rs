//! What a process holds other than blocks.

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
