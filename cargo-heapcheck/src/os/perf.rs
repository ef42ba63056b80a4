//! Samples the registers and stacks of threads with `perf_event_open`.

#![allow(unsafe_code)]

use std::io;
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::time::Duration;

use memmap2::{MmapOptions, MmapRaw};
use perf_event_open_sys::bindings as perf;

use super::arch::Position;
use super::memory::page_size;

/// The size of each processor's ring. By default, a user may lock no more than this.
const RING_BYTES: usize = 512 << 10;

/// How much of a thread's stack is copied into a sample.
const STACK_BYTES: u32 = 32 << 10;

/// The size of the header that each record in a ring begins with.
const HEADER_BYTES: usize = 8;

/// What one thread was doing at one moment.
pub struct Sample<'a> {
    pub pid: u32,
    pub position: Position,
    /// A copy of the stack, from the stack pointer upwards.
    pub stack: &'a [u8],
    /// The kernel's frames, innermost first. There are none if the thread was in user code.
    pub kernel: Vec<u64>,
}

/// How threads are to be sampled.
#[derive(Clone, Copy)]
pub struct Sampling {
    /// The CPU time between two samples of a thread.
    pub period: Duration,
    /// Whether time in the kernel is sampled too.
    pub has_kernel: bool,
    pub starts_at_exec: bool,
}

/// The perf events of some threads, and one ring for each processor that they write to.
pub struct Sampler {
    rings: Vec<MmapRaw>,
    events: Vec<OwnedFd>,
    /// The number of samples that found their ring full.
    pub lost: u64,
}

impl Sampler {
    /// Starts sampling these threads, and the threads and processes that they start.
    pub fn open(threads: &[u32], sampling: Sampling) -> io::Result<Self> {
        let mut sampler = Self { rings: Vec::new(), events: Vec::new(), lost: 0 };
        // SAFETY: `sysconf` takes no pointer, and changes nothing.
        let processors = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_CONF) } as i32;
        // An event that new threads inherit can be mapped only if it is for one processor.
        for processor in 0..processors {
            sampler.add_processor(processor, threads, sampling)?;
        }
        if sampler.rings.is_empty() {
            return Err(io::Error::from_raw_os_error(libc::ENODEV));
        }
        Ok(sampler)
    }

    /// Opens an event for each thread on one processor. They all write to the first one's ring.
    fn add_processor(
        &mut self,
        processor: i32,
        threads: &[u32],
        sampling: Sampling,
    ) -> io::Result<()> {
        let first = self.events.len();
        for &thread in threads {
            let event = match open_event(thread, processor, sampling) {
                Ok(event) => event,
                // The thread has ended, or the processor is offline.
                Err(error) if matches!(error.raw_os_error(), Some(libc::ESRCH | libc::ENODEV)) => {
                    continue;
                }
                Err(error) => return Err(error),
            };
            match self.events.get(first) {
                None => self.rings.push(
                    MmapOptions::new().len(page_size() as usize + RING_BYTES).map_raw(&event)?,
                ),
                Some(with_ring) => redirect(&event, with_ring)?,
            }
            self.events.push(event);
        }
        Ok(())
    }

    /// Visits the samples that have been taken since the last call.
    pub fn drain(&mut self, mut visit: impl FnMut(Sample)) {
        for ring in &self.rings {
            let records = take_records(ring);
            let mut rest = &records[..];
            while let Some(&[kind, .., size_low, size_high]) = rest.first_chunk::<HEADER_BYTES>() {
                let size = usize::from(u16::from_le_bytes([size_low, size_high])).max(HEADER_BYTES);
                let Some((record, later)) = rest.split_at_checked(size) else { break };
                let mut body = Words(&record[HEADER_BYTES..]);
                match u32::from(kind) {
                    perf::PERF_RECORD_SAMPLE => {
                        if let Some(sample) = body.sample() {
                            visit(sample);
                        }
                    }
                    perf::PERF_RECORD_LOST => self.lost += body.nth(1).unwrap_or(0),
                    _ => {}
                }
                rest = later;
            }
        }
    }
}

/// Has an event write its samples to the ring of another.
fn redirect(event: &OwnedFd, with_ring: &OwnedFd) -> io::Result<()> {
    // SAFETY: the request takes no pointer, and both descriptors are open.
    match unsafe {
        perf_event_open_sys::ioctls::SET_OUTPUT(event.as_raw_fd(), with_ring.as_raw_fd())
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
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
        sample_regs_user: Position::PERF_MASK,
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
    // SAFETY: `event` is initialised, and no smaller than the size that it states.
    let descriptor = unsafe {
        perf_event_open_sys::perf_event_open(&mut event, thread as i32, processor, -1, flags)
    };
    if descriptor < 0 {
        return Err(io::Error::last_os_error());
    }
    // SAFETY: the descriptor is new, so nothing else closes it.
    Ok(unsafe { OwnedFd::from_raw_fd(descriptor) })
}

/// Copies the records out of a ring, and gives their room back to the kernel.
fn take_records(ring: &MmapRaw) -> Vec<u8> {
    let page = ring.as_mut_ptr().cast::<perf::perf_event_mmap_page>();
    // SAFETY: the mapping begins with that structure, whose two counters are aligned words that
    // are only accessed atomically.
    let (head, tail) = unsafe {
        (
            AtomicU64::from_ptr(&raw mut (*page).data_head),
            AtomicU64::from_ptr(&raw mut (*page).data_tail),
        )
    };
    let written = head.load(Acquire);
    let read = tail.load(Acquire);
    let start = read as usize % RING_BYTES;
    let length = ((written - read) as usize).min(RING_BYTES);
    let before_end = length.min(RING_BYTES - start);
    // SAFETY: both parts lie within the ring, which follows the first page. The kernel leaves the
    // bytes from the tail to the head alone until the tail moves.
    let parts = unsafe {
        let data = ring.as_ptr().add(page_size() as usize);
        [
            std::slice::from_raw_parts(data.add(start), before_end),
            std::slice::from_raw_parts(data, length - before_end),
        ]
    };
    let records = parts.concat();
    tail.store(written, Release);
    records
}

/// The unread part of a record's body.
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
    /// Parses the body of a sample. Returns `None` if it is cut short, or has no user registers.
    fn sample(&mut self) -> Option<Sample<'a>> {
        let pid = self.next()? as u32;
        let depth = self.next()? as usize;
        let kernel = self.take(depth).filter(|&address| address < perf::PERF_CONTEXT_MAX).collect();
        let abi = self.next()?;
        if abi == 0 {
            return None;
        }
        let position = Position::from_perf_sample(self)?;
        let room = self.next()? as usize;
        let (stack, rest) = self.0.split_at_checked(room)?;
        let filled = Words(rest).next().unwrap_or(0) as usize;
        Some(Sample { pid, position, stack: stack.get(..filled)?, kernel })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sample_has_its_registers_and_the_filled_part_of_its_stack() {
        let registers = Vec::from_iter(1..=Position::PERF_MASK.count_ones().into());
        let words = [&[7, 2, perf::PERF_CONTEXT_KERNEL, 0x99, 2][..], &registers, &[16, 5, 0, 8]];
        let body = Vec::from_iter(words.concat().into_iter().flat_map(u64::to_ne_bytes));
        let sample = Words(&body).sample().unwrap();
        assert_eq!((sample.pid, sample.kernel), (7, vec![0x99]));
        let Position { frame_pointer, stack_pointer, instruction, .. } = sample.position;
        let last = registers.len() as u64;
        assert_eq!([frame_pointer, stack_pointer, instruction], [1, last - 1, last]);
        assert_eq!(sample.stack, 5u64.to_ne_bytes());
    }
}
