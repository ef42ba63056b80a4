//! Matches types against a name as the user writes it in `heapcheck.toml`.

use wildmatch::WildMatch;

use crate::model::names::{self, next_path};

/// A type's name, perhaps with shortened paths or with stars.
pub struct TypePattern {
    text: String,
    glob: Option<WildMatch>,
}

impl TypePattern {
    pub fn new(text: &str) -> Self {
        let text = without_blanks(&names::simple_type(text));
        // The star of `void*` or `*const u8` also matches itself.
        Self { glob: text.contains('*').then(|| WildMatch::new(&text)), text }
    }

    /// Whether a type has this name. Blanks do not matter, and each path may leave out its
    /// beginning.
    pub fn matches(&self, name: &str) -> bool {
        let name = without_blanks(name);
        match &self.glob {
            Some(glob) => glob.matches(&name) || glob.matches(&without_paths(&name)),
            None => abbreviates(&self.text, &name),
        }
    }
}

fn without_blanks(text: &str) -> String {
    text.replace(char::is_whitespace, "")
}

/// Whether `short` is `long` with the beginnings of some paths left out.
fn abbreviates(mut short: &str, mut long: &str) -> bool {
    while let Some((short_before, short_path, short_after)) = next_path(short)
        && let Some((long_before, long_path, long_after)) = next_path(long)
    {
        let left_out = long_path.strip_suffix(short_path);
        let is_same_path = left_out.is_some_and(|start| start.is_empty() || start.ends_with("::"));
        if short_before != long_before || !is_same_path {
            return false;
        }
        (short, long) = (short_after, long_after);
    }
    short == long
}

/// Cuts each path in a name down to its last segment.
fn without_paths(mut rest: &str) -> String {
    let mut short = String::new();
    while let Some((between, path, after)) = next_path(rest) {
        short.extend([between, names::last_segment(path)]);
        rest = after;
    }
    short + rest
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;

    #[test]
    fn paths_may_be_shortened_and_stars_stand_for_anything() {
        let name = "HashMap<String, app::db::Row>";
        let fitting = [
            name,
            "HashMap<String,Row>",
            "std::collections::HashMap<String, db::Row>",
            "HashMap<*, Row>",
            "*app::db::*",
        ];
        for pattern in fitting {
            assert!(TypePattern::new(pattern).matches(name), "{pattern}");
        }
        for pattern in
            ["HashMap", "Row", "HashMap<String, ow>", "HashMap<String, other::Row>", "Vec<*>"]
        {
            assert!(!TypePattern::new(pattern).matches(name), "{pattern}");
        }
    }

    #[test]
    fn any_type_can_be_copied_from_a_report() {
        mutants(&["HashMap<String, app::db::Row>", "Box<[*const é; 2]>", "void*"], |name| {
            let shown = names::simple_type(name);
            assert!(TypePattern::new(name).matches(&shown));
        });
    }
}
