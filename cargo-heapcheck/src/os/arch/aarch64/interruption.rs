//! Has a thread make a system call again that our stop has made fail.
//!
//! The call's result has replaced its first argument by then, and `ptrace` does not show the
//! kernel's copy. So the arguments are read just before the thread is asked to stop.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;

use super::registers::{Registers, set_registers};

/// A call in which a thread was blocked.
#[derive(Clone, Copy)]
struct Blocked {
    number: u64,
    /// Its six arguments, the stack pointer, and the address of the next instruction.
    words: [u64; 8],
}

thread_local! {
    /// The latest such call of each thread that this one traces.
    static BLOCKED: RefCell<BTreeMap<u32, Blocked>> = RefCell::default();
}

fn blocked_call(thread: u32) -> Option<Blocked> {
    let text = std::fs::read_to_string(format!("/proc/{thread}/syscall")).ok()?;
    let mut fields = text.trim_end().split(" 0x");
    let number = fields.next()?.parse().ok()?;
    let words: Option<Vec<u64>> =
        fields.map(|digits| u64::from_str_radix(digits, 16).ok()).collect();
    Some(Blocked { number, words: words?.try_into().ok()? })
}

/// Notes the call that a thread is blocked in. A thread that is running may be about to make one
/// with another first argument, unless it is an event loop.
pub fn before_interrupting(thread: u32) {
    let is_event_loop = |call: &Blocked| {
        matches!(call.number as i64, libc::SYS_epoll_pwait | libc::SYS_epoll_pwait2)
    };
    BLOCKED.with_borrow_mut(|calls| {
        let earlier = calls.remove(&thread).filter(is_event_loop);
        calls.extend(blocked_call(thread).or(earlier).map(|call| (thread, call)));
    });
}

/// Has a thread make a system call again that has just failed with `EINTR`, if it is one of `calls`.
pub fn repeat_interrupted(thread: u32, registers: &Registers, calls: &[i64]) -> io::Result<()> {
    let Some(Blocked { number, words: [first, rest @ ..] }) =
        BLOCKED.with_borrow(|all| all.get(&thread).copied())
    else {
        return Ok(());
    };
    let libc::user_regs_struct { regs: [result, x1, x2, x3, x4, x5, _, _, x8, ..], sp, pc, .. } =
        registers.general;
    let is_same_call = x8 == number && [x1, x2, x3, x4, x5, sp, pc] == rest;
    if is_same_call && result as i64 == -i64::from(libc::EINTR) && calls.contains(&(number as i64))
    {
        let mut repeating = *registers;
        (repeating.general.regs[0], repeating.general.pc) = (first, pc - 4);
        set_registers(thread, &repeating)?;
    }
    Ok(())
}
