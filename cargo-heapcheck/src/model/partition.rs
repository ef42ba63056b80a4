//! Divides a selection among machines, as nextest does.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::{Xxh64, xxh64};

/// How checks are assigned to partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// A hash of the name decides, so that a check stays where it is when others come and go.
    Hash,
    /// The partitions take turns, so that their sizes are even.
    Slice,
}

/// One of the `count` parts into which a selection is divided.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub scheme: Scheme,
    /// Which part it is, counted from 1.
    pub index: u64,
    pub count: u64,
}

impl Partition {
    /// Returns whether a check is in it. `position` is its place in the whole selection, from 0.
    pub fn has(self, name: &str, position: u64) -> bool {
        let number = if self.scheme == Scheme::Hash { xxh64(name.as_bytes(), 0) } else { position };
        number % self.count + 1 == self.index
    }
}

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (scheme, fraction) = text.split_once(':')?;
            let (index, count) = fraction.split_once('/')?;
            let scheme = match scheme {
                "hash" => Scheme::Hash,
                "slice" => Scheme::Slice,
                _ => return None,
            };
            Some(Self { scheme, index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let partition =
            parse().filter(|partition| (1..=partition.count).contains(&partition.index));
        partition.ok_or("write hash:M/N or slice:M/N, with M from 1 to N")
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.scheme == Scheme::Hash { "hash" } else { "slice" };
        write!(out, "{scheme}:{}/{}", self.index, self.count)
    }
}

/// Returns a hash that tells one list of names from another.
pub fn fingerprint<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut hash = Xxh64::new(0);
    for name in names {
        hash.update(name.as_bytes());
        hash.update(b"\n");
    }
    format!("{:016x}", hash.digest())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;

    #[test]
    fn every_test_is_in_exactly_one_partition() {
        for scheme in ["hash", "slice"] {
            let partitions =
                [1, 2, 3].map(|index| format!("{scheme}:{index}/3").parse::<Partition>().unwrap());
            for position in 0..50 {
                let name = format!("tests::t{position}");
                assert_eq!(
                    partitions.iter().filter(|partition| partition.has(&name, position)).count(),
                    1
                );
            }
        }
    }

    #[test]
    fn a_partition_counts_from_one() {
        for text in ["hash:0/2", "hash:3/2", "hash:0/0", "count:1/2", "1/2", "slice:1"] {
            assert!(text.parse::<Partition>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_partition_that_is_read_has_a_place_and_is_written_back() {
        mutants(&["hash:1/2", "slice:10/12"], |text| {
            let Ok(partition) = text.parse::<Partition>() else { return };
            assert!(Partition { scheme: Scheme::Slice, ..partition }.has("", partition.index - 1));
            assert_eq!(partition.to_string().parse(), Ok(partition));
        });
    }
}
