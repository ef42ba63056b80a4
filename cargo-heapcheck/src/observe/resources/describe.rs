//! Says what a resource is: a descriptor's path or socket, a thread's or a child's name.

use std::collections::HashMap;
use std::net::SocketAddr;

use heapcheck_tracer::ledger::resources::{CHILDREN, FDS, THREADS};

use super::entry::thread_id;
use super::held::HeldResource;
use crate::model::resource_kinds::BUILT_IN;
use crate::model::resources::Description;
use crate::os::memory::Memory;
use crate::os::process::{self, Identity};
use crate::os::sockets::{self, Socket};

/// A source of descriptions, which reads each process's tables of sockets only once.
#[derive(Default)]
pub struct Describer {
    /// The sockets by pid, and then by inode.
    sockets: HashMap<u32, HashMap<u64, Socket>>,
}

impl Describer {
    pub fn describe(&mut self, held: &HeldResource) -> Description {
        let HeldResource { pid, handle, .. } = *held;
        let Some(kind) = BUILT_IN.iter().position(|&name| *name == *held.kind) else {
            return Description::Handle(handle);
        };
        match kind as u32 {
            FDS => Description::Descriptor { number: handle, target: self.target(pid, handle) },
            THREADS => match thread_name(held) {
                Some(name) => Description::RunningThread { name },
                None => Description::UnjoinedThread,
            },
            CHILDREN => Description::Child {
                name: process::name(handle as u32).unwrap_or_default(),
                pid: handle,
                is_running: Identity::of(handle as u32).is_some(),
            },
            _ => Description::Mapping { address: handle, length: held.extent },
        }
    }

    /// Says what a descriptor refers to. Returns `None` if it has been closed.
    fn target(&mut self, pid: u32, descriptor: u64) -> Option<String> {
        let target = process::descriptor_target(pid, descriptor)?;
        let Some(inode) = sockets::inode(&target) else { return Some(target) };
        let sockets = self.sockets.entry(pid).or_insert_with(|| sockets::by_inode(pid));
        Some(sockets.get(&inode).map_or(target, describe_socket))
    }
}

/// Returns the name of a thread, or `None` if the thread has ended.
fn thread_name(held: &HeldResource) -> Option<String> {
    // The handle is the kernel's id if the tracer did not see the thread start, else a `pthread_t`.
    let id = if held.serial == 0 {
        held.handle as u32
    } else {
        thread_id(&Memory::open(held.pid).ok()?, held.handle)?
    };
    process::thread_name(held.pid, id)
}

fn describe_socket(socket: &Socket) -> String {
    match socket {
        Socket::Tcp { local, peer } => describe_addresses("TCP", local, peer),
        Socket::Udp { local, peer } => describe_addresses("UDP", local, peer),
        Socket::Unix { path } if path.is_empty() => "Unix socket".to_owned(),
        Socket::Unix { path } => format!("Unix socket {path}"),
    }
}

fn describe_addresses(protocol: &str, local: &SocketAddr, peer: &SocketAddr) -> String {
    if peer.port() == 0 {
        format!("{protocol} {local}")
    } else {
        format!("{protocol} {local} to {peer}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_socket_is_described_with_the_addresses_that_it_has() {
        let address = |text: &str| text.parse().unwrap();
        let listening = Socket::Tcp { local: address("[::1]:80"), peer: address("[::]:0") };
        assert_eq!(describe_socket(&listening), "TCP [::1]:80");
        let connected =
            Socket::Udp { local: address("127.0.0.1:9"), peer: address("127.0.0.1:53") };
        assert_eq!(describe_socket(&connected), "UDP 127.0.0.1:9 to 127.0.0.1:53");
        assert_eq!(describe_socket(&Socket::Unix { path: String::new() }), "Unix socket");
        assert_eq!(describe_socket(&Socket::Unix { path: "@bus".into() }), "Unix socket @bus");
    }
}
