//! Finds which of many globs match a name, without trying each of them.

use aho_corasick::AhoCorasick;
use rustc_hash::FxHashMap;
use wildmatch::WildMatch;

/// A list of globs, indexed by their literal parts.
#[derive(Default)]
pub struct Globs {
    globs: Vec<WildMatch>,
    /// Finds the longest literal part of each glob that has one.
    finder: Option<AhoCorasick>,
    /// The indices of the globs that have each of the finder's literals.
    by_literal: Vec<Vec<usize>>,
    without_literal: Vec<usize>,
}

impl Globs {
    pub fn new(patterns: &[&str]) -> Self {
        let mut globs = Self::default();
        let (mut literals, mut indices) = (Vec::new(), FxHashMap::default());
        for (index, pattern) in patterns.iter().enumerate() {
            globs.globs.push(WildMatch::new(pattern));
            match pattern.split(['*', '?']).max_by_key(|part| part.len()) {
                None | Some("") => globs.without_literal.push(index),
                Some(literal) => {
                    let slot = *indices.entry(literal).or_insert_with(|| {
                        literals.push(literal);
                        globs.by_literal.push(Vec::new());
                        literals.len() - 1
                    });
                    globs.by_literal[slot].push(index);
                }
            }
        }
        globs.finder = AhoCorasick::new(literals).ok();
        if globs.finder.is_none() {
            globs.without_literal = (0..patterns.len()).collect();
        }
        globs
    }

    /// Returns the indices of the globs that match, some of them perhaps repeated.
    pub fn matching<'a>(&'a self, name: &'a str) -> impl Iterator<Item = usize> + 'a {
        let found = self.finder.iter().flat_map(move |finder| finder.find_overlapping_iter(name));
        let candidates = found.flat_map(|found| &self.by_literal[found.pattern().as_usize()]);
        candidates
            .chain(&self.without_literal)
            .copied()
            .filter(|&index| self.globs[index].matches(name))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::fuzz::{mutant, pick, rounds};

    #[test]
    fn the_index_finds_what_trying_each_glob_would() {
        let names = ["app::open", "app::Cache<é>::put", "a", ""];
        rounds(10, |rng| {
            let mut near = |samples| {
                let sample = pick(rng, samples);
                if rng.bool() { mutant(rng, sample) } else { sample.to_owned() }
            };
            let patterns =
                [(); 6].map(|()| near(&["app::*", "*::p?t", "*", "?", "*a*p*", "a", ""]));
            let globs = Globs::new(&patterns.each_ref().map(String::as_str));
            for name in [(); 6].map(|()| near(&names)) {
                let tried = (0..6).filter(|&index| WildMatch::new(&patterns[index]).matches(&name));
                let found = BTreeSet::from_iter(globs.matching(&name));
                assert_eq!(found, tried.collect(), "{name:?} in {patterns:?}");
            }
        });
    }
}
