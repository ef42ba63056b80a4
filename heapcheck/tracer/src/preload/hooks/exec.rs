//! Hooks for the functions that start programs. Each passes the tracer on, and notes what was
//! started.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::tasks;
use crate::ledger::Launch;
use crate::preload::arch::Caller;
use crate::preload::environment::{self, StringList};
use crate::preload::next::next_functions;
use crate::preload::process::PROCESS;
use crate::preload::{kernel, thread};

type Path = *const c_char;
type Opaque = *const c_void;

next_functions! {
    EXECVE = c"execve": fn(Path, StringList, StringList) -> c_int;
    EXECVPE = c"execvpe": fn(Path, StringList, StringList) -> c_int;
    FEXECVE = c"fexecve": fn(c_int, StringList, StringList) -> c_int;
    EXECVEAT = c"execveat": fn(c_int, Path, StringList, StringList, c_int) -> c_int;
    POSIX_SPAWN = c"posix_spawn": fn(*mut u32, Path, Opaque, Opaque, StringList, StringList) -> c_int;
    POSIX_SPAWNP = c"posix_spawnp": fn(*mut u32, Path, Opaque, Opaque, StringList, StringList) -> c_int;
    SYSTEM = c"system": fn(Path) -> c_int;
    POPEN = c"popen": fn(Path, Path) -> Opaque;
}

/// Returns `environment`, or a copy of it that preloads the tracer.
///
/// # Safety
/// `environment` must be null, or an array of C strings that ends in null.
unsafe fn with_tracer(environment: StringList) -> StringList {
    // SAFETY: the caller guarantees the list.
    let copy = thread::with_state(|state| unsafe { state.environment.with_tracer(environment) });
    copy.flatten().unwrap_or(environment)
}

/// Notes in the ledger that the process `pid` runs `program`.
///
/// # Safety
/// `program` must be a C string, or point to unreadable memory, which the real call refuses.
unsafe fn note_launch(pid: u32, program: Path) -> Option<&'static Launch> {
    if !kernel::is_readable(program as usize) {
        return None;
    }
    // SAFETY: the pointer is readable, so the caller guarantees a C string.
    let program = unsafe { CStr::from_ptr(program) };
    thread::with_state(|state| {
        state.launches.append(&PROCESS.ledger, |launch, _| {
            launch.pid.store(pid, Relaxed);
            launch.program.set(program.to_bytes());
        })
    })?
}

/// An `exec` that has been noted in the ledger, and is about to be tried.
struct PendingExec {
    launch: Option<&'static Launch>,
    /// The environment to pass, which preloads the tracer.
    environment: StringList,
}

impl PendingExec {
    /// Notes that this process is about to run `program`.
    ///
    /// # Safety
    /// `program` must be as for [`note_launch`], and `environment` as for [`with_tracer`].
    unsafe fn new(program: Path, environment: StringList) -> Self {
        // SAFETY: the caller guarantees the path.
        let launch = unsafe { note_launch(kernel::process_id(), program) };
        // SAFETY: the caller guarantees the list.
        Self { launch, environment: unsafe { with_tracer(environment) } }
    }

    /// Calls `exec` with the environment. If that returns it has failed, and the note is withdrawn.
    fn run(self, exec: impl FnOnce(StringList) -> c_int) -> c_int {
        let failure = exec(self.environment);
        if let Some(launch) = self.launch {
            launch.pid.store(0, Release);
        }
        failure
    }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execve(path: Path, arguments: StringList, environment: StringList) -> c_int {
    // SAFETY: the program guarantees the path and the environment.
    let exec = unsafe { PendingExec::new(path, environment) };
    // SAFETY: these are the program's arguments, with an environment that is as valid as its own.
    exec.run(|environment| unsafe { EXECVE.get()(path, arguments, environment) })
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execvpe(file: Path, arguments: StringList, environment: StringList) -> c_int {
    // SAFETY: the program guarantees the file name and the environment.
    let exec = unsafe { PendingExec::new(file, environment) };
    // SAFETY: these are the program's arguments, with an environment that is as valid as its own.
    exec.run(|environment| unsafe { EXECVPE.get()(file, arguments, environment) })
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execv(path: Path, arguments: StringList) -> c_int {
    // SAFETY: `execv` is `execve` with the process's own environment.
    unsafe { execve(path, arguments, environment::current()) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execvp(file: Path, arguments: StringList) -> c_int {
    // SAFETY: `execvp` is `execvpe` with the process's own environment.
    unsafe { execvpe(file, arguments, environment::current()) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn fexecve(file: c_int, arguments: StringList, environment: StringList) -> c_int {
    // SAFETY: the program guarantees that the arguments are a list of C strings.
    let name = unsafe { environment::entries(arguments) }.first().copied().unwrap_or(c"?".as_ptr());
    // SAFETY: the name is a C string, and the program guarantees the environment.
    let exec = unsafe { PendingExec::new(name, environment) };
    // SAFETY: these are the program's arguments, with an environment that is as valid as its own.
    exec.run(|environment| unsafe { FEXECVE.get()(file, arguments, environment) })
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn execveat(
    folder: c_int,
    path: Path,
    arguments: StringList,
    environment: StringList,
    flags: c_int,
) -> c_int {
    // SAFETY: the program guarantees the path and the environment.
    let exec = unsafe { PendingExec::new(path, environment) };
    // SAFETY: these are the program's arguments, with an environment that is as valid as its own.
    exec.run(|environment| unsafe { EXECVEAT.get()(folder, path, arguments, environment, flags) })
}

variadic_entry_point!(execl, execv);
variadic_entry_point!(execlp, execvp);
variadic_entry_point!(execle, traced_execle);

unsafe extern "C" fn traced_execle(path: Path, arguments: StringList) -> c_int {
    // SAFETY: the program guarantees that a null ends the arguments, and the environment follows
    // it.
    let environment = unsafe { *arguments.add(environment::entries(arguments).len() + 1) };
    // SAFETY: `execle` is `execve` with the arguments and the environment in one list.
    unsafe { execve(path, arguments, environment.cast()) }
}

/// Returns `command`, or a longer one that first puts the tracer back into the environment. glibc
/// starts the shell for `system` and `popen` through calls that cannot be hooked.
///
/// # Safety
/// `command` must be null or a C string, and no other thread may be changing the environment.
unsafe fn shell_command(command: Path) -> Path {
    if command.is_null() {
        return command;
    }
    // SAFETY: the command is not null, and the caller guarantees the rest.
    let changed = thread::with_state(|state| unsafe {
        state.environment.command_with_tracer(CStr::from_ptr(command))
    });
    changed.flatten().unwrap_or(command)
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn system(command: Path) -> c_int {
    // SAFETY: the program guarantees null or a C string, and an environment that is not changing.
    unsafe { SYSTEM.get()(shell_command(command)) }
}

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn popen(command: Path, mode: Path) -> Opaque {
    // SAFETY: the program guarantees two C strings, and an environment that is not changing.
    unsafe { POPEN.get()(shell_command(command), mode) }
}

/// Tracks a child that `posix_spawn` has started, and gives the program its id.
///
/// # Safety
/// `program` must be a C string, and `result` null or writable.
unsafe fn note_spawn(pid: u32, program: Path, result: *mut u32, caller: Caller) {
    // SAFETY: the caller guarantees the path.
    unsafe { note_launch(pid, program) };
    tasks::track_child(pid, caller);
    if !result.is_null() {
        // SAFETY: the caller guarantees that a result which is not null is writable.
        unsafe { result.write(pid) };
    }
}

/// Exports the hook for `posix_spawn` or `posix_spawnp`.
macro_rules! spawn_hook {
    ($symbol:ident, $hook:ident, $next:ident) => {
        entry_point!($symbol(*mut u32, Path, Opaque, Opaque, StringList, StringList) => $hook);

        unsafe extern "C" fn $hook(
            result: *mut u32,
            path: Path,
            actions: Opaque,
            attributes: Opaque,
            arguments: StringList,
            environment: StringList,
            caller: Caller,
        ) -> c_int {
            // SAFETY: the program guarantees the environment.
            let environment = unsafe { with_tracer(environment) };
            let mut pid = 0;
            // SAFETY: these are the program's arguments, with a local for the id and an environment
            // that is as valid as its own.
            let error = unsafe {
                $next.get()(&mut pid, path, actions, attributes, arguments, environment)
            };
            if error == 0 {
                // SAFETY: the program guarantees the path, and a result that is null or writable.
                unsafe { note_spawn(pid, path, result, caller) };
            }
            error
        }
    };
}

spawn_hook!(posix_spawn, traced_posix_spawn, POSIX_SPAWN);
spawn_hook!(posix_spawnp, traced_posix_spawnp, POSIX_SPAWNP);
