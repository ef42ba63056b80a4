//! A word counter whose memory is held to budgets and a baseline.

use std::collections::HashMap;
use std::sync::LazyLock;

#[derive(Clone, Copy)]
pub struct Token<'a> {
    pub word: &'a str,
    pub offset: usize,
}

#[derive(Clone, Copy)]
pub struct Weight(pub u8);

/// What each character is worth.
static WEIGHTS: LazyLock<Vec<Weight>> = LazyLock::new(weights);

fn weights() -> Vec<Weight> {
    vec![Weight(1); 1_000_000]
}

pub fn tokenize(text: &str) -> Vec<Token<'_>> {
    let offset = |word: &str| word.as_ptr().addr() - text.as_ptr().addr();
    text.split_whitespace().map(|word| Token { word, offset: offset(word) }).collect()
}

pub fn count_words(text: &str) -> HashMap<&str, usize> {
    let tokens = tokenize(text);
    let mut counts = HashMap::new();
    for token in tokens.iter() {
        *counts.entry(token.word).or_default() += 1;
    }
    counts
}

pub fn score(word: &str) -> u32 {
    let weight = |character| WEIGHTS.get(character as usize).map_or(0, |weight| weight.0);
    word.chars().map(weight).map(u32::from).sum()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_each_word() {
        let text = "the cat saw the dog ".repeat(100);
        assert_eq!(count_words(&text)["the"], 200);
    }

    #[test]
    fn scores_a_word() {
        assert_eq!(score("cat"), 3);
    }
}
