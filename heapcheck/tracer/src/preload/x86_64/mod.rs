//! Everything in the tracer that depends on the processor.

#[macro_use]
mod forwarding;

pub use forwarding::{Call, Onward};

use core::arch::{asm, global_asm};
use core::ffi::{c_char, c_int};

pub const STACK_POINTER: gimli::Register = gimli::X86_64::RSP;
pub const FRAME_POINTER: gimli::Register = gimli::X86_64::RBP;
pub const RETURN_ADDRESS: gimli::Register = gimli::X86_64::RA;

pub const PAGE: usize = 4096;
pub const ADDRESS_BITS: usize = 47;

/// Where the interrupted registers lie, from the stack pointer of a signal's trampoline.
pub const SIGNAL_STACK_POINTER: usize = saved_by_signal(libc::REG_RSP);
pub const SIGNAL_FRAME_POINTER: usize = saved_by_signal(libc::REG_RBP);
pub const SIGNAL_INSTRUCTION: usize = saved_by_signal(libc::REG_RIP);

const fn saved_by_signal(register: i32) -> usize {
    core::mem::offset_of!(libc::ucontext_t, uc_mcontext) + register as usize * 8
}

/// The registers with which a hook was entered.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Caller {
    /// Points at the return address.
    entry_stack_pointer: usize,
    pub frame_pointer: usize,
}

impl Caller {
    fn new(entry_stack_pointer: usize, frame_pointer: usize) -> Self {
        Self { entry_stack_pointer, frame_pointer }
    }

    #[inline(always)]
    pub fn return_address(self) -> usize {
        // SAFETY: only `entry_point!` makes a `Caller`, and the hook that received it is running.
        unsafe { *(self.entry_stack_pointer as *const usize) }
    }

    /// The caller's stack pointer once the hook has returned.
    #[inline(always)]
    pub fn stack_pointer(self) -> usize {
        self.entry_stack_pointer + 8
    }
}

/// Exports `$symbol`, which has `$count` arguments, as a jump to `$hook` with a [`Caller`] added.
macro_rules! entry_point {
    ($symbol:ident, 1, $hook:path) => { entry_point!(@ $symbol, "rsi", "rdx", $hook); };
    ($symbol:ident, 2, $hook:path) => { entry_point!(@ $symbol, "rdx", "rcx", $hook); };
    ($symbol:ident, 3, $hook:path) => { entry_point!(@ $symbol, "rcx", "r8", $hook); };
    ($symbol:ident, 4, $hook:path) => { entry_point!(@ $symbol, "r8", "r9", $hook); };
    // With no register left, the `Caller` goes on the stack.
    ($symbol:ident, 6, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "mov r11, rsp",
                "push 0", "push rbp", "push r11",
                ".cfi_adjust_cfa_offset 24",
                "call {hook}",
                "add rsp, 24",
                ".cfi_adjust_cfa_offset -24",
                "ret",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
    (@ $symbol:ident, $first:literal, $second:literal, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        #[allow(non_snake_case)]
        unsafe extern "C" fn $symbol() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                concat!("mov ", $first, ", rsp"),
                concat!("mov ", $second, ", rbp"),
                "jmp {hook}",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

/// What a callee may have put on the stack of its caller's: the return address and six registers.
pub const MOST_SAVED: usize = size_of::<Saved>();

/// A caller's registers, as `saving_entry_point!` pushes them.
#[repr(C)]
pub struct Saved {
    others: [usize; 5],
    frame_pointer: usize,
    return_address: usize,
}

impl Saved {
    pub fn caller(&self) -> Caller {
        Caller::new(&raw const self.return_address as usize, self.frame_pointer)
    }
}

/// Defines `$symbol(argument)` as a call of `$hook(argument, &Saved)`. The stack from there up then
/// has all that the caller holds, and nothing stale of the tracer's.
macro_rules! saving_entry_point {
    ($(#[$attribute:meta])* fn $symbol:ident($type:ty) $(-> $result:ty)?, $hook:path) => {
        $(#[$attribute])*
        #[unsafe(naked)]
        extern "C" fn $symbol(_: $type) $(-> $result)? {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15",
                "mov rsi, rsp",
                "push 0",
                ".cfi_adjust_cfa_offset 56",
                "call {hook}",
                "add rsp, 56",
                ".cfi_adjust_cfa_offset -56",
                "ret",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

/// Exports `$symbol(path, ...)` as a call of `$hook(path, list)`, with the rest as an array.
macro_rules! variadic_entry_point {
    ($symbol:ident, $hook:path) => {
        #[cfg_attr(preload, unsafe(no_mangle))]
        #[unsafe(naked)]
        unsafe extern "C" fn $symbol() {
            // The return address makes way, so that the five arguments in registers join those on
            // the stack.
            core::arch::naked_asm!(
                "pop rax",
                "push r9", "push r8", "push rcx", "push rdx", "push rsi",
                "mov rsi, rsp",
                "push rax",
                "call {hook}",
                "pop rcx",
                "add rsp, 40",
                "push rcx",
                "ret",
                hook = sym $hook,
            )
        }
    };
}

/// Calls `main`, having noted in `escape` what [`escape`] needs to return from this call.
///
/// # Safety
/// `main` must be a C `main` that takes these arguments, and `escape` must be writable.
#[unsafe(naked)]
pub unsafe extern "C" fn call_with_escape(
    count: c_int,
    arguments: *const *const c_char,
    environment: *const *const c_char,
    main: usize,
    escape: *mut usize,
) -> c_int {
    core::arch::naked_asm!(
        "push rbp", "push rbx", "push r12", "push r13", "push r14", "push r15", "push rax",
        "mov [r8], rsp",
        "call rcx",
        "mov edi, eax",
        "mov rsi, rsp",
        "jmp {escape}",
        escape = sym self::escape,
    )
}

/// # Safety
/// `to` must come from a [`call_with_escape`] that this thread is still in.
#[unsafe(naked)]
pub unsafe extern "C" fn escape(result: c_int, to: usize) -> ! {
    core::arch::naked_asm!(
        "mov eax, edi",
        "lea rsp, [rsi + 8]",
        "pop r15",
        "pop r14",
        "pop r13",
        "pop r12",
        "pop rbx",
        "pop rbp",
        "ret",
    )
}

// Two initial-exec words: reading them calls nothing, and works until the thread's last instruction.
// The first leads to the thread's state, and the second tells that it is moving a block.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".balign 8",
    ".globl heapcheck_thread_word",
    ".hidden heapcheck_thread_word",
    "heapcheck_thread_word: .zero 16",
    ".popsection",
);

#[inline(always)]
pub fn thread_word() -> usize {
    let word;
    // SAFETY: reads this thread's copy of the word defined above.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            "mov {0}, qword ptr fs:[{0}]",
            out(reg) word,
            options(nostack, readonly, preserves_flags),
        );
    }
    word
}

pub fn set_thread_word(word: usize) {
    // SAFETY: writes this thread's copy of the word defined above.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            "mov qword ptr fs:[{0}], {1}",
            out(reg) _,
            in(reg) word,
            options(nostack, preserves_flags),
        );
    }
}

/// From the thread pointer to the second word.
#[inline(always)]
pub fn moving_offset() -> isize {
    let first: isize;
    // SAFETY: reads the loader's entry for the words defined above.
    unsafe {
        asm!(
            "mov {0}, qword ptr [rip + heapcheck_thread_word@GOTTPOFF]",
            out(reg) first,
            options(nostack, pure, readonly, preserves_flags),
        );
    }
    first + 8
}

#[inline(always)]
pub fn set_moving(is_moving: bool) {
    // SAFETY: writes this thread's copy of the second word.
    unsafe {
        asm!(
            "mov qword ptr fs:[{0}], {1}",
            in(reg) moving_offset(),
            in(reg) usize::from(is_moving),
            options(nostack, preserves_flags),
        );
    }
}

#[inline(always)]
pub fn ticks() -> u64 {
    // SAFETY: every x86-64 processor has the counter.
    unsafe { core::arch::x86_64::_rdtsc() }
}

#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: a thread's descriptor begins with its own address.
    unsafe { asm!("mov {0}, qword ptr fs:[0]", out(reg) pointer, options(nostack, readonly)) };
    pointer
}

/// The kernel's own result: a negative `errno` on failure.
///
/// # Safety
/// The arguments must be valid for the system call.
pub unsafe fn system_call(number: i64, arguments: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the call, and the clobbers are those of the kernel's ABI.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") arguments[0], in("rsi") arguments[1], in("rdx") arguments[2],
            in("r10") arguments[3], in("r8") arguments[4], in("r9") arguments[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}

/// Whether the program is linked to a C++ runtime. Unlike a `dlsym` that fails, this allocates
/// nothing.
pub fn has_cxx_runtime() -> bool {
    let address: usize;
    // SAFETY: reads the loader's entry for a weak symbol.
    unsafe {
        asm!(
            ".weak __gxx_personality_v0",
            "mov {0}, qword ptr [rip + __gxx_personality_v0@GOTPCREL]",
            out(reg) address,
            options(nostack, readonly, preserves_flags),
        );
    }
    address != 0
}
