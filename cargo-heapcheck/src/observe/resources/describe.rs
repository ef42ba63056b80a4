//! Says what a resource is: a descriptor's path or socket, a thread's or a child's name.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use super::HeldResource;
use crate::model::resource_kinds::BUILT_IN;
use crate::model::resources::Description;
use crate::os::process::Identity;

#[derive(Default)]
pub struct Describer {
    /// By the process, and the socket's inode.
    sockets: HashMap<u32, HashMap<String, String>>,
}

impl Describer {
    pub fn describe(&mut self, held: &HeldResource) -> Description {
        let HeldResource { pid, handle, .. } = *held;
        let read =
            |path: String| fs::read_to_string(path).ok().map(|text| text.trim_end().to_owned());
        match BUILT_IN.iter().position(|&name| *name == *held.kind) {
            Some(0) => {
                Description::Descriptor { number: handle, target: self.descriptor(pid, handle) }
            }
            Some(1) => {
                let memory = || crate::observe::memory::Memory::open(pid).ok();
                let id = if held.serial == 0 {
                    Some(handle)
                } else {
                    memory().and_then(|it| it.word(handle.wrapping_add(super::THREAD_ID)))
                };
                match id.and_then(|id| read(format!("/proc/{pid}/task/{}/comm", id as u32))) {
                    Some(name) => Description::RunningThread { name },
                    None => Description::UnjoinedThread,
                }
            }
            Some(2) => Description::Child {
                name: read(format!("/proc/{handle}/comm")).unwrap_or_default(),
                pid: handle,
                is_running: Identity::of(handle as u32).is_some(),
            },
            Some(_) => Description::Mapping { address: handle, length: held.extent },
            None => Description::Handle(handle),
        }
    }

    fn descriptor(&mut self, pid: u32, descriptor: u64) -> Option<String> {
        let target = fs::read_link(format!("/proc/{pid}/fd/{descriptor}"))
            .ok()?
            .to_string_lossy()
            .into_owned();
        let inode = target.strip_prefix("socket:[").and_then(|rest| rest.strip_suffix(']'));
        let socket = inode
            .and_then(|inode| self.sockets.entry(pid).or_insert_with(|| sockets(pid)).get(inode));
        Some(socket.cloned().unwrap_or(target))
    }
}

fn sockets(pid: u32) -> HashMap<String, String> {
    let mut sockets = HashMap::new();
    for table in ["tcp", "tcp6", "udp", "udp6", "unix"] {
        let text = fs::read(format!("/proc/{pid}/net/{table}")).unwrap_or_default();
        sockets.extend(
            String::from_utf8_lossy(&text).lines().skip(1).filter_map(|line| socket(table, line)),
        );
    }
    sockets
}

/// Its inode, and its description.
fn socket(table: &str, line: &str) -> Option<(String, String)> {
    let fields = Vec::from_iter(line.split_whitespace());
    if table == "unix" {
        return Some((
            (*fields.get(6)?).to_owned(),
            format!("Unix socket {}", fields[7..].join(" ")).trim_end().to_owned(),
        ));
    }
    let (own, peer) = (address(fields.get(1)?)?, address(fields.get(2)?)?);
    let to = if peer.port() == 0 { String::new() } else { format!(" to {peer}") };
    Some((
        (*fields.get(9)?).to_owned(),
        format!("{} {own}{to}", table.trim_end_matches('6').to_uppercase()),
    ))
}

/// The kernel writes each four bytes of an address as a number of this processor.
fn address(text: &str) -> Option<SocketAddr> {
    let (host, port) = text.split_once(':')?;
    let word = |digits: &[u8]| {
        Some(u32::from_str_radix(std::str::from_utf8(digits).ok()?, 16).ok()?.to_ne_bytes())
    };
    let bytes = host.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let host = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
        .ok()?;
    Some(SocketAddr::new(host, u16::from_str_radix(port, 16).ok()?))
}
