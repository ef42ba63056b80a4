//! How a test is repeated, and what to try when it fails like that.

use std::sync::Arc;

use super::failure::Failure;
use super::test::Checked;
use super::test_process::Threading;
use crate::model::harness::Harness;
use crate::observe::binary::Binary;
use crate::observe::statics::Static;
use crate::observe::symbols::Symbols;
use crate::plan::tests::Test;
use crate::report::schema::Verdict;

/// In these insta notes the assertions that it has seen, to number them or to refuse a second.
const INSTA: [&str; 2] =
    ["insta::runtime::TEST_NAME_COUNTERS", "insta::runtime::INLINE_DUPLICATES"];

#[derive(Clone)]
pub struct Manner {
    pub threading: Threading,
    /// The statics that are reset before each iteration: insta's, and the test's own.
    insta: Vec<Static>,
    pub own: Vec<Static>,
}

impl Manner {
    pub fn first(test: &Test) -> Self {
        // A test that must not run twice gets no second try, so its only one is as `cargo test` has it.
        let threading =
            if test.settings.repeat { Threading::OneThread } else { Threading::NewThreads };
        Self { threading, insta: Vec::new(), own: Vec::new() }
    }

    /// The next to try, if there is one. Each changes a little more than the one before.
    pub fn after(&self, failure: &Failure, test: &Test, symbols: &Symbols) -> Option<Self> {
        (test.settings.repeat && failure.may_be_mended()).then_some(())?;
        if let Some(binary) = binary(test, symbols).filter(|_| failure.iteration > 1) {
            let insta = Static::find(&binary, "insta", |name| INSTA.contains(&name));
            if insta != self.insta {
                return Some(Self { insta, ..self.clone() });
            }
            let own = own_statics(&binary, &test.name);
            if own != self.own {
                return Some(Self { own, ..self.clone() });
            }
        }
        (self.threading == Threading::OneThread && test.harness == Harness::Libtest)
            .then(|| Self { threading: Threading::NewThreads, ..self.clone() })
    }

    pub fn without(&self, spared: &Static) -> Self {
        Self {
            own: Vec::from_iter(self.own.iter().filter(|it| *it != spared).cloned()),
            ..self.clone()
        }
    }

    pub fn resets(&self) -> Vec<Static> {
        [&self.insta[..], &self.own].concat()
    }

    /// How it differs from the first, as far as that bears on a verdict.
    pub fn notes(&self, test: &Test, checked: &Checked) -> Vec<String> {
        let (mut notes, verdict) = (Vec::new(), checked.check.verdict);
        let has_new_threads = self.threading != Self::first(test).threading;
        if has_new_threads && verdict == Verdict::Pass && !checked.has_sections {
            notes.push("it works only on a new thread each time, so a thread-local that grows would not be seen".to_owned());
        }
        if !self.own.is_empty() && matches!(verdict, Verdict::Pass | Verdict::Fail) {
            let names = self.own.iter().filter_map(|it| it.name.rsplit(':').next());
            let names = Vec::from_iter(names.map(|name| format!("`{name}`"))).join(", ");
            notes.push(format!("it repeats only with these statics of its own reset: {names}"));
        }
        notes
    }
}

pub fn binary(test: &Test, symbols: &Symbols) -> Option<Arc<Binary>> {
    symbols.binary(&test.binary.launch.path().canonicalize().ok()?)
}

/// A static that is declared within a test's function is made for one run of it, and no other code
/// can count on its value. Only counters and flags are taken: any other may own a thread or a file.
fn own_statics(binary: &Binary, test: &str) -> Vec<Static> {
    let is_within = |name: &str| {
        let rest = name.split_once("::").and_then(|(_, path)| path.strip_prefix(test));
        rest.is_some_and(|rest| rest.starts_with("::"))
    };
    let own = Static::find(binary, test.rsplit(':').next().unwrap_or(test), is_within);
    own.into_iter().filter(Static::is_counter).collect()
}
