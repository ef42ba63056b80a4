//! Finds the functions that a pattern names, exported or not.

use std::collections::BTreeMap;

use object::{Object, ObjectSymbol};
use wildmatch::WildMatch;

use crate::observe::elf;
use crate::observe::loaded::Binary;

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

    /// By their addresses in the file. The resolver of an indirect function is not that function,
    /// and a cold part is jumped to.
    pub fn functions(&self, binary: &Binary) -> BTreeMap<u64, String> {
        if !self.has_module(&binary.name) {
            return BTreeMap::new();
        }
        let separate = binary
            .elf
            .symbol_table()
            .is_none()
            .then(|| elf::debug_file(&binary.elf, &binary.module.path))
            .flatten();
        let symbols = separate
            .iter()
            .chain([&binary.elf])
            .flat_map(|elf| elf.symbols().chain(elf.dynamic_symbols()));
        let functions = symbols.filter(|it| {
            it.elf_symbol().st_type() == object::elf::STT_FUNC
                && !it.is_undefined()
                && it.size() > 0
        });
        let named = functions.filter_map(|it| {
            Some((
                it.address(),
                elf::demangle(it.name().ok().filter(|name| !name.contains(".cold"))?),
            ))
        });
        named.filter(|(_, name)| self.has_name(name)).collect()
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
