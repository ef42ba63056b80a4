//! Reads the kernel's symbols, and its setting for sampling.

use std::fs::read_to_string;

/// The text of `/proc/kallsyms`.
pub struct SymbolListing(String);

impl SymbolListing {
    pub fn read() -> Self {
        Self(read_to_string("/proc/kallsyms").unwrap_or_default())
    }

    /// Parses the listing. It has no symbols for a user who may not see the kernel's addresses.
    pub fn parse(&self) -> KernelSymbols<'_> {
        let mut symbols: Vec<(u64, &str)> = self.0.lines().filter_map(parse_line).collect();
        symbols.sort_unstable();
        KernelSymbols(symbols)
    }
}

fn parse_line(line: &str) -> Option<(u64, &str)> {
    let mut fields = line.split_whitespace();
    let address = u64::from_str_radix(fields.next()?, 16).ok()?;
    let name = fields.nth(1)?;
    // An address that is hidden is shown as zero.
    (address != 0).then_some((address, name))
}

/// The addresses and names of the kernel's symbols, sorted by address.
pub struct KernelSymbols<'a>(Vec<(u64, &'a str)>);

impl KernelSymbols<'_> {
    /// Returns the name of the last symbol that begins at or before an address.
    pub fn name_at(&self, address: u64) -> Option<&str> {
        let following = self.0.partition_point(|&(start, _)| start <= address);
        self.0[..following].last().map(|&(_, name)| name)
    }
}

/// Returns the value of `kernel.perf_event_paranoid`, or an empty text if it cannot be read.
pub fn perf_event_paranoid() -> String {
    read_to_string("/proc/sys/kernel/perf_event_paranoid").unwrap_or_default().trim().to_owned()
}
