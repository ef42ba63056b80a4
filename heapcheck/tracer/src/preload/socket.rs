//! Talks to the command over a Unix socket.

use super::kernel::{OwnedFd, syscall};

/// Connects to the socket whose path is made of two parts.
pub fn connect(start: &[u8], end: &str) -> Option<OwnedFd> {
    let mut address = libc::sockaddr_un { sun_family: libc::AF_UNIX as _, sun_path: [0; 108] };
    for (cell, &byte) in address.sun_path.iter_mut().zip(start.iter().chain(end.as_bytes())) {
        *cell = byte as _;
    }
    let kind = (libc::SOCK_STREAM | libc::SOCK_CLOEXEC) as usize;
    // SAFETY: the call takes only numbers.
    let socket =
        OwnedFd(unsafe { syscall(libc::SYS_socket, [libc::AF_UNIX as usize, kind]) }.ok()?);
    let arguments = [socket.0, &raw const address as usize, size_of_val(&address)];
    // SAFETY: the pointer and the size are those of `address`.
    unsafe { syscall(libc::SYS_connect, arguments) }.ok()?;
    Some(socket)
}

/// Makes [`receive`] fail once nothing has come for so long.
pub fn limit_waits(socket: &OwnedFd, seconds: i64) -> Option<()> {
    let limit = libc::timeval { tv_sec: seconds, tv_usec: 0 };
    let (level, option) = (libc::SOL_SOCKET as usize, libc::SO_RCVTIMEO as usize);
    let arguments = [socket.0, level, option, &raw const limit as usize, size_of_val(&limit)];
    // SAFETY: the pointer and the size are those of `limit`.
    unsafe { syscall(libc::SYS_setsockopt, arguments) }.ok().map(drop)
}

/// Sends all of `bytes`. A closed socket raises no signal.
pub fn send(socket: &OwnedFd, mut bytes: &[u8]) -> Option<()> {
    while !bytes.is_empty() {
        let arguments =
            [socket.0, bytes.as_ptr() as usize, bytes.len(), libc::MSG_NOSIGNAL as usize];
        // SAFETY: the kernel reads within the slice.
        bytes = bytes.get(unsafe { syscall(libc::SYS_sendto, arguments) }.ok()?..)?;
    }
    Some(())
}

/// Fills all of `buffer`, unless the socket closes first.
pub fn receive(socket: &OwnedFd, mut buffer: &mut [u8]) -> Option<()> {
    while !buffer.is_empty() {
        let count = socket.read(buffer);
        buffer = buffer.get_mut(count..).filter(|_| count > 0)?;
    }
    Some(())
}
