//! Counts the stacks that a probe sees.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use super::binaries::Binaries;
use crate::model::idle::Counted;
use crate::model::stack::{Frame, Stack};
use crate::observe::sites::Call;

const GENERATED: &str = "(generated code)";

pub struct Stacks<'a> {
    pub binaries: &'a Binaries<'a>,
    /// Only stacks with this in a function, a file or a module count.
    wanted: Option<&'a str>,
    /// `None` for those that do not.
    counts: FxHashMap<Vec<Call>, Option<u64>>,
}

impl<'a> Stacks<'a> {
    pub fn new(binaries: &'a Binaries<'a>, wanted: Option<&'a str>) -> Self {
        Self { binaries, wanted, counts: FxHashMap::default() }
    }

    /// Tells whether it counts.
    pub fn add(&mut self, calls: Vec<Call>, number: u64) -> bool {
        let is_wanted = |calls: &Vec<Call>| {
            self.wanted.is_none_or(|text| {
                let mentions = |it: &Frame| {
                    [&it.function, &it.file, &it.module]
                        .into_iter()
                        .flatten()
                        .any(|it| it.contains(text))
                };
                self.binaries.symbols.stack(calls).0.iter().any(mentions)
            })
        };
        let count =
            self.counts.entry(calls).or_insert_with_key(|calls| is_wanted(calls).then_some(0));
        count.as_mut().map(|count| *count += number).is_some()
    }

    pub fn all(&self) -> impl Iterator<Item = (&[Call], u64)> {
        self.counts.iter().filter_map(|(calls, count)| Some((&calls[..], (*count)?)))
    }

    pub fn total(&self) -> u64 {
        self.all().map(|(_, count)| count).sum()
    }

    /// The commonest first. Stacks that differ only within their innermost function are one, with
    /// the line of the commonest.
    pub fn merged(&self) -> Vec<Counted> {
        let mut stacks: Vec<(Stack, u64)> =
            self.all().map(|(calls, count)| (self.binaries.symbols.stack(calls), count)).collect();
        stacks.sort_by(|a, b| b.1.cmp(&a.1).then_with(|| a.0.cmp(&b.0)));
        let mut merged: BTreeMap<_, Counted> = BTreeMap::new();
        for (stack, count) in stacks {
            let key = (stack.0.first().map(function), stack.0.get(1..).map(<[Frame]>::to_vec));
            merged.entry(key).or_insert(Counted { count: 0, stack }).count += count;
        }
        let mut merged = Vec::from_iter(merged.into_values());
        merged.sort_by_key(|it| Reverse(it.count));
        merged
    }
}

pub fn module(frame: &Frame) -> &str {
    frame.module.as_deref().unwrap_or(GENERATED)
}

/// Code without a name is taken together by module.
pub fn function(frame: &Frame) -> String {
    match (&frame.function, &frame.module) {
        (Some(function), _) => function.to_string(),
        (None, Some(module)) => format!("(unnamed in {module})"),
        (None, None) => GENERATED.to_owned(),
    }
}
