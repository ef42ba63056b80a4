//! Tells whether one process's growth goes in step with another's leak of handles.

use crate::model::units::Rate;

/// Rates that were measured over a few hundred iterations agree this well.
const TOLERANCE: f64 = 0.1;

/// An object in a server is made of at most this many blocks from one site.
const MOST_BLOCKS: f64 = 16.0;

/// Whether most of the growth is at sites that gain a whole number of blocks for each handle. Tables
/// that hold those blocks grow along with them, and gain none.
pub fn is_in_step(handles: f64, sites: &[Rate]) -> bool {
    let matches = |rate: &&Rate| {
        let each = rate.blocks / handles;
        (1.0..=MOST_BLOCKS).contains(&each.round()) && (each - each.round()).abs() <= TOLERANCE
    };
    let bytes = |rates: &mut dyn Iterator<Item = &Rate>| rates.map(|rate| rate.bytes).sum::<f64>();
    let matching = bytes(&mut sites.iter().filter(matches));
    matching > 0.0 && matching * 2.0 >= bytes(&mut sites.iter().filter(|rate| rate.blocks > 0.0))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn blocks_must_come_in_whole_numbers_for_each_handle() {
        let rate = |bytes, blocks| Rate { bytes, blocks };
        assert!(is_in_step(1.0, &[rate(4000.0, 1.0), rate(32.0, 2.0), rate(9000.0, 0.0)]));
        assert!(is_in_step(0.25, &[rate(100.0, 0.26)]));
        assert!(!is_in_step(1.0, &[rate(100.0, 0.25)]));
        assert!(!is_in_step(2.0, &[rate(4000.0, 3.0), rate(32.0, 2.0)]));
        assert!(!is_in_step(1.0, &[rate(8.0, 0.0)]));
    }
}
