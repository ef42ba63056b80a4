//! Divides a selection among machines, as nextest does.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use xxhash_rust::xxh64::{Xxh64, xxh64};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scheme {
    /// By the name, so that a test stays where it is when others come and go.
    Hash,
    /// In turn, so that the shares are even.
    Slice,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    pub scheme: Scheme,
    /// From 1.
    pub index: u64,
    pub count: u64,
}

impl Partition {
    /// `position` is the test's place in the whole selection, from 0.
    pub fn has(self, name: &str, position: u64) -> bool {
        let number = if self.scheme == Scheme::Hash { xxh64(name.as_bytes(), 0) } else { position };
        number % self.count + 1 == self.index
    }
}

impl FromStr for Partition {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let (scheme, share) = text.split_once(':')?;
            let (index, count) = share.split_once('/')?;
            let schemes = [("hash", Scheme::Hash), ("slice", Scheme::Slice)];
            let (_, scheme) = schemes.into_iter().find(|&(name, _)| name == scheme)?;
            Some(Self { scheme, index: index.parse().ok()?, count: count.parse().ok()? })
        };
        let partition = parse().filter(|it| (1..=it.count).contains(&it.index));
        partition.ok_or("write hash:M/N or slice:M/N, with M from 1 to N")
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let scheme = if self.scheme == Scheme::Hash { "hash" } else { "slice" };
        write!(out, "{scheme}:{}/{}", self.index, self.count)
    }
}

/// Tells one list of names from another.
pub fn fingerprint<'a>(names: impl Iterator<Item = &'a str>) -> String {
    let mut hash = Xxh64::new(0);
    names.flat_map(|name| [name, "\n"]).for_each(|text| hash.update(text.as_bytes()));
    format!("{:016x}", hash.digest())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;

    #[test]
    fn every_test_is_in_exactly_one_share() {
        for scheme in ["hash", "slice"] {
            let shares =
                [1, 2, 3].map(|index| format!("{scheme}:{index}/3").parse::<Partition>().unwrap());
            for position in 0..50 {
                let name = format!("tests::t{position}");
                assert_eq!(shares.iter().filter(|share| share.has(&name, position)).count(), 1);
            }
        }
    }

    #[test]
    fn a_share_counts_from_one() {
        for text in ["hash:0/2", "hash:3/2", "hash:0/0", "count:1/2", "1/2", "slice:1"] {
            assert!(text.parse::<Partition>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_share_that_is_read_has_a_place_and_is_written_back() {
        mutants(&["hash:1/2", "slice:10/12"], |text| {
            let Ok(share) = text.parse::<Partition>() else { return };
            assert!(Partition { scheme: Scheme::Slice, ..share }.has("", share.index - 1));
            assert_eq!(share.to_string().parse(), Ok(share));
        });
    }
}
