//! Names the kernel's stacks.

use crate::probe::tables::{self, Counts};

const MOST_FRAMES: usize = 6;

/// Without the right to see addresses, `/proc/kallsyms` has zeroes, and the stacks have no names.
pub fn named(stacks: &Counts<Vec<u64>>) -> Counts<String> {
    let text = (!stacks.is_empty())
        .then(|| std::fs::read_to_string("/proc/kallsyms").ok())
        .flatten()
        .unwrap_or_default();
    let mut symbols = Vec::from_iter(text.lines().filter_map(|line| {
        let mut fields = line.split_whitespace();
        Some((u64::from_str_radix(fields.next()?, 16).ok().filter(|&it| it != 0)?, fields.nth(1)?))
    }));
    symbols.sort_unstable();
    let name =
        |&address: &u64| Some(symbols[..symbols.partition_point(|it| it.0 <= address)].last()?.1);
    let mut named = Counts::new();
    for (stack, &count) in stacks {
        let names = Vec::from_iter(stack.iter().filter_map(name).take(MOST_FRAMES));
        let text = if names.is_empty() {
            "(no names: see `kernel.kptr_restrict`)".to_owned()
        } else {
            names.join(" ← ")
        };
        tables::add(&mut named, text, count);
    }
    named
}
