//! Matches the names of checks against the filters of the command line.

use std::collections::HashSet;

/// The filters on names, which work as libtest's do.
#[derive(Default)]
pub struct Filter {
    /// A name must match one of these, if there are any.
    pub patterns: Vec<String>,
    /// A name must match none of these.
    pub skip: Vec<String>,
    /// Whether a pattern is a whole name, and not a part of one.
    pub exact: bool,
    pub ignored: IgnoredTests,
}

/// What happens to the tests that have `#[ignore]`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum IgnoredTests {
    /// They are reported as skipped.
    #[default]
    Skip,
    /// They are checked along with the others.
    Include,
    /// No others are checked.
    Only,
}

impl Filter {
    pub fn has_patterns(&self) -> bool {
        !self.patterns.is_empty() || !self.skip.is_empty()
    }

    pub fn selects_loop(&self, name: &str) -> bool {
        self.ignored != IgnoredTests::Only && self.accepts(|pattern| self.matches(pattern, name))
    }

    fn matches(&self, pattern: &str, name: &str) -> bool {
        if self.exact { name == pattern } else { name.contains(pattern) }
    }

    /// Returns whether a check passes, given which patterns match it.
    fn accepts(&self, matches: impl Fn(&String) -> bool) -> bool {
        let is_wanted = self.patterns.is_empty() || self.patterns.iter().any(&matches);
        is_wanted && !self.skip.iter().any(&matches)
    }
}

/// A filter that is applied to a known list of tests.
///
/// A pattern is tried on the tests' own names, as in `cargo test`. One that matches none of those
/// is tried on the checks' names, which begin with the binary's id.
pub struct TestFilter<'a> {
    filter: &'a Filter,
    patterns_for_full_names: HashSet<&'a str>,
}

impl<'a> TestFilter<'a> {
    pub fn new(filter: &'a Filter, test_names: &[&str]) -> Self {
        let mut patterns_for_full_names = HashSet::new();
        for pattern in filter.patterns.iter().chain(&filter.skip) {
            if !test_names.iter().any(|name| filter.matches(pattern, name)) {
                patterns_for_full_names.insert(pattern.as_str());
            }
        }
        Self { filter, patterns_for_full_names }
    }

    pub fn selects(&self, name: &str, full_name: &str, is_ignored: bool) -> bool {
        if self.filter.ignored == IgnoredTests::Only && !is_ignored {
            return false;
        }
        self.filter.accepts(|pattern| {
            let is_for_full_names = self.patterns_for_full_names.contains(pattern.as_str());
            self.filter.matches(pattern, if is_for_full_names { full_name } else { name })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn selected(filter: Filter) -> Vec<&'static str> {
        let all = ["leaky::api leaks", "leaky::api fixed", "leaky parser::leaks_twice"];
        let name = |full_name: &'static str| full_name.split_once(' ').unwrap().1;
        let filter = TestFilter::new(&filter, &all.map(name));
        all.into_iter()
            .filter(|full_name| filter.selects(name(full_name), full_name, false))
            .collect()
    }

    fn filter(pattern: &str) -> Filter {
        Filter { patterns: vec![pattern.to_owned()], ..Filter::default() }
    }

    #[test]
    fn a_filter_is_for_test_names_first_and_binaries_second() {
        assert_eq!(selected(filter("leak")), ["leaky::api leaks", "leaky parser::leaks_twice"]);
        assert_eq!(selected(filter("api")), ["leaky::api leaks", "leaky::api fixed"]);
        assert_eq!(
            selected(Filter { skip: vec!["twice".into()], ..filter("leak") }),
            ["leaky::api leaks"]
        );
    }

    #[test]
    fn an_exact_filter_is_either_whole_name() {
        for name in ["leaks", "leaky::api leaks"] {
            assert_eq!(selected(Filter { exact: true, ..filter(name) }), ["leaky::api leaks"]);
        }
    }
}
