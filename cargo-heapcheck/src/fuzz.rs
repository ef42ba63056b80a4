//! Generates seeded input for tests of properties.
//!
//! `HEAPCHECK_FUZZ_ROUNDS` lengthens them. A round's number is its seed, so a longer run begins
//! with the rounds of a shorter one.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const ROUNDS: u64 = 1000;

/// Pieces of text that have a meaning to some parser, or are a boundary for one.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    " ", "\t", "\n", "\r\n", "\0", "\u{1b}", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}", "é", "字", "🦀",
    "<", ">", "(", ")", "[", "]", "{", "}", "::", "->", ",", ".", "..", "...", ":", ": ", "/", "|", "=",
    "*", "?", "^", "$", "~", "#", " #", "&", "!", "%", "-", "+", "\"", "'", "\\", "---", "=======",
    "<a>::", ">::a", " as ", " for ", "impl ", "operator", "null", "true", "nan", "inf", "0x1f", "0o7",
    "0", "1", "-1", "0.5", "1e999", "65536", "4294967296", "9223372036854775807", "18446744073709551616",
];

/// Tries a property in each round or, if it is costly, in one of every `cost`.
pub fn rounds(cost: u64, mut property: impl FnMut(&mut Rng)) {
    let asked = std::env::var("HEAPCHECK_FUZZ_ROUNDS").ok();
    let rounds =
        asked.map_or(ROUNDS, |text| text.parse().expect("HEAPCHECK_FUZZ_ROUNDS is a number"));
    for seed in 0..rounds.div_ceil(cost) {
        let held = catch_unwind(AssertUnwindSafe(|| property(&mut Rng::with_seed(seed))));
        assert!(held.is_ok(), "with seed {seed}");
    }
}

/// Tries a property on damaged copies of the samples.
pub fn mutants(samples: &[&str], property: impl Fn(&str)) {
    rounds(1, |rng| {
        let sample = pick(rng, samples);
        let text = mutant(rng, sample);
        let held = catch_unwind(AssertUnwindSafe(|| property(&text)));
        assert!(held.is_ok(), "with {:?}", &text[..text.floor_char_boundary(2000)]);
    });
}

/// Returns one of the choices at random.
pub fn pick<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

/// Returns a copy of the sample with up to four random edits.
pub fn mutant(rng: &mut Rng, sample: &str) -> String {
    let mut text = sample.to_owned();
    for _ in 0..rng.usize(1..=4) {
        let longest = pick(rng, &[0, 1, 4, 16, 200]);
        let start = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(start + rng.usize(..=longest));
        let (part, token) = (&text[start..end], pick(rng, TOKENS));
        let replacement = match rng.u8(..10) {
            0 | 1 => String::new(),
            2 => part.repeat(rng.usize(2..40)),
            3 => sample[sample.floor_char_boundary(rng.usize(..=sample.len()))..].to_owned(),
            // Nesting shows what recurses too deeply, or twice for each level.
            4 => {
                let (depth, closing) = (rng.usize(2..60), pick(rng, TOKENS));
                [&token.repeat(depth), part, &closing.repeat(depth)].concat()
            }
            _ => token.to_owned(),
        };
        text.replace_range(start..end, &replacement);
    }
    text
}
