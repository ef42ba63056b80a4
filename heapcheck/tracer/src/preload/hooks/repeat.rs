//! Calls a test binary's `main` again and again, for as long as the command says so.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::environment::{self, List};
use super::exit_guard::ExitGuard;
use super::{pause, tasks};
use crate::ledger::{Header, Reply, Stage};
use crate::preload::arch::{self, Caller, Saved};
use crate::preload::next::next_functions;
use crate::preload::process::{EVENTS, FILL, OBSERVED, PROCESS, RECORDED};
use crate::preload::{events, kernel, thread};
use crate::protocol::{
    REPEAT_ON_NEW_THREADS, REPEAT_ON_ONE_THREAD, REPEAT_PAST_EXIT, REPEAT_VARIABLE,
};

type Main = unsafe extern "C" fn(c_int, List, List) -> c_int;
type Opaque = *mut c_void;

next_functions! {
    START_MAIN = c"__libc_start_main": fn(Main, c_int, List, Opaque, Opaque, Opaque, Opaque) -> c_int;
    PTHREAD_CREATE = c"pthread_create": fn(Opaque, Opaque, Opaque, Opaque) -> c_int;
    EXIT = c"exit": fn(c_int) -> !;
}

/// Lazily made containers appear in the first iterations; filling later blocks would only cost.
const FILLED_ITERATIONS: u32 = 2;

static MAIN: AtomicUsize = AtomicUsize::new(0);
static ON_ONE_THREAD: AtomicBool = AtomicBool::new(false);
static FILLS: AtomicBool = AtomicBool::new(false);
static GOES_PAST_EXIT: AtomicBool = AtomicBool::new(false);
/// Where `exit` escapes to, while `main` runs.
static ESCAPE: AtomicUsize = AtomicUsize::new(0);
/// The id of the process that the command drives.
static DRIVEN: AtomicU32 = AtomicU32::new(0);
/// The command's own.
static COMMAND: AtomicU32 = AtomicU32::new(0);
/// The repeating thread's id, from the start of an iteration until libtest starts the test.
static BEFORE_TEST: AtomicU64 = AtomicU64::new(0);
static ALLOCATIONS_BEFORE_MAIN: AtomicU64 = AtomicU64::new(0);

#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn __libc_start_main(
    mut main: Main,
    count: c_int,
    arguments: List,
    init: Opaque,
    fini: Opaque,
    loader_fini: Opaque,
    stack_end: Opaque,
) -> c_int {
    // SAFETY: the program has not started. The rest is its own call, passed on.
    unsafe {
        environment::remove_if(REPEAT_VARIABLE.to_bytes(), |rest| {
            let Some(mode) = rest.strip_prefix(b"=") else { return false };
            ON_ONE_THREAD.store(mode == REPEAT_ON_ONE_THREAD.to_bytes(), Relaxed);
            FILLS.store(mode != REPEAT_ON_NEW_THREADS.to_bytes(), Relaxed);
            GOES_PAST_EXIT.store(mode == REPEAT_PAST_EXIT.to_bytes(), Relaxed);
            MAIN.store(main as usize, Relaxed);
            main = heapcheck_repeat;
            true
        });
        START_MAIN.get()(main, count, arguments, init, fini, loader_fini, stack_end)
    }
}

unsafe extern "C" fn heapcheck_repeat(count: c_int, arguments: List, _: List) -> c_int {
    // SAFETY: `MAIN` holds the program's `main`, and these are its arguments.
    let call_main = || unsafe {
        let (main, environment) = (MAIN.load(Relaxed), environment::current());
        if !GOES_PAST_EXIT.load(Relaxed) {
            return core::mem::transmute::<usize, Main>(main)(count, arguments, environment);
        }
        let status = arch::call_with_escape(count, arguments, environment, main, ESCAPE.as_ptr());
        ESCAPE.store(0, Relaxed);
        status
    };
    let Some(header) = PROCESS.header() else { return call_main() };
    COMMAND.store(kernel::parent_id(), Relaxed);
    ALLOCATIONS_BEFORE_MAIN.store(allocations(), Relaxed);
    DRIVEN.store(kernel::process_id(), Relaxed);
    PROCESS.extras.fetch_or(if FILLS.load(Relaxed) { FILL } else { 0 }, Relaxed);
    let mut guard = None;
    for next in 2.. {
        BEFORE_TEST.store(kernel::thread_id().into(), Relaxed);
        let status = call_main();
        PROCESS.extras.fetch_and(RECORDED, Relaxed);
        // A child that the test forked can return from `main` as well.
        if driven_header().is_none()
            || ask(header, Stage::MainReturned, status, next) == Reply::Stop as u32
        {
            return status;
        }
        guard.get_or_insert_with(ExitGuard::find).clear();
    }
    0
}

/// `None` in any process but the one that the command repeats.
pub fn driven_header() -> Option<&'static Header> {
    PROCESS.header().filter(|_| DRIVEN.load(Relaxed) == kernel::process_id())
}

/// Waits for the command's [`Reply`], and readies the tracer for iteration `next`.
pub fn ask(header: &Header, stage: Stage, status: c_int, next: u32) -> u32 {
    PROCESS.extras.fetch_and(OBSERVED | RECORDED, Relaxed);
    let handshake = &header.handshake;
    handshake.status.store(status as u32, Relaxed);
    handshake.stage.store(stage as u32, Relaxed);
    let reply = put_question(header);
    // After a section comes more of the first iteration of `main`.
    let is_early = if reply == Reply::Stop as u32 {
        stage != Stage::MainReturned
    } else {
        next <= FILLED_ITERATIONS
    };
    let fill = if is_early && FILLS.load(Relaxed) { FILL } else { 0 };
    PROCESS
        .extras
        .fetch_or(fill | if reply == Reply::GoOnWithEvents as u32 { EVENTS } else { 0 }, Relaxed);
    reply
}

saving_entry_point!(fn put_question(&Header) -> u32, await_reply);

extern "C" fn await_reply(header: &Header, saved: &Saved) -> u32 {
    let handshake = &header.handshake;
    pause::standing(header, saved, None, || {
        let question = handshake.ended.fetch_add(1, Release) + 1;
        events::ring_bell(header);
        let mut waits = 0;
        loop {
            // The warden ends this process with its descendants, unless that has been killed too.
            waits += 1;
            if waits > 2 && kernel::parent_id() != COMMAND.load(Relaxed) {
                break Reply::Stop as u32;
            }
            match handshake.answered.load(Acquire) {
                answered if answered == question => break handshake.reply.load(Relaxed),
                answered => kernel::wait(&handshake.answered, answered),
            }
        }
    })
}

/// Harnesses other than libtest end `main` with this.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn exit(status: c_int) -> ! {
    let escape = ESCAPE.load(Relaxed);
    // SAFETY: the main thread is still inside the call that set the escape, and nothing in between
    // expects `exit` to return. Otherwise it is the program's own call, passed on.
    unsafe {
        if escape != 0 && DRIVEN.load(Relaxed) == kernel::thread_id() {
            arch::escape(status, escape);
        }
        EXIT.get()(status)
    }
}

fn allocations() -> u64 {
    thread::enter(|state| state.sites.allocations()).unwrap_or(0)
}

entry_point!(pthread_create, 4, create_thread);

/// An iteration's first new thread is the test's. When the system has no thread to give, libtest
/// runs the test on the calling thread, where thread-locals outlast the iteration.
unsafe extern "C" fn create_thread(
    thread: Opaque,
    attributes: Opaque,
    start: Opaque,
    argument: Opaque,
    caller: Caller,
) -> c_int {
    let waiting = BEFORE_TEST.load(Relaxed);
    if waiting != 0 && waiting == u64::from(kernel::thread_id()) {
        BEFORE_TEST.store(0, Relaxed);
        if let Some(header) =
            PROCESS.header().filter(|header| header.handshake.ended.load(Relaxed) == 0)
        {
            let made = allocations() - ALLOCATIONS_BEFORE_MAIN.load(Relaxed);
            header.handshake.harness_allocations.store(made.min(1 << 30) as u32 + 1, Release);
        }
        if ON_ONE_THREAD.load(Relaxed) {
            return libc::EAGAIN;
        }
    }
    // SAFETY: the program's own call, passed on.
    unsafe {
        tasks::create_thread(thread.cast(), attributes, caller, || {
            PTHREAD_CREATE.get()(thread, attributes, start, argument)
        })
    }
}
