//! Loads the tracer into a running process, and patches that process's allocators.

use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use heapcheck_tracer::patch::{Attaching, JUMP_BYTES, MOST_MODULES};

use super::detach;
use super::islands::Patched;
use super::target::Target;
use crate::drive::listener::LedgerListener;
use crate::drive::process_tree::TracedProcess;
use crate::drive::scratch::Visiting;
use crate::drive::session::Context;
use crate::model::error::{MeasureError, Unattachable};
use crate::observe::binaries::Binaries;
use crate::observe::entry_points::{EntryPoints, Hooks};
use crate::observe::executable;
use crate::os::guard::Guard;
use crate::os::injection::{self, Hazard};
use crate::os::memory::Memory;
use crate::os::process::Identity;
use crate::os::{interrupt, ptrace};

/// How long the thread may take to load the tracer.
const LOADING: Duration = Duration::from_secs(10);

/// A process with the tracer in it. Dropping this takes the tracer out.
pub struct Attachment<'a> {
    pub process: TracedProcess,
    /// The longest that attaching has stopped the process, or kept one of its threads.
    pub pause: Duration,
    /// Whether the process has no allocator but glibc's that could be patched.
    pub is_glibc: bool,
    memory: Memory,
    /// An address that can be read until the process ends, or executes another program.
    patched_at: u64,
    binaries: Binaries<'a>,
    guard: Guard,
}

/// The allocator of one module, which has an address in it.
struct Plan {
    address: u64,
    entry_points: EntryPoints,
    is_libc: bool,
}

impl<'a> Attachment<'a> {
    pub fn to(
        pid: u32,
        ignores_seccomp: bool,
        context: &Context<'a>,
    ) -> Result<Self, MeasureError> {
        let refusal = |why| MeasureError::CannotAttach { pid, why };
        let forbidden =
            || refusal(Unattachable::Forbidden { cause: ptrace::what_forbids_attaching(pid) });
        let identity = Identity::of(pid).ok_or_else(forbidden)?;
        let binaries = Binaries::new(context.session.symbols);
        let mut target = Target::open(pid, &binaries)?;
        match injection::hazard(pid) {
            Some(Hazard::ShadowStack) => return Err(refusal(Unattachable::ShadowStack)),
            Some(Hazard::Seccomp) if !ignores_seccomp => {
                return Err(refusal(Unattachable::Seccomp));
            }
            _ => {}
        }
        if ptrace::is_stopped_by_signal(pid) {
            return Err(refusal(Unattachable::Stopped));
        }
        if target.memory.layout()?.iter().any(|mapping| mapping.is_preloaded_tracer()) {
            return Err(refusal(Unattachable::Traced));
        }
        let plans = plans(&target)?;
        let guard = Guard::start(identity)?.ok_or_else(|| refusal(Unattachable::Traced))?;
        let visiting =
            Visiting::new(pid).map_err(|cause| refusal(Unattachable::NoFolder { cause }))?;
        let mut listener = LedgerListener::at(visiting.tracer.clone(), context)?;

        // The guard of an earlier command may have been killed too.
        detach::unpatch(&mut target)?;
        target.start_tracer(Some(visiting.path_within.as_os_str().as_encoded_bytes()))?;
        let start = Instant::now();
        let not_loaded = || refusal(Unattachable::NotLoaded);
        let mut stream = accept(&visiting.socket)?.ok_or_else(not_loaded)?;
        let patches = make_islands(&mut stream, &plans).map_err(|_| not_loaded())?;
        let loading = start.elapsed();
        let (_, ledger) = listener.receive()?.ok_or_else(not_loaded)?;
        patch(&mut target, &patches)?;

        let Target { memory, longest_pause, .. } = target;
        let attachment = Self {
            process: TracedProcess::new(pid, ledger, 1, &context.calls),
            pause: longest_pause + loading,
            is_glibc: plans.iter().all(|plan| plan.is_libc),
            patched_at: patches.first().map_or(0, |patched| patched.function),
            memory,
            binaries,
            guard,
        };
        attachment.find_files();
        Ok(attachment)
    }

    /// Opens the files of its modules as it sees them, also those that it has loaded since.
    pub fn find_files(&self) {
        if let Ok(mappings) = self.memory.layout() {
            self.binaries.stand_in_for(self.process.pid, &self.memory, &mappings);
        }
    }

    pub fn has_ended(&self) -> bool {
        !self.process.is_running() || self.memory.word(self.patched_at).is_none()
    }

    /// Takes the tracer out, and tells whether that has succeeded.
    pub fn detach(&mut self) -> bool {
        self.guard.finish()
    }
}

fn plans(target: &Target) -> Result<Vec<Plan>, MeasureError> {
    let mut plans = Vec::new();
    for module in target.modules.0.iter().filter(|module| !module.binary.module.is_tracer()) {
        let (elf, path) = (&module.binary.elf, &module.binary.module.path);
        if crate::observe::elf::is_program(elf)
            && let Err(error @ MeasureError::Sanitized { .. }) = executable::inspect(path)
        {
            return Err(error);
        }
        let entry_points = EntryPoints::of(elf, path, Hooks::OnlyPatches)?;
        if entry_points.count() > 0 {
            plans.push(Plan {
                address: module.range.start,
                entry_points,
                is_libc: target.is_libc(module),
            });
        }
    }
    if plans.len() > MOST_MODULES {
        return Err(MeasureError::CannotAttach { pid: target.pid, why: Unattachable::NotLoaded });
    }
    Ok(plans)
}

fn accept(socket: &UnixListener) -> Result<Option<UnixStream>, MeasureError> {
    let start = Instant::now();
    socket.set_nonblocking(true)?;
    while start.elapsed() < LOADING {
        match socket.accept() {
            Ok((stream, _)) => return Ok(Some(stream)),
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => interrupt::check()?,
            Err(error) => return Err(error.into()),
        }
        std::thread::sleep(start.elapsed() / 8);
    }
    Ok(None)
}

/// Has the tracer map an island for each plan, and returns the patches in those.
fn make_islands(stream: &mut UnixStream, plans: &[Plan]) -> io::Result<Vec<Patched>> {
    let send = |stream: &mut UnixStream, words: [u64; 2]| {
        stream.write_all(words.map(u64::to_ne_bytes).as_flattened())
    };
    stream.set_read_timeout(Some(LOADING))?;
    let start: Attaching = [plans.iter().all(|plan| plan.is_libc).into(), plans.len() as u64];
    send(stream, start)?;
    let mut patches = Vec::new();
    for Plan { address, entry_points, .. } in plans {
        send(stream, [*address, entry_points.count() as u64])?;
        let mut placement = [[0; 8]; 2];
        stream.read_exact(placement.as_flattened_mut())?;
        let placement @ [_, address] = placement.map(u64::from_ne_bytes);
        let island = entry_points.island(placement).ok_or(io::ErrorKind::InvalidData)?;
        stream.write_all(&island)?;
        patches.extend(Patched::all_in(&island, address));
    }
    stream.read_exact(&mut [0])?;
    if patches.len() != plans.iter().map(|plan| plan.entry_points.count()).sum::<usize>() {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(patches)
}

/// Writes the jumps, at a moment when no thread is within the bytes that they replace.
fn patch(target: &mut Target, patches: &[Patched]) -> Result<(), MeasureError> {
    if patches.iter().any(|patched| patched.start(&target.memory) != Some(patched.own_bytes)) {
        return Err(MeasureError::CannotAttach { pid: target.pid, why: Unattachable::ChangedCode });
    }
    let file = target.memory.open_for_writing()?;
    let is_replaced = |frame: &u64| {
        patches.iter().any(|patched| frame.wrapping_sub(patched.function) < JUMP_BYTES as u64)
    };
    target.when_stopped(|target, threads, _| {
        // A handler's frames do not show where it will return to.
        if threads
            .iter()
            .any(|thread| target.is_in_handler(thread) || thread.frames.iter().any(is_replaced))
        {
            return Ok(None);
        }
        for patched in patches {
            file.write_all_at(&patched.jump, patched.function)?;
        }
        Ok(Some(()))
    })
}
