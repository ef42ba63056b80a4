//! Shortens and lengthens text and paths.

use std::path::{Path, PathBuf};

/// Returns the whole characters within the first `most` bytes.
pub fn cut(text: &str, most: usize) -> &str {
    (0..=most.min(text.len())).rev().find_map(|end| text.get(..end)).unwrap_or_default()
}

/// Returns a path with `suffix` after its file's name.
pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut path = path.as_os_str().to_owned();
    path.push(suffix);
    path.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_splits_no_character() {
        assert_eq!([0, 2, 3, 9].map(|most| cut("aé", most)), ["", "a", "aé", "aé"]);
    }
}
