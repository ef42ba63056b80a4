//! Lists the sockets in a process's network namespace.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::net::SocketAddr;

use procfs::process::{FDTarget, Process};

/// A socket's protocol and addresses. The port of `peer` is 0 unless the socket is connected.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Socket {
    Tcp {
        local: SocketAddr,
        peer: SocketAddr,
    },
    Udp {
        local: SocketAddr,
        peer: SocketAddr,
    },
    /// The path is empty unless the socket is bound.
    Unix {
        path: String,
    },
}

/// Returns the inode of the socket that a descriptor's target names, if it names one.
pub fn inode(target: &str) -> Option<u64> {
    match target.parse() {
        Ok(FDTarget::Socket(inode)) => Some(inode),
        _ => None,
    }
}

/// Lists the sockets that a process can see, by inode. A table that cannot be read is left out.
pub fn by_inode(pid: u32) -> HashMap<u64, Socket> {
    let mut sockets = HashMap::new();
    let Ok(process) = Process::new(pid as i32) else { return sockets };
    for entry in [process.tcp(), process.tcp6()].into_iter().flatten().flatten() {
        let socket = Socket::Tcp { local: entry.local_address, peer: entry.remote_address };
        sockets.insert(entry.inode, socket);
    }
    for entry in [process.udp(), process.udp6()].into_iter().flatten().flatten() {
        let socket = Socket::Udp { local: entry.local_address, peer: entry.remote_address };
        sockets.insert(entry.inode, socket);
    }
    // The `procfs` crate cuts a path at its first space, and refuses the whole table if any
    // socket's name is not UTF-8.
    let table = std::fs::read(format!("/proc/{pid}/net/unix")).unwrap_or_default();
    sockets.extend(String::from_utf8_lossy(&table).lines().skip(1).filter_map(parse_unix_socket));
    sockets
}

/// Parses a line of `net/unix`, whose seventh field is the inode and whose remainder is the path.
fn parse_unix_socket(line: &str) -> Option<(u64, Socket)> {
    let mut fields = line.split_whitespace();
    let inode = fields.nth(6)?.parse().ok()?;
    Some((inode, Socket::Unix { path: Vec::from_iter(fields).join(" ") }))
}

#[cfg(test)]
mod tests {
    use std::net::TcpListener;
    use std::os::fd::AsRawFd;

    use super::*;
    use crate::os::process::descriptor_target;

    #[test]
    fn a_descriptor_leads_to_its_sockets_address() {
        let pid = std::process::id();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let target = descriptor_target(pid, listener.as_raw_fd() as u64).unwrap();
        let expected = Socket::Tcp {
            local: listener.local_addr().unwrap(),
            peer: "0.0.0.0:0".parse().unwrap(),
        };
        assert_eq!(by_inode(pid)[&inode(&target).unwrap()], expected);
    }

    #[test]
    fn other_descriptors_are_no_sockets() {
        for target in ["pipe:[7]", "/tmp/socket:[7]", "anon_inode:[eventfd]"] {
            assert_eq!(inode(target), None, "{target}");
        }
    }

    #[test]
    fn a_unix_sockets_path_may_have_spaces() {
        let line = "0000000000000000: 00000002 00000000 00010000 0001 01 42 /my app/control";
        let socket = Socket::Unix { path: "/my app/control".to_owned() };
        assert_eq!(parse_unix_socket(line), Some((42, socket)));
    }
}
