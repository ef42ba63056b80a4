//! Adds up CPU samples by module, by function and by kernel stack.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use crate::model::table::{Cell, Row, Table};
use crate::os::probing::kernel::SymbolListing;
use crate::probe::counts::{self, Counts};
use crate::probe::stack_counts::{StackCounts, function_name, module_name};

const MAX_KERNEL_FRAMES: usize = 6;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct FunctionSamples {
    /// The number of samples in which the function is the innermost.
    own: u64,
    /// The number of samples in which it is anywhere on the stack.
    within: u64,
}

/// Makes the tables of `probe cpu`, each with its key in the JSON report.
pub fn all(stacks: &StackCounts, kernel_stacks: &Counts<Vec<u64>>) -> Vec<(&'static str, Table)> {
    let mut modules = Counts::new();
    let mut functions = BTreeMap::<String, FunctionSamples>::new();
    for (calls, count) in stacks.iter() {
        let frames = stacks.binaries.symbols.stack(calls).0;
        let Some(innermost) = frames.first() else { continue };
        counts::add(&mut modules, module_name(innermost).to_owned(), count);
        functions.entry(function_name(innermost)).or_default().own += count;
        for name in frames.iter().map(function_name).collect::<BTreeSet<_>>() {
            functions.entry(name).or_default().within += count;
        }
    }
    let total = stacks.total();
    let kernel = name_kernel_stacks(kernel_stacks);
    vec![
        ("modules", counts::share_table("By module", "samples", "module", &modules, total)),
        ("functions", function_table(functions, total)),
        ("kernel_stacks", counts::share_table("In the kernel", "samples", "stack", &kernel, total)),
    ]
}

fn function_table(functions: BTreeMap<String, FunctionSamples>, total: u64) -> Table {
    let mut functions = Vec::from_iter(functions);
    functions.sort_by_key(|&(_, samples)| Reverse(samples));
    let share = |count: u64| Cell::share(count as f64, total as f64);
    let rows = functions.into_iter().map(|(name, FunctionSamples { own, within })| {
        Row::new([Cell::Count(own), share(own), share(within), Cell::Text(name)])
    });
    let columns = ["samples", "share", "within", "function"];
    Table::new("By function", &columns, "function", rows.collect())
}

/// Counts the kernel's stacks by the names of their innermost functions.
fn name_kernel_stacks(stacks: &Counts<Vec<u64>>) -> Counts<String> {
    let mut named = Counts::new();
    // Reading the kernel's symbols is slow.
    if stacks.is_empty() {
        return named;
    }
    let listing = SymbolListing::read();
    let symbols = listing.parse();
    for (stack, &count) in stacks {
        let names: Vec<&str> = stack
            .iter()
            .filter_map(|&address| symbols.name_at(address))
            .take(MAX_KERNEL_FRAMES)
            .collect();
        let text = if names.is_empty() {
            "(no names: see `kernel.kptr_restrict`)".to_owned()
        } else {
            names.join(" ← ")
        };
        counts::add(&mut named, text, count);
    }
    named
}
