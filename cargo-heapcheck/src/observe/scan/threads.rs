//! Brings a process to a halt, and tells where each of its threads stands.

use std::io;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::time::Duration;

use heapcheck_tracer::ledger::Header;

use crate::observe::memory::Memory;
use crate::observe::unwind::Position;
use crate::os::ptrace::{Registers, Stopped, Tracee};

/// Below the stack pointer, for a function that calls no other.
const RED_ZONE: u64 = 128;

const ATTEMPTS: u32 = 200;

pub struct Thread {
    /// Its descriptor's address.
    pub pointer: u64,
    pub position: Position,
    /// Its stack below this is stale.
    pub live_from: u64,
    pub registers: Vec<u64>,
}

/// It waits for a moment at which no block is being moved, since such a block is in no ledger.
pub fn stop(pid: u32, header: &Header, memory: &Memory) -> io::Result<(Stopped, Vec<Thread>)> {
    let waiting = Some(header.pause.thread.load(Acquire)).filter(|&thread| thread != 0);
    let is_moving = |thread: &Thread| {
        let flag = thread.pointer.wrapping_add(header.moving_offset.load(Relaxed));
        memory.word(flag) == Some(1)
    };
    for attempt in 0..ATTEMPTS {
        let stopped = Stopped::all(pid, waiting)?;
        let threads = stopped.threads.iter().map(|(thread, registers)| traced(*thread, registers));
        let threads: Vec<Thread> =
            threads.chain(waiting.map(|_| Ok(paused(header)))).collect::<Result<_, _>>()?;
        if !threads.iter().any(is_moving) {
            return Ok((stopped, threads));
        }
        drop(stopped);
        std::thread::sleep(Duration::from_micros(50) * attempt);
    }
    Err(io::Error::other("a thread was always in the middle of `realloc`"))
}

fn paused(Header { pause, .. }: &Header) -> Thread {
    Thread {
        pointer: pause.thread_pointer.load(Relaxed),
        position: Position {
            // Within the call, and not after it.
            instruction: pause.instruction.load(Relaxed).wrapping_sub(1),
            stack_pointer: pause.stack_pointer.load(Relaxed),
            frame_pointer: pause.frame_pointer.load(Relaxed),
        },
        live_from: pause.live_from.load(Relaxed),
        registers: Vec::new(),
    }
}

fn traced(thread: Tracee, it: &Registers) -> io::Result<Thread> {
    let mut registers = vec![it.rax, it.rbx, it.rcx, it.rdx, it.rsi, it.rdi, it.rbp];
    registers.extend([it.r8, it.r9, it.r10, it.r11, it.r12, it.r13, it.r14, it.r15]);
    registers.extend(thread.vector_words()?);
    Ok(Thread {
        pointer: it.fs_base,
        position: Position::of(it),
        live_from: it.rsp.saturating_sub(RED_ZONE),
        registers,
    })
}
