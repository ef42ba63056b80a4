//! Keeps what each site had live at a process's peak, in constant time for each event.
//!
//! A new peak copies nothing. A site saves its amount when it first changes after one.

use crate::model::units::Amount;
use crate::recording::schema::Time;

/// The highest point of a process so far.
#[derive(Clone, Copy, Default)]
pub struct Peak {
    bytes: u64,
    pub time: Time,
}

impl Peak {
    /// Notes the bytes that are live after an event. Each event has a later time than the last.
    #[inline]
    pub fn observe(&mut self, live: u64, time: Time) {
        if live > self.bytes {
            *self = Self { bytes: live, time };
        }
    }
}

/// What one site has live.
#[derive(Clone, Copy, Default)]
pub struct SiteLevel {
    now: Amount,
    saved: Amount,
    /// The time of the peak at which it had the saved amount.
    saved_for: Time,
}

impl SiteLevel {
    #[inline]
    pub fn change(&mut self, by: Amount, peak: Peak) {
        (self.saved, self.saved_for) = (self.at(peak), peak.time);
        self.now += by;
    }

    #[inline]
    pub fn at(&self, peak: Peak) -> Amount {
        if self.saved_for == peak.time { self.saved } else { self.now }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_site_has_its_amount_of_the_highest_moment() {
        let (mut peak, mut levels, mut live) = (Peak::default(), [SiteLevel::default(); 3], 0);
        let events = [(0, 10), (1, 50), (1, -50), (2, 70), (0, 5), (2, -70), (0, 1), (1, 60)];
        for (time, (site, bytes)) in (1..).zip(events) {
            levels[site].change(Amount { bytes, blocks: bytes.signum() }, peak);
            live += bytes;
            peak.observe(live as u64, time);
        }
        assert_eq!((peak.time, levels.map(|level| level.at(peak).bytes)), (5, [15, 0, 70]));
    }
}
