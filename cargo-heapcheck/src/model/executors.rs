//! Recognises the frames of async executors and of middleware, by their names.

/// The variant of a task's stage that holds its future.
pub const RUNNING_STAGE: &str = "Running";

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

/// Whether a function shuts a runtime down, and with that drops its tasks.
pub fn shuts_down(function: &str) -> bool {
    let dropped = function.strip_suffix(" as core::ops::drop::Drop>::drop");
    matches!(dropped, Some("<tokio::runtime::runtime::Runtime" | "<tokio::task::local::LocalSet"))
}

/// Whether the first word of a tokio task says that it waits: it is not running, complete, scheduled
/// or cancelled.
pub fn is_idle(state: u64) -> bool {
    state & 0b10_0111 == 0
}

/// Whether a field is a part of the list with which tokio finds its tasks at shutdown.
pub fn lists_tasks(type_name: &str, field: &str) -> bool {
    type_name.starts_with("tokio::runtime::task::list::")
        || (type_name, field) == ("tokio::runtime::task::core::Trailer", "owned")
}

pub fn is_timer(type_name: &str) -> bool {
    type_name.starts_with("tokio::runtime::time")
}

/// Whether a field of a task points to its runtime.
pub fn is_scheduler(type_name: &str, field: &str) -> bool {
    type_name.starts_with("tokio::runtime::task::core::Core<") && field == "scheduler"
}

/// Whether any task may have such a field, whatever has started it.
pub fn is_ambient(type_name: &str, field: &str) -> bool {
    let is_on_way_to_future = ["core", "stage", RUNNING_STAGE].contains(&field)
        && type_name.starts_with("tokio::runtime::task::core::");
    let is_wrapper = type_name.starts_with("tracing::instrument::") && field == "inner";
    ["tokio::runtime::", "tracing"].iter().any(|start| type_name.starts_with(start))
        && !is_on_way_to_future
        && !is_wrapper
}
