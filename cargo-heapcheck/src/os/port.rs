//! Reserves loopback ports for the processes of a loop.

#![forbid(unsafe_code)]

use std::hash::{BuildHasher, RandomState};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

/// The ports to choose from. They lie below those that the kernel gives to outgoing connections,
/// which a loop's steps make by the thousand.
const RANGE: std::ops::Range<u16> = 20_000..32_000;

const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// A port that is free, and that no other loop on this machine gets while this lives.
pub struct Port {
    pub number: u16,
    /// An abstract socket that is named after the port. Only one process can bind that name.
    _claim: UnixDatagram,
}

impl Port {
    /// Reserves a free port, chosen at random.
    pub fn reserve() -> io::Result<Self> {
        let first = RandomState::new().hash_one(()) as usize % RANGE.len();
        let port = RANGE.cycle().skip(first).take(RANGE.len()).find_map(Self::claim);
        port.ok_or_else(|| io::Error::other("no loopback port is free"))
    }

    fn claim(number: u16) -> Option<Self> {
        let name = SocketAddr::from_abstract_name(format!("heapcheck-port-{number}")).ok()?;
        let claim = UnixDatagram::bind_addr(&name).ok()?;
        if is_taken(number) {
            return None;
        }
        Some(Self { number, _claim: claim })
    }
}

/// Whether something is bound to a loopback port.
pub fn is_taken(port: u16) -> bool {
    LOOPBACK.iter().any(|&host| {
        TcpListener::bind((host, port)).is_err_and(|error| error.kind() == ErrorKind::AddrInUse)
    })
}

/// Whether a connection to a loopback port succeeds.
pub fn accepts(port: u16) -> bool {
    LOOPBACK.iter().any(|&host| {
        TcpStream::connect_timeout(&(host, port).into(), Duration::from_secs(1)).is_ok()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reserved_ports_differ_though_nothing_listens_on_them() {
        let ports: Vec<Port> = (0..400).map(|_| Port::reserve().unwrap()).collect();
        assert_eq!(
            std::collections::BTreeSet::from_iter(ports.iter().map(|port| port.number)).len(),
            400
        );
    }
}
