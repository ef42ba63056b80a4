//! Stops the threads of a process, and reads their registers.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use heapcheck_tracer::ledger::{Header, MOVING_FLAGS};

use crate::os::arch::{self, Position, RED_ZONE, Registers};
use crate::os::memory::Memory;
use crate::os::ptrace::{Stopped, Tracee};

/// How often the threads are stopped in the hope that none is inside `realloc`.
const ATTEMPTS: u32 = 200;

/// A thread that is stopped, or is waiting for the command.
pub struct Thread {
    /// Its thread pointer, from which its thread-locals are found.
    pub pointer: u64,
    /// The address of its descriptor, at which its stack ends unless it is the main thread.
    pub descriptor: u64,
    pub position: Position,
    /// The address below which its stack is stale.
    pub live_from: u64,
    /// The words in its registers. A waiting thread has left these on its stack instead.
    pub registers: Vec<u64>,
}

/// Stops all threads at a moment when none is moving a block, since such a block is in no ledger.
/// A thread that is waiting for the command is left as it is.
pub fn stop(pid: u32, header: &Header, memory: &Memory) -> io::Result<(Stopped, Vec<Thread>)> {
    let waiting = match header.pause.thread.load(Acquire) {
        0 => None,
        thread => Some(thread),
    };
    let is_moving_block = |thread: &Thread| {
        let flag = thread.pointer.wrapping_add(header.moving_offset.load(Relaxed));
        memory.word(flag).is_some_and(|flags| flags != 0 && flags & !MOVING_FLAGS == 0)
    };
    for attempt in 0..ATTEMPTS {
        let stopped = Stopped::all(pid, waiting)?;
        let mut threads = Vec::new();
        for (tracee, registers) in &stopped.threads {
            threads.push(stopped_thread(*tracee, registers, header)?);
        }
        if waiting.is_some() {
            threads.push(waiting_thread(header));
        }
        if !threads.iter().any(is_moving_block) {
            return Ok((stopped, threads));
        }
        drop(stopped);
        std::thread::sleep(Duration::from_micros(50) * attempt);
    }
    Err(io::Error::other("a thread was always in the middle of `realloc`"))
}

/// Reads the state that a waiting thread has left in the ledger.
fn waiting_thread(header: &Header) -> Thread {
    let pause = &header.pause;
    let pointer = pause.thread_pointer.load(Relaxed);
    Thread {
        pointer,
        descriptor: descriptor_for(pointer, header),
        position: Position {
            // One byte before the return address is within the call instruction.
            instruction: pause.instruction.load(Relaxed).wrapping_sub(1),
            stack_pointer: pause.stack_pointer.load(Relaxed),
            frame_pointer: pause.frame_pointer.load(Relaxed),
            link_register: 0,
        },
        live_from: pause.live_from.load(Relaxed),
        registers: Vec::new(),
    }
}

fn stopped_thread(tracee: Tracee, registers: &Registers, header: &Header) -> io::Result<Thread> {
    let (position, pointer) = (Position::of(registers), arch::thread_pointer(registers));
    Ok(Thread {
        pointer,
        descriptor: descriptor_for(pointer, header),
        position,
        live_from: position.stack_pointer.saturating_sub(RED_ZONE),
        registers: arch::words(tracee.0, registers)?,
    })
}

fn descriptor_for(thread_pointer: u64, header: &Header) -> u64 {
    thread_pointer.wrapping_sub(header.descriptor_distance.load(Relaxed))
}
