//! Makes system calls directly, so that `errno` stays and no cancellation point is reached.

use core::ffi::{CStr, c_int};
use core::ptr::NonNull;
use core::sync::atomic::AtomicU32;

use super::arch;
use super::mapping_list::MAPPINGS;

/// The error number of a system call.
pub type Errno = c_int;

/// Makes a system call, and repeats it if a signal interrupts it.
///
/// # Safety
/// The arguments must be valid for the system call.
pub unsafe fn syscall<const N: usize>(number: i64, used: [usize; N]) -> Result<usize, Errno> {
    let mut arguments = [0; 6];
    arguments[..N].copy_from_slice(&used);
    loop {
        // SAFETY: the caller guarantees the arguments, and the kernel ignores the unused ones.
        match unsafe { arch::system_call(number, arguments) } {
            result if result == -(libc::EINTR as isize) && number != libc::SYS_close => {}
            result @ -4095..0 => return Err(-result as Errno),
            result => return Ok(result as usize),
        }
    }
}

/// A file descriptor of the tracer's own, which is closed when it is dropped.
pub struct OwnedFd(pub usize);

impl OwnedFd {
    /// Opens a file for reading.
    pub fn open(path: &CStr) -> Option<Self> {
        let flags = (libc::O_RDONLY | libc::O_CLOEXEC) as usize;
        let arguments = [libc::AT_FDCWD as usize, path.as_ptr() as usize, flags];
        // SAFETY: the path is a C string.
        unsafe { syscall(libc::SYS_openat, arguments) }.ok().map(Self)
    }

    /// Fills `buffer`, and returns the number of bytes read, or 0 at the end and on failure.
    pub fn read(&self, buffer: &mut [u8]) -> usize {
        let arguments = [self.0, buffer.as_mut_ptr() as usize, buffer.len()];
        // SAFETY: the kernel writes within the buffer.
        unsafe { syscall(libc::SYS_read, arguments) }.unwrap_or(0)
    }
}

impl Drop for OwnedFd {
    fn drop(&mut self) {
        // SAFETY: the descriptor is ours.
        let _ = unsafe { syscall(libc::SYS_close, [self.0]) };
    }
}

/// Maps zeroed memory for the tracer's own use, which a forked child finds zeroed again.
pub fn map_private<T>(bytes: usize) -> Option<NonNull<T>> {
    let protection = (libc::PROT_READ | libc::PROT_WRITE) as usize;
    let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE) as usize;
    // SAFETY: a new mapping, at an address that the kernel chooses.
    let start =
        unsafe { syscall(libc::SYS_mmap, [0, bytes, protection, flags, usize::MAX]) }.ok()?;
    // SAFETY: the range is that mapping.
    unsafe {
        // Opening the ledger has shown that the kernel supports this.
        let _ = advise(start, bytes, libc::MADV_WIPEONFORK);
        // These mappings are sparse: a huge page would make them cost their whole size.
        let _ = advise(start, bytes, libc::MADV_NOHUGEPAGE);
    }
    MAPPINGS.list.add(start, bytes);
    NonNull::new(start as *mut T)
}

/// Removes a mapping.
///
/// # Safety
/// The range must be the tracer's, and no longer in use.
pub unsafe fn unmap<T>(start: *mut T, bytes: usize) {
    MAPPINGS.list.forget(start as usize);
    // SAFETY: the caller guarantees that nothing uses the range.
    let _ = unsafe { syscall(libc::SYS_munmap, [start as usize, bytes]) };
}

/// Calls `madvise`.
///
/// # Safety
/// The advice must not discard anything that is in use.
pub unsafe fn advise(start: usize, bytes: usize, advice: c_int) -> Result<usize, Errno> {
    // SAFETY: the caller guarantees that the advice suits the range.
    unsafe { syscall(libc::SYS_madvise, [start, bytes, advice as usize]) }
}

/// Returns whether the page that holds `address` can be read, without risking a fault.
pub fn is_readable(address: usize) -> bool {
    let page = address & !(arch::SMALLEST_PAGE - 1);
    // SAFETY: the kernel copies the signal set first, then rejects the operation and does nothing.
    let result = unsafe { syscall(libc::SYS_rt_sigprocmask, [usize::MAX, page, 0, 8]) };
    page != 0 && result != Err(libc::EFAULT)
}

/// Reads the word at `address`, if all of it is readable.
pub fn read_word(address: usize) -> Option<usize> {
    let is_whole = is_readable(address) && is_readable(address + 7);
    // SAFETY: the kernel has just confirmed the pages of the word's first and last byte.
    is_whole.then(|| unsafe { (address as *const usize).read_unaligned() })
}

/// Calls `getpid`, `getppid` or `gettid`.
fn get_id(number: i64) -> u32 {
    // SAFETY: the calls for ids take no arguments.
    unsafe { syscall(number, []) }.unwrap_or(0) as u32
}

pub fn process_id() -> u32 {
    get_id(libc::SYS_getpid)
}

pub fn parent_id() -> u32 {
    get_id(libc::SYS_getppid)
}

pub fn thread_id() -> u32 {
    get_id(libc::SYS_gettid)
}

/// Returns whether the kernel no longer knows a thread of a process.
pub fn thread_has_ended(process: u32, thread: u32) -> bool {
    // SAFETY: signal 0 is not delivered.
    unsafe { syscall(libc::SYS_tgkill, [process as usize, thread as usize, 0]) == Err(libc::ESRCH) }
}

/// Lets other threads run.
pub fn yield_now() {
    // SAFETY: the call takes no arguments.
    let _ = unsafe { syscall(libc::SYS_sched_yield, []) };
}

/// Sleeps for less than a second.
pub fn sleep(nanoseconds: i64) {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: nanoseconds };
    // SAFETY: the time is valid, and takes what is left of it when a signal interrupts.
    let _ = unsafe { syscall(libc::SYS_nanosleep, [&raw mut time as usize; 2]) };
}

/// Sleeps while `word` is `value`, for a second at most. It may return early.
pub fn futex_wait(word: &AtomicU32, value: u32) {
    let limit = libc::timespec { tv_sec: 1, tv_nsec: 0 };
    futex(word, libc::FUTEX_WAIT, value, Some(&limit));
}

/// Wakes all that sleep on `word`, in any process.
pub fn futex_wake(word: &AtomicU32) {
    futex(word, libc::FUTEX_WAKE, i32::MAX as u32, None);
}

fn futex(word: &AtomicU32, operation: c_int, value: u32, limit: Option<&libc::timespec>) {
    let limit = limit.map_or(0, |limit| &raw const *limit as usize);
    let arguments = [word.as_ptr() as usize, operation as usize, value as usize, limit, 0, 0];
    // The call is not repeated after a signal, because its time limit would start again.
    // SAFETY: the word and the limit are live.
    unsafe { arch::system_call(libc::SYS_futex, arguments) };
}

/// A guard that blocks all signals except those of faults.
pub struct BlockedSignals {
    previous_mask: u64,
}

impl BlockedSignals {
    pub fn new() -> Self {
        let faults = 1 << (libc::SIGSEGV - 1) | 1 << (libc::SIGBUS - 1) | 1 << (libc::SIGSYS - 1);
        Self { previous_mask: Self::change_mask(libc::SIG_BLOCK, !faults) }
    }

    /// Changes this thread's signal mask, and returns the previous one.
    fn change_mask(how: i32, signals: u64) -> u64 {
        let mut before = 0u64;
        let arguments = [how as usize, &raw const signals as usize, &raw mut before as usize, 8];
        // SAFETY: the kernel reads one word, and fills the other.
        let _ = unsafe { syscall(libc::SYS_rt_sigprocmask, arguments) };
        before
    }
}

impl Drop for BlockedSignals {
    fn drop(&mut self) {
        Self::change_mask(libc::SIG_SETMASK, self.previous_mask);
    }
}
