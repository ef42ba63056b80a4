//! What heapcheck knows by name of `log` and `tracing`, whose global logger is set only once.

/// The statics that say whether a logger has been set.
pub const FLAGS: [&str; 2] = ["log::STATE", "tracing_core::dispatcher::GLOBAL_INIT"];

/// The statics that lead to the logger.
pub const HOLDERS: [&str; 4] = [
    "log::LOGGER",
    "tracing_core::dispatcher::GLOBAL_DISPATCH",
    "tracing_core::callsite::DISPATCHERS",
    "tracing_core::callsite::dispatchers::LOCKED_DISPATCHERS",
];

/// Whether a test's output says that it could not set a second logger.
pub fn says_already_set(output: &str) -> bool {
    ["SetLoggerError", "SetGlobalDefaultError"].iter().any(|error| output.contains(error))
}
