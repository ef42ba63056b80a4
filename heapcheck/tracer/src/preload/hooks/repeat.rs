//! Calls a test binary's `main` again and again, for as long as the command says so.

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};

use super::exit_guard::ExitGuard;
use super::{command_wait, tasks};
use crate::ledger::{Header, Reply, Stage};
use crate::preload::arch::{self, Caller, SavedRegisters};
use crate::preload::environment::{self, StringList};
use crate::preload::next::next_functions;
use crate::preload::process::{
    CALL_OBSERVER, DRIVEN_PID, FILL_BLOCKS, JUDGE_EVENTS, PROCESS, RECORDER_EVENTS, driven_header,
};
use crate::preload::{events, kernel, thread};
use crate::protocol::{REPEAT_ON_NEW_THREADS, REPEAT_ON_ONE_THREAD, REPEAT_PAST_EXIT};

pub type Main = unsafe extern "C" fn(c_int, StringList, StringList) -> c_int;
type Opaque = *mut c_void;

next_functions! {
    PTHREAD_CREATE = c"pthread_create": fn(Opaque, Opaque, Opaque, Opaque) -> c_int;
    EXIT = c"exit": fn(c_int) -> !;
}

/// The number of iterations whose blocks are filled. Lazily made containers appear in the first
/// ones.
const FILLED_ITERATIONS: u32 = 2;

/// The program's own `main`.
static REAL_MAIN: AtomicUsize = AtomicUsize::new(0);
/// Whether the test is refused a thread, so that it runs on the main one.
static ON_ONE_THREAD: AtomicBool = AtomicBool::new(false);
/// Whether the first iterations' blocks are filled with a pattern.
static FILLS_BLOCKS: AtomicBool = AtomicBool::new(false);
/// Whether `exit` on the main thread ends only the iteration.
static GOES_PAST_EXIT: AtomicBool = AtomicBool::new(false);
/// The stack pointer that `exit` escapes to while `main` runs, or 0.
static ESCAPE: AtomicUsize = AtomicUsize::new(0);
/// The id of the command's process.
static COMMAND_PID: AtomicU32 = AtomicU32::new(0);
/// The repeating thread's id, from the start of an iteration until libtest starts the test.
static THREAD_BEFORE_TEST: AtomicU64 = AtomicU64::new(0);
/// The main thread's number of allocations before the first iteration, and then before the second.
static ALLOCATIONS_BEFORE_MAIN: AtomicU64 = AtomicU64::new(0);

/// Returns a function that repeats `main` in the way that the command's `mode` asks for.
pub fn in_place_of(main: Main, mode: &[u8]) -> Main {
    ON_ONE_THREAD.store(mode == REPEAT_ON_ONE_THREAD.to_bytes(), Relaxed);
    FILLS_BLOCKS.store(mode != REPEAT_ON_NEW_THREADS.to_bytes(), Relaxed);
    GOES_PAST_EXIT.store(mode == REPEAT_PAST_EXIT.to_bytes(), Relaxed);
    REAL_MAIN.store(main as usize, Relaxed);
    repeat_main
}

/// Calls the program's `main` once, and returns its status.
///
/// # Safety
/// [`REAL_MAIN`] must be set, and `count` and `arguments` must be the process's own.
unsafe fn call_real_main(count: c_int, arguments: StringList) -> c_int {
    let (main, environment) = (REAL_MAIN.load(Relaxed), environment::current());
    if !GOES_PAST_EXIT.load(Relaxed) {
        // SAFETY: the address is that of the program's `main`, and these are its arguments.
        return unsafe { core::mem::transmute::<usize, Main>(main)(count, arguments, environment) };
    }
    // SAFETY: the address is that of the program's `main`, and `ESCAPE` is a writable static.
    let status =
        unsafe { arch::call_with_escape(count, arguments, environment, main, ESCAPE.as_ptr()) };
    ESCAPE.store(0, Relaxed);
    status
}

/// Calls the program's `main` until the command says to stop. glibc calls this in its place.
unsafe extern "C" fn repeat_main(count: c_int, arguments: StringList, _: StringList) -> c_int {
    // SAFETY: this replaces `main` only once `REAL_MAIN` is set, and gets the process's arguments.
    let call_main = || unsafe { call_real_main(count, arguments) };
    let mut guard = None;
    until_stopped(call_main, || guard.get_or_insert_with(ExitGuard::find).clear())
}

/// Runs an iteration, which returns its status, until the command says to stop.
#[inline(always)]
pub fn until_stopped(iterate: impl Fn() -> c_int, mut prepare_next: impl FnMut()) -> c_int {
    let Some(header) = PROCESS.ledger.header() else { return iterate() };
    COMMAND_PID.store(kernel::parent_id(), Relaxed);
    DRIVEN_PID.store(kernel::process_id(), Relaxed);
    if FILLS_BLOCKS.load(Relaxed) {
        PROCESS.flags.fetch_or(FILL_BLOCKS, Relaxed);
    }
    for next in 2.. {
        if next <= 3 {
            ALLOCATIONS_BEFORE_MAIN.store(allocations(), Relaxed);
        }
        THREAD_BEFORE_TEST.store(kernel::thread_id().into(), Relaxed);
        let status = iterate();
        PROCESS.flags.fetch_and(RECORDER_EVENTS, Relaxed);
        // A child that the test forked can return from `main` as well.
        if driven_header().is_none()
            || ask_command(header, Stage::MainReturned, status, next) == Reply::Stop as u32
        {
            return status;
        }
        prepare_next();
    }
    0
}

/// Waits for the command's [`Reply`], and readies the tracer for iteration `next`.
pub fn ask_command(header: &Header, stage: Stage, status: c_int, next: u32) -> u32 {
    PROCESS.flags.fetch_and(CALL_OBSERVER | RECORDER_EVENTS, Relaxed);
    let handshake = &header.handshake;
    handshake.status.store(status as u32, Relaxed);
    handshake.stage.store(stage as u32, Relaxed);
    let reply = wait_for_reply(header);
    let generation = u64::from(handshake.generation.load(Relaxed));
    PROCESS.generation_salt.store(generation.wrapping_mul(0x8ebc_6af0_9c88_c6e3) >> 1, Relaxed);
    // After a section comes more of the first iteration of `main`.
    let is_early = if reply == Reply::Stop as u32 {
        stage != Stage::MainReturned
    } else {
        next <= FILLED_ITERATIONS
    };
    if is_early && FILLS_BLOCKS.load(Relaxed) {
        PROCESS.flags.fetch_or(FILL_BLOCKS, Relaxed);
    }
    if reply == Reply::GoOnWithEvents as u32 {
        PROCESS.flags.fetch_or(JUDGE_EVENTS, Relaxed);
    }
    reply
}

saving_entry_point!(fn wait_for_reply(&Header) -> u32, wait_with_saved_registers);

/// Wakes the command, and sleeps until it has replied or is gone.
extern "C" fn wait_with_saved_registers(header: &Header, saved: &SavedRegisters) -> u32 {
    let handshake = &header.handshake;
    command_wait::with_registers_published(header, saved, None, || {
        let question = handshake.ended.fetch_add(1, Release) + 1;
        events::wake_command(header);
        let mut waits = 0;
        loop {
            // If the command dies, its watchdog kills this process, unless that has been killed
            // too.
            waits += 1;
            if waits > 2 && kernel::parent_id() != COMMAND_PID.load(Relaxed) {
                break Reply::Stop as u32;
            }
            match handshake.answered.load(Acquire) {
                answered if answered == question => break handshake.reply.load(Relaxed),
                answered => kernel::futex_wait(&handshake.answered, answered),
            }
        }
    })
}

/// Ends only the iteration, for a harness whose `main` ends in `exit`. Otherwise it exits.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn exit(status: c_int) -> ! {
    let escape = ESCAPE.load(Relaxed);
    if escape != 0 && DRIVEN_PID.load(Relaxed) == kernel::thread_id() {
        // SAFETY: this is the main thread, which is still inside the call that set the escape. No
        // frame in between expects `exit` to return.
        unsafe { arch::escape(status, escape) };
    }
    // SAFETY: the program has called `exit` itself, which takes any status.
    unsafe { EXIT.get()(status) }
}

/// Returns the number of allocations that this thread's state has counted.
fn allocations() -> u64 {
    thread::with_state(|state| state.sites.allocations()).unwrap_or(0)
}

entry_point!(pthread_create(Opaque, Opaque, Opaque, Opaque) => traced_pthread_create);

/// Starts a thread, unless it is the test's and the test is to run on the main thread.
///
/// An iteration's first new thread is the test's. When the system has no thread to give, libtest
/// runs the test on the calling thread, where thread-locals outlast the iteration.
unsafe extern "C" fn traced_pthread_create(
    thread: Opaque,
    attributes: Opaque,
    start: Opaque,
    argument: Opaque,
    caller: Caller,
) -> c_int {
    let waiting = THREAD_BEFORE_TEST.load(Relaxed);
    if waiting != 0 && waiting == u64::from(kernel::thread_id()) {
        THREAD_BEFORE_TEST.store(0, Relaxed);
        if let Some(header) = PROCESS.ledger.header()
            && let Some(count) = header
                .handshake
                .harness_allocations
                .get(header.handshake.ended.load(Relaxed) as usize)
        {
            let made = allocations() - ALLOCATIONS_BEFORE_MAIN.load(Relaxed);
            count.store(made.min(1 << 30) as u32 + 1, Release);
        }
        if ON_ONE_THREAD.load(Relaxed) {
            return libc::EAGAIN;
        }
    }
    // SAFETY: these are the program's own arguments for `pthread_create`.
    let create = || unsafe { PTHREAD_CREATE.get()(thread, attributes, start, argument) };
    // SAFETY: `create` passes the same `thread` and `attributes`.
    unsafe { tasks::create_thread(thread.cast(), attributes, caller, create) }
}
