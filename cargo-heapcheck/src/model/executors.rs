//! Recognises the frames of async executors and of middleware, by their names.

/// Whether a crate runs or wraps other people's futures: an executor, or middleware.
pub fn is_plumbing(package: &str) -> bool {
    const PREFIXES: [&str; 3] = ["tokio", "futures", "tower"];
    const NAMES: [&str; 14] = [
        "actix_rt",
        "actix_service",
        "async_executor",
        "async_global_executor",
        "async_io",
        "async_std",
        "async_task",
        "axum",
        "axum_core",
        "hyper",
        "hyper_util",
        "pin_project_lite",
        "smol",
        "tracing",
    ];
    NAMES.contains(&package) || PREFIXES.iter().any(|prefix| package.starts_with(prefix))
}

/// Whether a source file has tokio's macros, whose closures are named after the function that uses
/// them.
pub fn has_macros(file: &str) -> bool {
    file.contains("/tokio-") && file.contains("/src/macros/")
}

/// Whether an executor polls a spawned task through this function. What called it has not caused
/// what the task does.
pub fn polls_task(function: &str) -> bool {
    function == "tokio::runtime::task::raw::poll" || function == "async_task::raw::RawTask::run"
}

/// Whether a function is one of an executor's that allocate a task.
pub fn allocates_task(function: &str) -> bool {
    function == "tokio::runtime::task::raw::RawTask::new"
        || function == "async_task::runnable::Builder::spawn_unchecked"
}
