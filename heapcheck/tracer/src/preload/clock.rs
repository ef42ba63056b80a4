//! Reads `CLOCK_MONOTONIC` for a third of its cost. Between readings a few microseconds apart, a
//! thread goes by the processor's counter. A counter that jumps only causes another reading.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::arch;

const TICKS_BETWEEN_READINGS: u64 = 1 << 16;

/// The number of fraction bits in a rate, which is a fixed-point number.
const FRACTION_BITS: u32 = 16;

/// One thread's clock. All zeroes is a clock that has not been read.
pub struct Clock {
    /// The processor's counter at the last reading.
    ticks: AtomicU64,
    /// The time at the last reading.
    nanoseconds: AtomicU64,
    /// Nanoseconds per tick, or 0 while that is unknown.
    rate: AtomicU64,
}

impl Clock {
    /// Returns the time in nanoseconds.
    #[inline(always)]
    pub fn now(&self) -> u64 {
        let since = arch::ticks().wrapping_sub(self.ticks.load(Relaxed));
        let rate = self.rate.load(Relaxed);
        if since < TICKS_BETWEEN_READINGS && rate != 0 {
            self.nanoseconds.load(Relaxed) + ((since * rate) >> FRACTION_BITS)
        } else {
            self.read()
        }
    }

    /// Reads the system's clock, and measures the rate against it.
    #[cold]
    #[inline(never)]
    fn read(&self) -> u64 {
        let (nanoseconds, ticks) = (now(), arch::ticks());
        let since = ticks.wrapping_sub(self.ticks.load(Relaxed));
        if since >= TICKS_BETWEEN_READINGS {
            let passed = nanoseconds.wrapping_sub(self.nanoseconds.swap(nanoseconds, Relaxed));
            // A processor ticks at least once in two nanoseconds. A thread that was preempted
            // between the two readings gives any rate.
            let rate = (u128::from(passed) << FRACTION_BITS) / u128::from(since);
            let is_plausible = self.ticks.swap(ticks, Relaxed) != 0 && rate <= 2 << FRACTION_BITS;
            self.rate.store(if is_plausible { rate as u64 } else { 0 }, Relaxed);
        }
        nanoseconds
    }
}

/// Returns `CLOCK_MONOTONIC` in nanoseconds.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the clock exists and the pointer is valid, so the call cannot fail and set `errno`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
