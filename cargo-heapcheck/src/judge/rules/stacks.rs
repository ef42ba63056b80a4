//! Matches the `stack` patterns of `heapcheck.toml`, with an index by which thousands cost little
//! more than one.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::glob::Globs;
use super::sequence::{self, Item};
use crate::model::names;
use crate::model::stack::{Frame, Origin, Stack};

/// The element of a pattern that stands for any number of frames.
pub const ANY_FRAMES: &str = "...";

/// A list of patterns, each filed under its rarest glob.
#[derive(Default)]
pub struct StackPatterns {
    /// The patterns, each as the indices of its globs.
    patterns: Vec<Vec<Item<usize>>>,
    globs: Globs,
    /// The same globs without their paths.
    last_segments: Globs,
    /// For each glob, the patterns in which it is the rarest.
    filed_under: Vec<Vec<usize>>,
}

/// What one set of patterns says of each frame that it has been tried on.
#[derive(Default)]
pub struct KnownFrames(FxHashMap<FrameKey, Rc<FrameMatches>>);

/// All of a frame that decides which globs match it.
#[derive(PartialEq, Eq, Hash)]
struct FrameKey {
    name: Arc<str>,
    lacks_path: bool,
}

/// A frame's plain name, and the globs that match the frame.
struct FrameMatches {
    plain: String,
    /// The globs that match the name, sorted.
    globs: Vec<usize>,
}

impl StackPatterns {
    /// Indexes the patterns. An empty one matches nothing.
    pub fn new<'a>(patterns: impl IntoIterator<Item = &'a [String]>) -> Self {
        let (mut texts, mut uses): (Vec<&str>, Vec<usize>) = Default::default();
        let mut indices: FxHashMap<&str, usize> = FxHashMap::default();
        let mut item = |text: &'a String| {
            if text == ANY_FRAMES {
                return Item::AnyFrames;
            }
            let index = *indices.entry(text).or_insert_with(|| {
                texts.push(text);
                uses.push(0);
                texts.len() - 1
            });
            uses[index] += 1;
            Item::Frame(index)
        };
        let patterns: Vec<Vec<Item<usize>>> =
            patterns.into_iter().map(|pattern| pattern.iter().map(&mut item).collect()).collect();
        let mut filed_under = vec![Vec::new(); texts.len()];
        for (index, pattern) in patterns.iter().enumerate() {
            let globs = pattern.iter().filter_map(|item| match item {
                Item::Frame(glob) => Some(*glob),
                Item::AnyFrames => None,
            });
            if let Some(rarest) = globs.min_by_key(|&glob| uses[glob]) {
                filed_under[rarest].push(index);
            }
        }
        // A bare `*` would take every inlined function for one of that module.
        let last_segment = |text: &&'a str| match names::last_segment(text) {
            "*" => *text,
            last => last,
        };
        let last_segments = Globs::new(&Vec::from_iter(texts.iter().map(last_segment)));
        Self { patterns, globs: Globs::new(&texts), last_segments, filed_under }
    }

    /// Returns the indices of the patterns that match, in order.
    pub fn matching(&self, stack: &Stack, cache: &mut KnownFrames) -> Vec<usize> {
        if self.filed_under.is_empty() {
            return Vec::new();
        }
        let frames = &stack.0;
        let known: Vec<Rc<FrameMatches>> =
            frames.iter().map(|frame| self.match_frame(frame, cache)).collect();
        let globs = known.iter().flat_map(|known| &known.globs);
        let mut candidates: Vec<usize> =
            globs.flat_map(|&glob| &self.filed_under[glob]).copied().collect();
        candidates.sort_unstable();
        candidates.dedup();

        let allocator = frames.len() - stack.callers().len();
        let own = (allocator..frames.len()).find(|&index| frames[index].origin == Origin::User);
        // A closure is part of the function that it is written in.
        let is_optional = |index: usize| {
            let callee = || (0..index).rfind(|&inner| !frames[inner].is_runtime());
            index < allocator
                || frames[index].is_runtime()
                || callee().is_some_and(|callee| known[callee].plain == known[index].plain)
        };
        let fits = |glob: &usize, index: usize| known[index].globs.binary_search(glob).is_ok();
        candidates.retain(|&index| {
            let starts = [0].into_iter().chain(own);
            sequence::matches(&self.patterns[index], frames.len(), starts, fits, is_optional)
        });
        candidates
    }

    fn match_frame(&self, frame: &Frame, cache: &mut KnownFrames) -> Rc<FrameMatches> {
        let name = frame.function.clone().unwrap_or_else(|| frame.to_string().into());
        let key = FrameKey { name, lacks_path: frame.lacks_path() };
        let entry = cache.0.entry(key).or_insert_with_key(|FrameKey { name, lacks_path }| {
            let plain = frame.plain_name();
            let globs = if *lacks_path { &self.last_segments } else { &self.globs };
            let mut globs: Vec<usize> =
                globs.matching(name).chain(globs.matching(&plain)).collect();
            globs.sort_unstable();
            globs.dedup();
            Rc::new(FrameMatches { plain, globs })
        });
        Rc::clone(entry)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::{mutant, pick, rounds};
    use crate::model::stack::tests::stack;

    fn matches(pattern: &str) -> bool {
        let stack = stack(&[
            "<app::Counting as core::alloc::global::GlobalAlloc>::alloc@src/counting.rs:9",
            "alloc::vec::Vec<T,A>::push@std/vec.rs:1",
            "lru::Lru<K>::put@dependency/lib.rs:5",
            "app::open::{{closure}}@src/lib.rs:18",
            "core::option::Option<T>::map@std/option.rs:1",
            "app::open@src/lib.rs:17",
            "<app::Server as app::Handle>::handle@src/lib.rs:30",
            "app::serve_all@src/lib.rs:40",
        ]);
        let pattern: Vec<String> = pattern.split(", ").map(str::to_owned).collect();
        StackPatterns::new([&pattern[..]]).matching(&stack, &mut KnownFrames::default()) == [0]
    }

    #[test]
    fn a_pattern_starts_outside_the_allocator_or_at_the_users_own_frame() {
        for pattern in ["lru::*", "lru::Lru::put, app::open", "app::open", "*::Vec::push, lru::*"] {
            assert!(matches(pattern), "{pattern}");
        }
        for pattern in ["app::serve*", "app::Server::handle", "open", "lru::*, app::serve_all"] {
            assert!(!matches(pattern), "{pattern}");
        }
    }

    #[test]
    fn dots_stand_for_any_frames_or_none() {
        for pattern in [
            "..., app::serve*",
            "app::open, ..., app::serve*",
            "app::open, ..., app::Server::handle, ...",
        ] {
            assert!(matches(pattern), "{pattern}");
        }
        assert!(!matches("..., app::serve*, ..., app::open"));
    }

    #[test]
    fn a_method_matches_by_its_plain_or_its_whole_name() {
        assert!(matches("app::open, app::Server::handle, app::serve_all"));
        assert!(matches("app::open, <app::Server as app::Handle>::handle"));
    }

    #[test]
    fn dots_only_widen_any_pattern() {
        rounds(10, |rng| {
            let sample = pick(rng, &["lru::*, app::open", "app::o?en, ..., *::serve*", "*, *"]);
            let pattern = mutant(rng, sample);
            assert!(!matches(&pattern) || matches(&format!("..., {pattern}, ...")), "{pattern:?}");
        });
    }
}
