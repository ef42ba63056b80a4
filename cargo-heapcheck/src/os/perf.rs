//! Samples of threads' registers and stacks, from `perf_event_open`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as perf;

const PAGE: usize = 4096;

/// What a user may lock for each processor, by default.
const RING_BYTES: usize = 128 * PAGE;
const STACK_BYTES: u32 = 32 << 10;

/// The frame pointer, the stack pointer and the instruction pointer, in that order.
const REGISTERS: u64 = 0b111 << 6;

pub struct Sample<'a> {
    pub pid: u32,
    pub registers: [u64; 3],
    /// From the stack pointer upwards.
    pub stack: &'a [u8],
    /// Innermost first. Empty in user code.
    pub kernel: Vec<u64>,
}

#[derive(Clone, Copy)]
pub struct Sampling {
    pub period: Duration,
    pub has_kernel: bool,
    pub starts_at_exec: bool,
}

pub struct Sampler {
    rings: Vec<MmapRaw>,
    _events: Vec<OwnedFd>,
    /// Samples that found their ring full.
    pub lost: u64,
}

impl Sampler {
    /// Threads and processes that these start are sampled too, which needs an event for each processor.
    pub fn open(threads: &[u32], sampling: Sampling) -> io::Result<Self> {
        let (mut rings, mut events) = (Vec::new(), Vec::<OwnedFd>::new());
        // SAFETY: it only reads a setting.
        for processor in 0..unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32 {
            let first = events.len();
            for &thread in threads {
                let event = match open_event(thread, processor, sampling) {
                    // The thread has ended, or the processor is off.
                    Err(it) if matches!(it.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {
                        continue;
                    }
                    event => event?,
                };
                match events.get(first) {
                    None => rings.push(MmapOptions::new().len(PAGE + RING_BYTES).map_raw(&event)?),
                    // SAFETY: both are open events.
                    Some(ring) => match unsafe {
                        perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), ring.as_raw_fd())
                    } {
                        0 => {}
                        _ => return Err(io::Error::last_os_error()),
                    },
                }
                events.push(event);
            }
        }
        if rings.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        Ok(Self { rings, _events: events, lost: 0 })
    }

    pub fn drain(&mut self, mut visit: impl FnMut(Sample)) {
        for ring in &self.rings {
            let records = take(ring);
            let mut rest = &records[..];
            while let Some(&[kind, _, _, _, _, _, low, high]) = rest.first_chunk() {
                let Some((record, later)) =
                    rest.split_at_checked(usize::from(u16::from_le_bytes([low, high])).max(8))
                else {
                    break;
                };
                let mut body = Words(&record[8..]);
                match u32::from(kind) {
                    perf::PERF_RECORD_SAMPLE => body.sample().into_iter().for_each(&mut visit),
                    perf::PERF_RECORD_LOST => self.lost += body.nth(1).unwrap_or(0),
                    _ => {}
                }
                rest = later;
            }
        }
    }
}

fn open_event(thread: u32, processor: i32, sampling: Sampling) -> io::Result<OwnedFd> {
    let contents = perf::PERF_SAMPLE_TID
        | perf::PERF_SAMPLE_CALLCHAIN
        | perf::PERF_SAMPLE_REGS_USER
        | perf::PERF_SAMPLE_STACK_USER;
    let mut event = perf::perf_event_attr {
        size: perf::PERF_ATTR_SIZE_VER5,
        type_: perf::PERF_TYPE_SOFTWARE,
        config: perf::PERF_COUNT_SW_TASK_CLOCK.into(),
        sample_type: contents.into(),
        sample_regs_user: REGISTERS,
        sample_stack_user: STACK_BYTES,
        ..Default::default()
    };
    event.__bindgen_anon_1.sample_period = sampling.period.as_nanos() as u64;
    event.set_inherit(1);
    event.set_exclude_hv(1);
    event.set_exclude_callchain_user(1);
    event.set_exclude_callchain_kernel((!sampling.has_kernel).into());
    event.set_exclude_kernel((!sampling.has_kernel).into());
    event.set_disabled(sampling.starts_at_exec.into());
    event.set_enable_on_exec(sampling.starts_at_exec.into());
    let flags = perf::PERF_FLAG_FD_CLOEXEC.into();
    // SAFETY: the structure is whole, and what the call gives is a new descriptor.
    unsafe {
        match perf_event_open_sys::perf_event_open(&mut event, thread as i32, processor, -1, flags)
        {
            ..0 => Err(io::Error::last_os_error()),
            descriptor => Ok(OwnedFd::from_raw_fd(descriptor)),
        }
    }
}

/// Empties a ring.
fn take(ring: &MmapRaw) -> Vec<u8> {
    let page = ring.as_mut_ptr().cast::<perf::perf_event_mmap_page>();
    // SAFETY: the mapping begins with that page, and the kernel leaves alone the bytes from the
    // tail to the head until the tail moves.
    unsafe {
        let head = AtomicU64::from_ptr(&raw mut (*page).data_head).load(Acquire);
        let tail = AtomicU64::from_ptr(&raw mut (*page).data_tail);
        let start = tail.load(Acquire) as usize % RING_BYTES;
        let length = ((head - tail.load(Acquire)) as usize).min(RING_BYTES);
        let before_end = length.min(RING_BYTES - start);
        let part =
            |start, length| std::slice::from_raw_parts(ring.as_ptr().add(PAGE + start), length);
        let records = [part(start, before_end), part(0, length - before_end)].concat();
        tail.store(head, Release);
        records
    }
}

struct Words<'a>(&'a [u8]);

impl Iterator for Words<'_> {
    type Item = u64;

    fn next(&mut self) -> Option<u64> {
        let (word, rest) = self.0.split_first_chunk()?;
        self.0 = rest;
        Some(u64::from_ne_bytes(*word))
    }
}

impl<'a> Words<'a> {
    fn sample(&mut self) -> Option<Sample<'a>> {
        let (pid, depth) = (self.next()? as u32, self.next()? as usize);
        let kernel = self.take(depth).filter(|&it| it < perf::PERF_CONTEXT_MAX).collect();
        self.next().filter(|&abi| abi != 0)?;
        let registers = [self.next()?, self.next()?, self.next()?];
        let room = self.next()? as usize;
        let (stack, rest) = self.0.split_at_checked(room)?;
        let stack = stack.get(..Words(rest).next().unwrap_or(0) as usize)?;
        Some(Sample { pid, registers, stack, kernel })
    }
}
