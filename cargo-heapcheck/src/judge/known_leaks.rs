//! The sites that some check has shown to leak, so that others which grow there need no long run.

use rustc_hash::FxHashMap;

use super::growth::{Evidence, Growth};
use crate::model::stack::{Frame, Stack};
use crate::model::stacks::Stacks;

/// The part of a stack that two tests can have in common: all that lies inside the test itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature(Vec<Frame>);

impl Signature {
    fn of(stack: &Stack, test: &str) -> Self {
        let is_test = |frame: &&Frame| {
            let path = frame.name().split("::{").next().unwrap_or_default();
            path.split_once("::").is_some_and(|(_, within_crate)| within_crate == test)
        };
        let frames = stack.relevant_frames();
        // A site in the test itself is that test's alone.
        let inside = frames.iter().position(is_test).unwrap_or(frames.len()).max(1);
        let in_any_binary = |frame: &Frame| Frame { module: None, detail: None, ..frame.clone() };
        Self(frames.into_iter().take(inside).map(in_any_binary).collect())
    }

    /// Returns the signatures of the sites that grow in a test.
    pub fn of_growth(growth: &Growth, stacks: &dyn Stacks, test: &str) -> Vec<Self> {
        growth.sites.keys().map(|&site| Self::of(&stacks.stack(site), test)).collect()
    }
}

struct KnownLeak {
    evidence: Evidence,
    check: String,
}

#[derive(Default)]
pub struct KnownLeaks(FxHashMap<Signature, KnownLeak>);

impl KnownLeaks {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds the sites that one check has shown to leak.
    pub fn add(&mut self, leak: ProvedLeak, check: &str) {
        let ProvedLeak { signatures, evidence } = leak;
        for signature in signatures {
            if self.0.get(&signature).is_none_or(|known| known.evidence < evidence) {
                self.0.insert(signature, KnownLeak { evidence, check: check.to_owned() });
            }
        }
    }

    /// Returns the name of a check that has shown these sites to leak.
    ///
    /// Every one of them must be known, because the blocks of a leaking function may well be
    /// bounded in another container.
    pub fn confirmed_by(&self, suspect: &SuspectedLeak) -> Option<String> {
        let mut first = None;
        for signature in &suspect.signatures {
            let known = self.0.get(signature).filter(|known| known.evidence >= suspect.needs)?;
            first.get_or_insert(&known.check);
        }
        first.cloned()
    }
}

/// Sites that a check has shown to leak.
pub struct ProvedLeak {
    pub(super) signatures: Vec<Signature>,
    pub(super) evidence: Evidence,
}

/// Sites that grow steadily in a check that has not run for long enough to tell why.
pub struct SuspectedLeak {
    pub(super) signatures: Vec<Signature>,
    /// The least evidence that another check must have to confirm them.
    pub(super) needs: Evidence,
}
