//! Makes the file behind a ledger and hands it to the command.
//!
//! The file is anonymous, so no folder's size limits it and nothing is left to clean up.

use core::ffi::c_int;
use core::mem::zeroed;

use super::kernel::{Descriptor, call};
use super::modules;
use crate::ledger::CAPACITY;
use crate::protocol::{LONGEST_TRACER_PATH, SOCKET_SUFFIX};

/// A sparse file that cannot shrink under its reader, and its size.
pub fn create_file() -> Option<(Descriptor, usize)> {
    let flags = (libc::MFD_CLOEXEC | libc::MFD_ALLOW_SEALING) as usize;
    let name = c"heapcheck-ledger".as_ptr() as usize;
    let mut limits = [usize::MAX; 2];
    // SAFETY: the name is a C string, `limits` has the layout of `rlimit`, and the file is ours.
    unsafe {
        let file = Descriptor(call(libc::SYS_memfd_create, [name, flags]).ok()?);
        // Passing the limit on file sizes would raise `SIGXFSZ`.
        let resource = libc::RLIMIT_FSIZE as usize;
        call(libc::SYS_getrlimit, [resource, &raw mut limits as usize]).ok()?;
        let size = CAPACITY.min(limits[0]);
        call(libc::SYS_ftruncate, [file.0, size]).ok()?;
        let seal = [file.0, libc::F_ADD_SEALS as usize, libc::F_SEAL_SHRINK as usize];
        call(libc::SYS_fcntl, seal).ok()?;
        Some((file, size))
    }
}

#[repr(C)]
struct PassedDescriptor {
    header: libc::cmsghdr,
    descriptor: c_int,
}

/// Sends the file to the socket beside the tracer. It does not wait for the command.
pub fn send(file: &Descriptor) -> Option<()> {
    let tracer = modules::tracer_path().filter(|path| path.len() <= LONGEST_TRACER_PATH)?;
    // SAFETY: zeroes are valid for these C structures.
    let (mut address, mut passed, mut message): (
        libc::sockaddr_un,
        PassedDescriptor,
        libc::msghdr,
    ) = unsafe { zeroed() };
    address.sun_family = libc::AF_UNIX as _;
    let path = tracer.iter().chain(SOCKET_SUFFIX.as_bytes());
    for (cell, &byte) in address.sun_path.iter_mut().zip(path) {
        *cell = byte as _;
    }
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

    let kind = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as usize;
    // SAFETY: every pointer is to a local that outlives the calls.
    unsafe {
        let socket = Descriptor(call(libc::SYS_socket, [libc::AF_UNIX as usize, kind]).ok()?);
        let to = [socket.0, &raw const address as usize, size_of_val(&address)];
        call(libc::SYS_connect, to).ok()?;
        let sent = [socket.0, &raw const message as usize, libc::MSG_NOSIGNAL as usize];
        call(libc::SYS_sendmsg, sent).ok().map(drop)
    }
}
