//! Makes the file behind a ledger and hands it to the command.
//!
//! The file is anonymous, so no folder's size limits it and nothing is left to clean up.

use core::ffi::c_int;
use core::mem::zeroed;

use super::kernel::{OwnedFd, syscall};
use super::{loader, socket};
use crate::ledger::CAPACITY;
use crate::protocol::{LONGEST_TRACER_PATH, SOCKET_SUFFIX};

/// Creates a sparse file that cannot shrink under its reader, and returns it with its size.
pub fn create() -> Option<(OwnedFd, usize)> {
    let flags = (libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) as usize;
    let name = c"heapcheck-ledger".as_ptr() as usize;
    // SAFETY: the name is a C string.
    let file = OwnedFd(unsafe { syscall(libc::SYS_memfd_create, [name, flags]) }.ok()?);
    // Passing the limit on file sizes would raise `SIGXFSZ`.
    let size = CAPACITY.min(file_size_limit()?);
    let seal = [file.0, libc::F_ADD_SEALS as usize, libc::F_SEAL_SHRINK as usize];
    // SAFETY: both calls take only numbers, and change only the new file.
    unsafe {
        syscall(libc::SYS_ftruncate, [file.0, size]).ok()?;
        syscall(libc::SYS_fcntl, seal).ok()?;
    }
    Some((file, size))
}

fn file_size_limit() -> Option<usize> {
    let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    let arguments = [0, libc::RLIMIT_FSIZE as usize, 0, &raw mut limit as usize];
    // SAFETY: the kernel writes one `rlimit`.
    unsafe { syscall(libc::SYS_prlimit64, arguments) }.ok()?;
    Some(limit.rlim_cur as usize)
}

/// The control message that passes one descriptor over a socket.
#[repr(C)]
struct PassedDescriptor {
    header: libc::cmsghdr,
    descriptor: c_int,
}

/// Sends the file to the socket beside the tracer. It does not wait for the command.
pub fn send(file: &OwnedFd) -> Option<()> {
    let tracer = loader::tracer_path().filter(|path| path.len() <= LONGEST_TRACER_PATH)?;
    let socket = socket::connect(tracer, SOCKET_SUFFIX)?;
    // SAFETY: these C structures consist of integers and pointers, for which zero is valid.
    let (mut passed, mut message): (PassedDescriptor, libc::msghdr) = unsafe { zeroed() };
    passed.header.cmsg_len = size_of::<libc::cmsghdr>() + size_of::<c_int>();
    passed.header.cmsg_level = libc::SOL_SOCKET;
    passed.header.cmsg_type = libc::SCM_RIGHTS;
    passed.descriptor = file.0 as c_int;
    let mut byte = 0u8;
    let mut data = libc::iovec { iov_base: (&raw mut byte).cast(), iov_len: 1 };
    message.msg_iov = &raw mut data;
    message.msg_iovlen = 1;
    message.msg_control = (&raw mut passed).cast();
    message.msg_controllen = size_of::<PassedDescriptor>();
    let arguments = [socket.0, &raw const message as usize, libc::MSG_NOSIGNAL as usize];
    // SAFETY: the message points only to locals, which outlive the call.
    unsafe { syscall(libc::SYS_sendmsg, arguments) }.ok()?;
    Some(())
}
