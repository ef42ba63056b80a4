//! Defines sizes, counts and rates, and reads and writes them.

use std::fmt;
use std::iter::Sum;
use std::ops::{Add, AddAssign, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

/// The number of an iteration, counted from 1, or a number of iterations.
pub type Iteration = u32;

/// A stack that allocates, within one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

/// A size that a user has written, such as a budget.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Bytes(pub u64);

impl FromStr for Bytes {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // Reports write "2,400 B". With a larger unit, a comma could be a decimal one.
        let is_grouped = |digits: &str| digits.split(',').skip(1).all(|group| group.len() == 3);
        let mut plain = text.trim().to_owned();
        let digits = plain.trim_end_matches('B').trim_end();
        if digits.ends_with(|last: char| last.is_ascii_digit()) && is_grouped(digits) {
            plain = plain.replace(',', "");
        }
        let size = plain.parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.0)).map_err(|_| {
            format!("`{text}` is not a size; write a number and a unit, such as \"64 B\", \"2 MiB\" or \"1.5MB\"")
        })
    }
}

impl fmt::Display for Bytes {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&size(self.0 as f64))
    }
}

/// What a budget or a baseline can limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Figure {
    Live,
    Peak,
    Allocated,
    Allocations,
    Growth,
    /// A whole process's resident memory, which no site has a share of.
    Resident,
}

impl Figure {
    /// The figures of blocks.
    pub const ALL: [Self; 5] =
        [Self::Live, Self::Peak, Self::Allocated, Self::Allocations, Self::Growth];

    /// Writes a value in this figure's unit.
    pub fn show(self, value: f64) -> String {
        if self == Self::Allocations { count(value as usize, "block") } else { size(value) }
    }

    /// Writes two values, and does so exactly if they would otherwise look the same.
    pub fn show_apart(self, values: [f64; 2]) -> [String; 2] {
        match values.map(|value| self.show(value)) {
            [first, second] if first == second => {
                values.map(|value| format!("{} B", decimal(value)))
            }
            shown => shown,
        }
    }
}

impl fmt::Display for Figure {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(
            ["live", "peak", "allocated", "allocations", "growth", "resident"][*self as usize],
        )
    }
}

/// Reads a duration with its unit, such as "30ms", in any letter case. An "M" is a minute.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const CENTURY: Duration = Duration::from_secs(100 * 365 * 24 * 3600);
    // The cap keeps a deadline within what the clock can hold.
    let duration = humantime::parse_duration(&text.trim().to_ascii_lowercase());
    duration.map(|duration| duration.min(CENTURY)).map_err(|_| {
        format!("`{text}` is not a duration; write a number and a unit, such as \"30ms\", \"2 s\" or \"10min\"")
    })
}

/// Requested bytes and the blocks that hold them, or a change in those.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Amount {
    pub bytes: i64,
    pub blocks: i64,
}

impl Amount {
    /// Returns the amount of one block of this size.
    pub fn block(size: u64) -> Self {
        Self { bytes: size as i64, blocks: 1 }
    }

    /// Returns one number to compare by, in which a block of no bytes still counts.
    pub fn weight(self) -> i64 {
        self.bytes.wrapping_add(self.blocks)
    }

    /// Returns the rate of gaining this amount in so many iterations.
    pub fn per(self, iterations: Iteration) -> Rate {
        let iterations = f64::from(iterations.max(1));
        Rate { bytes: self.bytes as f64 / iterations, blocks: self.blocks as f64 / iterations }
    }
}

// These wrap, because a traced program can write any number to its ledger.
impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_add(other.bytes),
            blocks: self.blocks.wrapping_add(other.blocks),
        }
    }
}

impl Sub for Amount {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            bytes: self.bytes.wrapping_sub(other.bytes),
            blocks: self.blocks.wrapping_sub(other.blocks),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

impl Sum for Amount {
    fn sum<I: Iterator<Item = Self>>(amounts: I) -> Self {
        amounts.fold(Self::default(), Add::add)
    }
}

impl fmt::Display for Amount {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} in {}", size(self.bytes as f64), count(self.blocks as usize, "block"))
    }
}

/// An [`Amount`] per iteration.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Rate {
    pub bytes: f64,
    pub blocks: f64,
}

impl Rate {
    pub fn times(self, factor: f64) -> Self {
        Self { bytes: self.bytes * factor, blocks: self.blocks * factor }
    }
}

/// What the rates of a check are shown per: an iteration or, if this has their number, an hour.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Period(pub Option<f64>);

impl Period {
    /// Converts what is gained in one iteration.
    pub fn scale(self, value: f64) -> f64 {
        value * self.0.unwrap_or(1.0)
    }

    /// Writes the bytes of one iteration as "3 B per iteration", or as "1.2 MiB per hour".
    pub fn size(self, bytes: f64) -> String {
        format!("{} {self}", size(self.scale(bytes)))
    }

    pub fn rate(self, rate: Rate) -> String {
        // A container that doubles gains no block, whatever rounding makes of that.
        let blocks = if self.0.is_some() && rate.blocks < 0.001 { 0.0 } else { rate.blocks };
        format!("{} {self}", Rate { blocks, ..rate }.times(self.scale(1.0)))
    }

    /// Writes how long a series of so many iterations is.
    pub fn length(self, count: Iteration) -> String {
        let Some(per_hour) = self.0 else { return iterations(count) };
        let seconds = f64::from(count.saturating_sub(1)) / per_hour * 3600.0;
        humantime::format_duration(Duration::from_secs((seconds.round() as u64).max(1))).to_string()
    }
}

impl fmt::Display for Period {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(if self.0.is_some() { "per hour" } else { "per iteration" })
    }
}

impl Sum for Rate {
    fn sum<I: Iterator<Item = Self>>(rates: I) -> Self {
        rates.fold(Self::default(), |sum, rate| Self {
            bytes: sum.bytes + rate.bytes,
            blocks: sum.blocks + rate.blocks,
        })
    }
}

impl fmt::Display for Rate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let bytes = size(self.bytes);
        match decimal(self.blocks).as_str() {
            // A container that doubles is one block throughout.
            "0" => out.write_str(&bytes),
            "1" => write!(out, "{bytes} and 1 block"),
            blocks => write!(out, "{bytes} and {blocks} blocks"),
        }
    }
}

/// Writes a size: exactly below 10,000 bytes, and in binary units from there.
pub fn size(bytes: f64) -> String {
    if bytes.abs() < 10_000.0 {
        return format!("{} B", decimal(bytes));
    }
    let units = ["KiB", "MiB", "GiB", "TiB"];
    let power = ((bytes.abs().log2() / 10.0) as usize).min(units.len());
    format!("{:.1} {}", bytes / 1024f64.powi(power as i32), units[power - 1])
}

/// Writes a duration in the unit that suits it. Seconds go to the millisecond.
pub fn duration(nanoseconds: u64) -> String {
    let units = [("s", 1e9), ("ms", 1e6), ("µs", 1e3)];
    let (unit, size) =
        units.into_iter().find(|&(_, size)| nanoseconds as f64 >= size).unwrap_or(("ns", 1.0));
    let number = format!("{:.*}", if unit == "s" { 3 } else { 2 }, nanoseconds as f64 / size);
    format!("{} {unit}", number.trim_end_matches('0').trim_end_matches('.'))
}

/// Writes a number with up to three decimals, and no trailing zeros.
pub fn decimal(number: f64) -> String {
    if number.abs() >= 100.0 {
        return grouped(number.round() as i64);
    }
    let text = if number.abs() < 0.1 { format!("{number:.3}") } else { format!("{number:.2}") };
    let text = text.trim_end_matches('0').trim_end_matches('.');
    if text == "-0" && number > -0.0005 { "0" } else { text }.to_owned()
}

/// Writes a number with commas between its thousands.
pub fn grouped(number: i64) -> String {
    let sign = if number < 0 { "-" } else { "" };
    format!("{sign}{}", indicatif::HumanCount(number.unsigned_abs()))
}

/// Writes a number with its noun: "1 test", "2,048 tests".
pub fn count(number: usize, noun: &str) -> String {
    let plural = match noun {
        _ if number == 1 => noun.to_owned(),
        "binary" => "binaries".to_owned(),
        _ if noun.ends_with('s') => format!("{noun}es"),
        _ => format!("{noun}s"),
    };
    format!("{} {plural}", grouped(number as i64))
}

/// Writes a number of iterations: "16 iterations".
pub fn iterations(number: Iteration) -> String {
    count(number as usize, "iteration")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;

    #[test]
    fn sizes_are_read_in_any_letter_case_and_spacing() {
        for text in ["2 MiB", "2mib", "2MIB", " 2048 KiB ", "2097152", "2,097,152 B"] {
            assert_eq!(text.parse(), Ok(Bytes(2 << 20)), "{text}");
        }
        assert_eq!("1.5MB".parse(), Ok(Bytes(1_500_000)));
        for text in ["", "MiB", "-1 B", "1,5 MB", "2 MiBs", "1 2"] {
            assert!(text.parse::<Bytes>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_rate_mentions_blocks_only_if_it_gains_some() {
        let written = [0.0, 0.5, 1.0].map(|blocks| Rate { bytes: 8.0, blocks }.to_string());
        assert_eq!(written, ["8 B", "8 B and 0.5 blocks", "8 B and 1 block"]);
    }

    #[test]
    fn durations_need_a_unit() {
        assert_eq!(parse_duration("2 s"), Ok(Duration::from_secs(2)));
        assert_eq!(parse_duration("1.5s"), Ok(Duration::from_millis(1500)));
        assert_eq!(parse_duration("10min"), Ok(Duration::from_secs(600)));
        assert!(parse_duration("30").is_err());
    }

    #[test]
    fn durations_are_read_in_any_letter_case() {
        for (text, millis) in [("1M", 60_000), ("2S", 2000), ("30MS", 30), ("1H 1Min", 3_660_000)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
    }

    #[test]
    fn figures_are_exact_while_they_are_short() {
        let written = [0.0, -0.0, 0.004, 0.5, 10.0, 112.0, 4242.0, 229_376.0, 5e9].map(size);
        let expected =
            ["0 B", "0 B", "0.004 B", "0.5 B", "10 B", "112 B", "4,242 B", "224.0 KiB", "4.7 GiB"];
        assert_eq!(written, expected);
    }

    #[test]
    fn what_is_read_as_a_size_or_a_duration_has_a_number_and_no_sign() {
        let samples = ["2 MiB", "1.5MB", "2,097,152 B", "64", "30ms", "1.5 s", "1h 10min"];
        mutants(&samples, |text| {
            let is_plausible =
                text.contains(|character: char| character.is_ascii_digit()) && !text.contains('-');
            for error in [text.parse::<Bytes>().err(), parse_duration(text).err()] {
                assert!(error.map_or(is_plausible, |error| error.contains(text)));
            }
        });
    }
}
