//! Finds a moment at which a running process may be changed, and a thread that may make a call.

use std::ops::Range;
use std::time::{Duration, Instant};

use heapcheck_tracer::protocol::RESTART_FUNCTION;
use object::{Object, ObjectSection};

use crate::drive::scratch;
use crate::model::allocators;
use crate::model::error::{MeasureError, Unattachable};
use crate::observe::binaries::Binaries;
use crate::observe::loaded::{Loaded, Modules};
use crate::observe::unwind::Unwinder;
use crate::observe::{allocator_hint, elf};
use crate::os::arch::signal_frame::RESTORER;
use crate::os::arch::{Call, Position};
use crate::os::injection::{self, Activity};
use crate::os::mappings::Mapping;
use crate::os::memory::Memory;
use crate::os::ptrace::{self, Stopped, Tracee};

/// How long a moment is waited for.
const PATIENCE: Duration = Duration::from_secs(5);

/// For this long, a call also waits until no other thread is in the loader. The call itself would
/// only wait for that thread, unless a library's constructor needs a lock that the caller holds.
const PATIENCE_WITH_LOADER: Duration = Duration::from_secs(1);

/// The stack that loading a library may need.
const LEAST_STACK: u64 = 48 << 10;

/// `RTLD_NOW`.
const BIND_NOW: u64 = 2;

pub struct Target<'a> {
    pub pid: u32,
    pub memory: Memory,
    pub modules: Modules,
    binaries: &'a Binaries<'a>,
    unwinder: Unwinder,
    libc: Range<u64>,
    loader: Range<u64>,
    /// The libraries other than glibc that define `malloc`.
    allocators: Vec<Range<u64>>,
    restorer: u64,
    dlopen: u64,
    /// The longest that its threads have been stopped.
    pub longest_pause: Duration,
}

/// A stopped thread, with an address in the current instruction of each frame, innermost first.
pub struct Thread {
    tracee: Tracee,
    activity: Option<Activity>,
    stack_pointer: u64,
    pub frames: Vec<u64>,
}

impl<'a> Target<'a> {
    pub fn open(pid: u32, binaries: &'a Binaries<'a>) -> Result<Self, MeasureError> {
        let memory = Memory::open(pid).map_err(|error| refusal(pid, &error))?;
        let modules = binaries.modules(pid, &memory, memory.layout()?);
        let unsupported = || MeasureError::CannotAttach { pid, why: Unattachable::Unsupported };
        let libc = modules.0.iter().find(|module| {
            module.export("_dl_find_object").is_some() && module.export("dlopen").is_some()
        });
        let libc = libc.ok_or_else(unsupported)?;
        let loader = modules.0.iter().find(|module| module.export("__tls_get_addr").is_some());
        let allocators = modules.0.iter().filter(|module| {
            let file = &module.binary.elf;
            allocator_hint::exports_malloc(file)
                && !elf::is_program(file)
                && module.range != libc.range
        });
        Ok(Self {
            pid,
            binaries,
            unwinder: Unwinder::new(&modules),
            libc: libc.range.clone(),
            loader: loader.ok_or_else(unsupported)?.range.clone(),
            allocators: allocators.map(|module| module.range.clone()).collect(),
            restorer: restorer_in(libc, &memory).ok_or_else(unsupported)?,
            dlopen: libc.export("dlopen").ok_or_else(unsupported)?,
            longest_pause: Duration::ZERO,
            memory,
            modules,
        })
    }

    pub fn is_libc(&self, module: &Loaded) -> bool {
        module.range == self.libc
    }

    /// Stops all threads again and again, until `work` has a result. No thread runs meanwhile.
    pub fn when_stopped<T>(
        &mut self,
        mut work: impl FnMut(&Self, &[Thread], Duration) -> Result<Option<T>, MeasureError>,
    ) -> Result<T, MeasureError> {
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            let attempt = Instant::now();
            let stopped =
                Stopped::all(self.pid, None).map_err(|error| refusal(self.pid, &error))?;
            if stopped.threads.is_empty() {
                return Err(refusal(self.pid, &std::io::ErrorKind::NotFound.into()));
            }
            let mut threads = Vec::new();
            for &(tracee, _) in &stopped.threads {
                // Stopping it may have changed the result of its system call.
                let registers = tracee.registers()?;
                let position = Position::of(&registers);
                let frames = self.unwinder.frames(position, |address| self.memory.word(address));
                threads.push(Thread {
                    tracee,
                    activity: injection::activity(&registers, &self.memory)
                        .filter(|_| !stopped.has_signal_for(tracee)),
                    stack_pointer: position.stack_pointer,
                    frames: frames.iter().map(|frame| frame.instruction).collect(),
                });
            }
            let result = work(self, &threads, start.elapsed())?;
            drop(stopped);
            self.longest_pause = self.longest_pause.max(attempt.elapsed());
            if let Some(result) = result {
                return Ok(result);
            }
            std::thread::sleep(attempt.elapsed() * 2 + start.elapsed() / 50);
        }
        Err(MeasureError::CannotAttach { pid: self.pid, why: Unattachable::NoSafeMoment })
    }

    /// Whether a thread is in a signal's handler, or in a call that a command has injected.
    pub fn is_in_handler(&self, thread: &Thread) -> bool {
        let restorer = self.restorer - 1..self.restorer + RESTORER.len() as u64 + 1;
        thread.frames.iter().any(|frame| restorer.contains(frame))
    }

    /// Has a thread load the tracer at a path, or make the one that is there start over under that
    /// path. Without a path, that one only gives its memory back. No function may be patched.
    pub fn start_tracer(&mut self, path: Option<&[u8]>) -> Result<(), MeasureError> {
        let (name, restart) = (scratch::attached_name(), scratch::export(RESTART_FUNCTION));
        // Names are read now, while the threads run.
        for module in &self.modules.0 {
            self.binaries.symbols.function(&self.modules.call(module.range.start));
        }
        self.when_stopped(|target, threads, waited| {
            let mappings = target.memory.layout()?;
            let is_ours = |mapping: &Mapping| {
                mapping.is_tracers()
                    || super::islands::patches_in(mapping, &target.memory).is_some()
            };
            let mut avoided = Vec::from_iter(
                mappings
                    .iter()
                    .filter(|mapping| mapping.allows('x') && is_ours(mapping))
                    .map(|mapping| &mapping.range),
            );
            if waited < PATIENCE_WITH_LOADER {
                avoided.push(&target.loader);
            }
            let is_in_the_way = |thread: &Thread| {
                target.is_in_handler(thread)
                    || thread
                        .frames
                        .iter()
                        .any(|frame| avoided.iter().any(|range| range.contains(frame)))
            };
            if threads.iter().any(is_in_the_way) {
                return Ok(None);
            }
            let loaded =
                mappings.iter().find(|mapping| mapping.offset == 0 && mapping.name.contains(&name));
            let function = match loaded.zip(restart) {
                Some((loaded, offset)) => loaded.range.start + offset,
                None if path.is_some() => target.dlopen,
                None => return Ok(Some(())),
            };
            let safe = threads.iter().filter(|thread| target.may_call(thread, &mappings));
            let Some((activity, tracee)) =
                safe.filter_map(|thread| Some((thread.activity?, thread.tracee))).min()
            else {
                return Ok(None);
            };
            let call = Call { function, text: path, number: BIND_NOW, restorer: target.restorer };
            Ok(Some(injection::inject(tracee, activity, &call, &target.memory)?))
        })
    }

    /// Whether a thread holds no lock of glibc, the loader or an allocator, and has room on its stack.
    /// glibc may only have started it, and be the way into the system call in which it waits.
    fn may_call(&self, thread: &Thread, mappings: &[Mapping]) -> bool {
        let is_libc = |frame: &u64| self.libc.contains(frame);
        let runs = Vec::from_iter(thread.frames.chunk_by(|a, b| is_libc(a) == is_libc(b)));
        let is_waiting = thread.activity != Some(Activity::Running);
        let inner = usize::from(is_waiting && runs.first().is_some_and(|run| is_libc(&run[0])));
        // Beyond glibc, the main thread has the frame of `_start`.
        let is_plain = match runs.get(inner..).unwrap_or_default() {
            [_, start] | [_, start, [_]] => is_libc(&start[0]),
            _ => false,
        };
        let is_in_allocator = |frame: &u64| {
            let function = self.binaries.symbols.function(&self.modules.call(*frame));
            self.allocators.iter().chain([&self.loader]).any(|range| range.contains(frame))
                || function.is_some_and(|name| allocators::may_be_part_of_one(&name))
        };
        let has_room = mappings.iter().any(|mapping| {
            mapping.range.contains(&thread.stack_pointer)
                && (mapping.name == "[stack]"
                    || thread.stack_pointer - mapping.range.start >= LEAST_STACK)
        });
        is_plain && has_room && !thread.frames.iter().any(is_in_allocator)
    }
}

/// Finds the code that a signal's handler returns to. The vDSO has it on aarch64, and glibc on x86-64.
fn restorer_in(libc: &Loaded, memory: &Memory) -> Option<u64> {
    let find =
        |start: u64, code: &[u8]| Some(start + memchr::memmem::find(code, &RESTORER)? as u64);
    if cfg!(target_arch = "aarch64") {
        let vdso = memory.layout().ok()?.into_iter().find(|mapping| mapping.name == "[vdso]")?;
        let mut code = Vec::new();
        memory.copy(vdso.range.clone(), &mut code).ok()?;
        return find(vdso.range.start, &code);
    }
    let code = libc.binary.elf.section_by_name(".text")?;
    find(libc.bias + code.address(), code.data().ok()?)
}

fn refusal(pid: u32, error: &std::io::Error) -> MeasureError {
    let cause = match error.kind() {
        std::io::ErrorKind::Other => error.to_string(),
        _ => ptrace::what_forbids_attaching(pid),
    };
    MeasureError::CannotAttach { pid, why: Unattachable::Forbidden { cause } }
}
