//! Language runtimes that keep their objects outside `malloc`, where growth is not seen.

/// Such a runtime, as found in a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ManagedRuntime {
    pub name: &'static str,
    /// The environment variable that makes it use `malloc`, if there is one.
    pub setting: Option<&'static str>,
}
