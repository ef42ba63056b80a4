//! Finds the functions that a pattern names, whether or not they are exported.

use std::collections::{BTreeMap, BTreeSet};

use object::elf::{STT_FUNC, STT_GNU_IFUNC};
use object::{Object, ObjectSymbol};
use wildmatch::WildMatch;

use crate::observe::binary::Binary;
use crate::observe::elf;

/// The functions of one binary that match a pattern.
#[derive(Default)]
pub struct Matches {
    /// The names of ordinary functions, by their addresses in the file.
    pub direct: BTreeMap<u64, String>,
    /// The names of functions whose code the loader picks for the processor. Such a symbol points
    /// only to the code that picks.
    pub indirect: BTreeSet<String>,
}

/// A pattern for the names of functions, and optionally for those of their modules.
pub struct FunctionPattern {
    module: Option<WildMatch>,
    name: WildMatch,
}

impl FunctionPattern {
    /// Parses `NAME` or `MODULE:NAME`.
    pub fn new(text: &str) -> Self {
        match text.split_once(':') {
            Some((module, name)) if !name.starts_with(':') => {
                Self { module: Some(WildMatch::new(module)), name: WildMatch::new(name) }
            }
            _ => Self { module: None, name: WildMatch::new(text) },
        }
    }

    /// Tells whether a module's name matches, with or without its `.so` suffix.
    fn matches_module(&self, name: &str) -> bool {
        let stem = name.split(".so").next().unwrap_or(name);
        self.module.as_ref().is_none_or(|pattern| pattern.matches(name) || pattern.matches(stem))
    }

    /// Tells whether a function's name matches, with or without the parameters that C++ adds.
    fn matches_name(&self, name: &str) -> bool {
        self.name.matches(name)
            || name.rsplit_once('(').is_some_and(|(name, _)| self.name.matches(name))
    }

    pub fn find_in(&self, binary: &Binary) -> Matches {
        let mut matches = Matches::default();
        if !self.matches_module(&binary.name) {
            return matches;
        }
        let separate = binary.separate_symbols();
        let files = separate.iter().chain([&binary.elf]);
        for symbol in files.flat_map(|file| file.symbols().chain(file.dynamic_symbols())) {
            let kind = symbol.elf_symbol().st_type();
            if !matches!(kind, STT_FUNC | STT_GNU_IFUNC)
                || symbol.is_undefined()
                || symbol.size() == 0
            {
                continue;
            }
            let Ok(mangled) = symbol.name() else { continue };
            // The cold part of a function is jumped to, not called.
            if mangled.contains(".cold") {
                continue;
            }
            let name = elf::demangle(mangled);
            if !self.matches_name(&name) {
                continue;
            }
            if kind == STT_FUNC {
                matches.direct.insert(symbol.address(), name);
            } else {
                matches.indirect.insert(name);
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
        let pattern = FunctionPattern::new("libxul:js::gc::*");
        assert!(pattern.matches_module("libxul.so") && !pattern.matches_module("libc.so.6"));
        assert!(pattern.matches_name("js::gc::mark(Cell*)"));
        let pattern = FunctionPattern::new("app::run");
        assert!(pattern.matches_module("app") && pattern.matches_name("app::run(int)"));
        assert!(!pattern.matches_name("app::run_all"));
    }
}
