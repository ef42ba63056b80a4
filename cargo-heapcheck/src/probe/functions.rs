//! Finds the functions that a pattern names, exported or not.

use std::collections::{BTreeMap, BTreeSet};

use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::{Object, ObjectSymbol};
use wildmatch::WildMatch;

use crate::observe::binary::Binary;
use crate::observe::elf;

/// The functions of one file that match.
#[derive(Default)]
pub struct Matches {
    /// By their addresses in the file.
    pub direct: BTreeMap<u64, String>,
    /// Those that the loader picks for the processor. The symbol is only the code that picks.
    pub indirect: BTreeSet<String>,
}

pub struct Pattern {
    module: Option<WildMatch>,
    name: WildMatch,
}

impl Pattern {
    /// `NAME` or `MODULE:NAME`.
    pub fn new(text: &str) -> Self {
        match text.split_once(':').filter(|(_, name)| !name.starts_with(':')) {
            Some((module, name)) => {
                Self { module: Some(WildMatch::new(module)), name: WildMatch::new(name) }
            }
            None => Self { module: None, name: WildMatch::new(text) },
        }
    }

    fn has_module(&self, name: &str) -> bool {
        let stem = name.split(".so").next().unwrap_or(name);
        self.module.as_ref().is_none_or(|it| it.matches(name) || it.matches(stem))
    }

    /// C++'s arguments may be left out.
    fn has_name(&self, name: &str) -> bool {
        self.name.matches(name)
            || name.rsplit_once('(').is_some_and(|(name, _)| self.name.matches(name))
    }

    /// A cold part is left out, since it is jumped to.
    pub fn functions(&self, binary: &Binary) -> Matches {
        let mut matches = Matches::default();
        if !self.has_module(&binary.name) {
            return matches;
        }
        let separate = binary.separate_symbols();
        let symbols = separate
            .iter()
            .chain([&binary.elf])
            .flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
        for symbol in symbols.filter(|it| !it.is_undefined() && it.size() > 0) {
            let name = || {
                let name = symbol.name().ok().filter(|name| !name.contains(".cold"))?;
                Some(elf::demangle(name)).filter(|name| self.has_name(name))
            };
            match symbol.elf_symbol().st_type() {
                STT_FUNC => matches.direct.extend(name().map(|name| (symbol.address(), name))),
                STT_GNU_IFUNC => matches.indirect.extend(name()),
                _ => {}
            }
        }
        matches
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_colon_ends_a_module_and_two_are_part_of_a_name() {
        let pattern = Pattern::new("libxul:js::gc::*");
        assert!(pattern.has_module("libxul.so") && !pattern.has_module("libc.so.6"));
        assert!(pattern.has_name("js::gc::mark(Cell*)"));
        let pattern = Pattern::new("app::run");
        assert!(pattern.has_module("app") && pattern.has_name("app::run(int)"));
        assert!(!pattern.has_name("app::run_all"));
    }
}
