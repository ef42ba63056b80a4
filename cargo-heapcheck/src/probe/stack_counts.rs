//! Counts the stacks that a probe sees.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::model::idle::Counted;
use crate::model::stack::{Frame, Stack};
use crate::observe::binaries::Binaries;
use crate::observe::sites::Call;

const GENERATED_CODE: &str = "(generated code)";

enum StackCount {
    Counted(u64),
    /// The stack does not match `--stack`. This is remembered, so it is symbolised only once.
    FilteredOut,
}

/// The number of samples or calls that each stack has had.
pub struct StackCounts<'a> {
    pub binaries: &'a Binaries<'a>,
    /// A text that a stack must have in a function, a file or a module in order to count.
    filter: Option<&'a str>,
    counts: FxHashMap<Vec<Call>, StackCount>,
}

impl<'a> StackCounts<'a> {
    pub fn new(binaries: &'a Binaries<'a>, filter: Option<&'a str>) -> Self {
        Self { binaries, filter, counts: FxHashMap::default() }
    }

    /// Adds to the count of a stack if it passes the filter, and tells whether it does.
    pub fn add(&mut self, calls: Vec<Call>, number: u64) -> bool {
        let entry = self.counts.entry(calls).or_insert_with_key(|calls| match self.filter {
            Some(text) if !mentions(&self.binaries.symbols.stack(calls), text) => {
                StackCount::FilteredOut
            }
            _ => StackCount::Counted(0),
        });
        let StackCount::Counted(count) = entry else { return false };
        *count += number;
        true
    }

    /// Returns the stacks that pass the filter, each with its count.
    pub fn iter(&self) -> impl Iterator<Item = (&[Call], u64)> {
        self.counts.iter().filter_map(|(calls, count)| match *count {
            StackCount::Counted(count) => Some((&calls[..], count)),
            StackCount::FilteredOut => None,
        })
    }

    pub fn total(&self) -> u64 {
        self.iter().map(|(_, count)| count).sum()
    }

    /// Returns the symbolised stacks, the commonest first. Stacks that differ only in the line of
    /// their innermost function are merged, and get the line of the commonest among them.
    pub fn merged(&self) -> Vec<Counted> {
        let mut stacks: Vec<Counted> = self
            .iter()
            .map(|(calls, count)| Counted { count, stack: self.binaries.symbols.stack(calls) })
            .collect();
        stacks.sort_by(|left, right| {
            right.count.cmp(&left.count).then_with(|| left.stack.cmp(&right.stack))
        });
        let mut merged: BTreeMap<_, Counted> = BTreeMap::new();
        for Counted { count, stack } in stacks {
            let key = stack
                .0
                .split_first()
                .map(|(innermost, callers)| (function_name(innermost), callers.to_vec()));
            merged.entry(key).or_insert(Counted { count: 0, stack }).count += count;
        }
        let mut merged: Vec<Counted> = merged.into_values().collect();
        merged.sort_by_key(|stack| Reverse(stack.count));
        merged
    }
}

fn mentions(stack: &Stack, text: &str) -> bool {
    let names = stack.0.iter().flat_map(|frame| [&frame.function, &frame.file, &frame.module]);
    names.flatten().any(|name| name.contains(text))
}

pub fn module_name(frame: &Frame) -> &str {
    frame.module.as_deref().unwrap_or(GENERATED_CODE)
}

/// Returns the name under which a frame is counted. All unnamed code of a module shares one.
pub fn function_name(frame: &Frame) -> String {
    match (&frame.function, &frame.module) {
        (Some(function), _) => function.to_string(),
        (None, Some(module)) => format!("(unnamed in {module})"),
        (None, None) => GENERATED_CODE.to_owned(),
    }
}
