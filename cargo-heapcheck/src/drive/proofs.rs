//! The sites that some check has shown to leak, so that others which grow there need no long run.

use std::sync::Mutex;

use rustc_hash::FxHashMap;

use crate::judge::growth::Evidence;
use crate::model::stack::{Frame, Stack};
use crate::os::parallel::lock;

/// The part of a stack that two tests can have in common: all that lies inside the test itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Signature(Vec<Frame>);

impl Signature {
    pub fn of(stack: &Stack, test: &str) -> Self {
        let is_test = |frame: &Frame| {
            let path = frame.name().split("::{").next().unwrap_or_default();
            path.split_once("::").is_some_and(|(_, within_crate)| within_crate == test)
        };
        let frames = stack.relevant_frames();
        // A site in the test itself is that test's alone.
        let inside = frames.iter().position(|frame| is_test(frame)).unwrap_or(frames.len()).max(1);
        Self(
            frames
                .into_iter()
                .take(inside)
                .map(|frame| Frame { module: None, detail: None, ..frame.clone() })
                .collect(),
        )
    }
}

#[derive(Default)]
pub struct Proofs(Mutex<FxHashMap<Signature, (Evidence, String)>>);

impl Proofs {
    pub fn is_empty(&self) -> bool {
        lock(&self.0).is_empty()
    }

    pub fn add(&self, signatures: Vec<Signature>, evidence: Evidence, check: &str) {
        let mut proofs = lock(&self.0);
        for signature in signatures {
            if proofs.get(&signature).is_none_or(|(known, _)| *known < evidence) {
                proofs.insert(signature, (evidence, check.to_owned()));
            }
        }
    }

    /// A check that has proved these sites, if each has at least this evidence. All must: the
    /// blocks of a leaking function may well be bounded in another container.
    pub fn witness(&self, signatures: &[Signature], least: Evidence) -> Option<String> {
        let proofs = lock(&self.0);
        let witnesses: Option<Vec<&String>> = signatures
            .iter()
            .map(|signature| {
                proofs
                    .get(signature)
                    .filter(|(evidence, _)| *evidence >= least)
                    .map(|(_, check)| check)
            })
            .collect();
        witnesses?.first().map(|&check| check.clone())
    }
}
