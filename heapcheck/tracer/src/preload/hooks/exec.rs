//! The functions that start programs. Each passes the tracer on, and notes what was started.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::Ordering::{Relaxed, Release};

use super::environment::{self, List};
use super::tasks;
use crate::ledger::Launch;
use crate::preload::arch::Caller;
use crate::preload::next::next_functions;
use crate::preload::{kernel, thread};

type Path = *const c_char;
type Opaque = *const c_void;

next_functions! {
    EXECVE = c"execve": fn(Path, List, List) -> c_int;
    EXECVPE = c"execvpe": fn(Path, List, List) -> c_int;
    FEXECVE = c"fexecve": fn(c_int, List, List) -> c_int;
    EXECVEAT = c"execveat": fn(c_int, Path, List, List, c_int) -> c_int;
    POSIX_SPAWN = c"posix_spawn": fn(*mut u32, Path, Opaque, Opaque, List, List) -> c_int;
    POSIX_SPAWNP = c"posix_spawnp": fn(*mut u32, Path, Opaque, Opaque, List, List) -> c_int;
    SYSTEM = c"system": fn(Path) -> c_int;
    POPEN = c"popen": fn(Path, Path) -> Opaque;
}

// The functions below are unsafe for one reason: they trust the arguments of the program's call.

unsafe fn with_tracer(list: List) -> List {
    // SAFETY: the list is the program's.
    thread::enter(|state| unsafe { state.environment.with_tracer(list) }).flatten().unwrap_or(list)
}

unsafe fn note_launch(pid: u32, program: Path) -> Option<&'static Launch> {
    // SAFETY: the path is the program's. It may be a bad pointer, which the kernel would refuse.
    let program =
        kernel::is_readable(program as usize).then(|| unsafe { CStr::from_ptr(program) })?;
    let fill = |launch: &Launch, _| {
        launch.pid.store(pid, Relaxed);
        launch.program.set(program.to_bytes());
    };
    thread::enter(|state| state.launches.append(|| Some(0), fill)).flatten()
}

unsafe fn replace_image(program: Path, list: List, exec: impl FnOnce(List) -> c_int) -> c_int {
    // SAFETY: the arguments are the program's.
    let (launch, list) = unsafe { (note_launch(kernel::process_id(), program), with_tracer(list)) };
    let failure = exec(list);
    if let Some(launch) = launch {
        launch.pid.store(0, Release);
    }
    failure
}

unsafe fn spawn(
    result: *mut u32,
    program: Path,
    list: List,
    caller: Caller,
    start: impl FnOnce(*mut u32, List) -> c_int,
) -> c_int {
    let mut pid = 0;
    // SAFETY: the arguments are the program's, and `result` may be null.
    unsafe {
        let error = start(&mut pid, with_tracer(list));
        if error == 0 {
            note_launch(pid, program);
            tasks::child_started(pid, caller);
            if let Some(result) = result.as_mut() {
                *result = pid;
            }
        }
        error
    }
}

/// glibc starts the shell for `system` and `popen` through calls that cannot be hooked.
unsafe fn shell_command(command: Path) -> Path {
    if command.is_null() {
        return command;
    }
    // SAFETY: the command is the program's.
    let changed = thread::enter(|state| unsafe {
        state.environment.command_with_tracer(CStr::from_ptr(command))
    });
    changed.flatten().unwrap_or(command)
}

macro_rules! hooks {
    ($(fn $symbol:ident($($argument:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
        #[cfg_attr(preload, unsafe(no_mangle))]
        unsafe extern "C" fn $symbol($($argument: $type),*) -> $result {
            // SAFETY: the program's own call, passed on.
            unsafe { $body }
        }
    )*};
}

hooks! {
    fn execve(path: Path, arguments: List, list: List) -> c_int {
        replace_image(path, list, |list| EXECVE.get()(path, arguments, list))
    }
    fn execvpe(file: Path, arguments: List, list: List) -> c_int {
        replace_image(file, list, |list| EXECVPE.get()(file, arguments, list))
    }
    fn execv(path: Path, arguments: List) -> c_int {
        execve(path, arguments, environment::current())
    }
    fn execvp(file: Path, arguments: List) -> c_int {
        execvpe(file, arguments, environment::current())
    }
    fn fexecve(file: c_int, arguments: List, list: List) -> c_int {
        let name = environment::entries(arguments).first().copied().unwrap_or(c"?".as_ptr());
        replace_image(name, list, |list| FEXECVE.get()(file, arguments, list))
    }
    fn execveat(folder: c_int, path: Path, arguments: List, list: List, flags: c_int) -> c_int {
        replace_image(path, list, |list| EXECVEAT.get()(folder, path, arguments, list, flags))
    }
    fn system(command: Path) -> c_int {
        SYSTEM.get()(shell_command(command))
    }
    fn popen(command: Path, mode: Path) -> Opaque {
        POPEN.get()(shell_command(command), mode)
    }
}

macro_rules! spawning {
    ($symbol:ident, $hook:ident, $next:ident) => {
        entry_point!($symbol, 6, $hook);

        unsafe extern "C" fn $hook(
            pid: *mut u32,
            path: Path,
            actions: Opaque,
            attributes: Opaque,
            arguments: List,
            list: List,
            caller: Caller,
        ) -> c_int {
            // SAFETY: the program's own call, passed on.
            unsafe {
                spawn(pid, path, list, caller, |pid, list| {
                    $next.get()(pid, path, actions, attributes, arguments, list)
                })
            }
        }
    };
}

spawning!(posix_spawn, traced_posix_spawn, POSIX_SPAWN);
spawning!(posix_spawnp, traced_posix_spawnp, POSIX_SPAWNP);

variadic_entry_point!(execl, execv);
variadic_entry_point!(execlp, execvp);
variadic_entry_point!(execle, exec_listed_with_environment);

unsafe extern "C" fn exec_listed_with_environment(path: Path, arguments: List) -> c_int {
    // SAFETY: in `execle`'s list, the environment follows the null that ends the arguments.
    unsafe {
        let list = *arguments.add(environment::entries(arguments).len() + 1);
        execve(path, arguments, list.cast())
    }
}
