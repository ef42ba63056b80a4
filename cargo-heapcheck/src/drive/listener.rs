//! The socket at which one check's processes hand in their ledgers.

use std::ffi::OsString;
use std::fs;
use std::io::{ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context as _, Result};
use heapcheck_tracer::protocol::{SOCKET_SUFFIX, TRACER_SUFFIX, TracerOptions, WATCHED_SUFFIX};
use rustix::io::Errno;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags};

use super::scratch;
use super::session::Context;
use crate::observe::ledger::Ledger;
use crate::observe::sink::LedgerSink;
use crate::observe::sites::CallTree;
use crate::os::watchdog::Watchdog;

pub struct LedgerListener {
    tracer: PathBuf,
    socket: PathBuf,
    listener: UnixListener,
    /// Connections whose ledger is still on its way, with the sender's pid.
    waiting: Vec<(u32, UnixStream)>,
    /// The recorder gets each ledger too.
    sink: Option<Rc<dyn LedgerSink>>,
    /// The stacks of the check, which the sites of each ledger go into.
    pub calls: CallTree,
    pub watchdog: Arc<Watchdog>,
}

/// The link that makes the programs below a folder wait at their exits, for as long as it exists.
pub struct Watched {
    pub folder: PathBuf,
    link: PathBuf,
}

impl Drop for Watched {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.link);
    }
}

impl LedgerListener {
    pub fn open(context: &Context, options: TracerOptions) -> Result<Self> {
        let record = context.sink.as_ref().is_some_and(|sink| sink.needs_events());
        Self::at(
            context.session.scratch.new_tracer_path(TracerOptions { record, ..options })?,
            context,
        )
    }

    /// Listens beside the tracer at a path.
    pub fn at(tracer: PathBuf, context: &Context) -> Result<Self> {
        let (scratch, sink) = (context.session.scratch, context.sink.clone());
        let socket = PathBuf::from(format!("{}{SOCKET_SUFFIX}", tracer.display()));
        let listener = scratch::listen(&socket)?;
        listener.set_nonblocking(true)?;
        Ok(Self {
            tracer,
            socket,
            listener,
            waiting: Vec::new(),
            sink,
            calls: context.calls.clone(),
            watchdog: Arc::clone(&scratch.watchdog),
        })
    }

    pub fn watch(&self, folder: PathBuf) -> Result<Watched> {
        let link = PathBuf::from(format!("{}{WATCHED_SUFFIX}", self.tracer.display()));
        std::os::unix::fs::symlink(folder.join(""), &link)
            .with_context(|| format!("cannot create {}", link.display()))?;
        Ok(Watched { folder, link })
    }

    /// Returns `LD_PRELOAD` for the first process, with this tracer in place of any outer one.
    pub fn preload(&self, existing: Option<&OsString>) -> String {
        let existing = existing.map(|value| value.to_string_lossy()).unwrap_or_default();
        let others = existing
            .split([':', ' '])
            .filter(|path| !path.is_empty() && !path.ends_with(TRACER_SUFFIX));
        Vec::from_iter([&*self.tracer.to_string_lossy()].into_iter().chain(others)).join(":")
    }

    /// Returns a descriptor that is readable when there may be something to receive.
    pub fn source(&self) -> BorrowedFd<'_> {
        self.waiting.first().map_or(self.listener.as_fd(), |(_, stream)| stream.as_fd())
    }

    /// Returns the next ledger that has arrived, and its process's id.
    pub fn receive(&mut self) -> Result<Option<(u32, Ledger)>> {
        let mut next = 0;
        loop {
            if next == self.waiting.len() {
                match self.listener.accept() {
                    Ok((stream, _)) => self.waiting.push((sender(&stream)?, stream)),
                    Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(None),
                    Err(error) => {
                        return Err(error).context("cannot accept a traced process's ledger");
                    }
                }
            }
            match read_descriptor(&self.waiting[next].1) {
                Err(Errno::AGAIN | Errno::INTR) => next += 1,
                received => {
                    let (pid, _) = self.waiting.remove(next);
                    // If there is none, the sender was killed between connecting and sending.
                    if let Some(file) =
                        received.context("cannot receive a traced process's ledger")?
                    {
                        if let Some(sink) = &self.sink {
                            sink.add(pid, Ledger::open(file.try_clone()?)?);
                        }
                        return Ok(Some((pid, Ledger::open(file)?)));
                    }
                }
            }
        }
    }
}

impl Drop for LedgerListener {
    fn drop(&mut self) {
        // Whatever stays goes with the scratch folder.
        let _ = fs::remove_file(&self.socket);
        let _ = fs::remove_file(&self.tracer);
    }
}

fn sender(stream: &UnixStream) -> Result<u32> {
    Ok(rustix::net::sockopt::socket_peercred(stream)?.pid.as_raw_pid() as u32)
}

fn read_descriptor(stream: &UnixStream) -> Result<Option<OwnedFd>, Errno> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
    let received =
        rustix::net::recvmsg(stream, &mut [IoSliceMut::new(&mut [0])], &mut control, flags)?;
    let file = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut files) => files.next(),
        _ => None,
    });
    // The kernel drops a descriptor for which we have no room.
    if file.is_none() && received.bytes > 0 { Err(Errno::MFILE) } else { Ok(file) }
}
