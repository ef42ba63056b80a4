//! How a test is repeated, and what to try when it fails like that.

use std::sync::Arc;

use super::failure::Failure;
use super::test_process::Threading;
use crate::observe::harness::Harness;
use crate::observe::loaded::Binary;
use crate::observe::statics::Static;
use crate::observe::symbols::Symbols;
use crate::plan::tests::Test;

/// In these insta notes the assertions that it has seen, to number them or to refuse a second.
const INSTA: [&str; 2] =
    ["insta::runtime::TEST_NAME_COUNTERS", "insta::runtime::INLINE_DUPLICATES"];

#[derive(Clone)]
pub struct Manner {
    pub threading: Threading,
    /// The statics that are reset before each iteration.
    pub resets: Vec<Reset>,
}

#[derive(Clone, PartialEq, Eq)]
pub struct Reset {
    pub variable: Static,
    /// Whether it is reset even if it holds blocks, which are then no growth.
    pub is_bookkeeping: bool,
}

impl Manner {
    pub fn first(test: &Test) -> Self {
        // A test that must not run twice gets no second try, so its only one is as `cargo test` has it.
        let threading =
            if test.settings.repeat { Threading::OneThread } else { Threading::NewThreads };
        Self { threading, resets: Vec::new() }
    }

    /// The next to try, if there is one.
    pub fn after(&self, failure: &Failure, test: &Test, symbols: &Symbols) -> Option<Self> {
        (test.settings.repeat && failure.may_be_mended()).then_some(())?;
        if self.resets.is_empty() && failure.iteration > 1 {
            let resets =
                binary(test, symbols).map(|it| resets(&it, &test.name)).unwrap_or_default();
            if !resets.is_empty() {
                return Some(Self { resets, ..*self });
            }
        }
        (self.threading == Threading::OneThread && test.harness == Harness::Libtest)
            .then(|| Self { threading: Threading::NewThreads, resets: self.resets.clone() })
    }
}

pub fn binary(test: &Test, symbols: &Symbols) -> Option<Arc<Binary>> {
    symbols.binary(&test.binary.launch.path().canonicalize().ok()?)
}

/// A static that is declared within a test's function is made for one run of it, and no other code
/// can count on its value. Only counters and flags are taken: any other may own a thread or a file.
fn resets(binary: &Binary, test: &str) -> Vec<Reset> {
    let is_within = |name: &str| {
        let rest = name.split_once("::").and_then(|(_, path)| path.strip_prefix(test));
        rest.is_some_and(|rest| rest.starts_with("::"))
    };
    let own = Static::find(binary, test.rsplit(':').next().unwrap_or(test), is_within);
    let own = own.into_iter().filter(Static::is_counter).map(|it| (it, false));
    let insta = Static::find(binary, "insta", |name| INSTA.contains(&name));
    let all = own.chain(insta.into_iter().map(|it| (it, true)));
    all.map(|(variable, is_bookkeeping)| Reset { variable, is_bookkeeping }).collect()
}
