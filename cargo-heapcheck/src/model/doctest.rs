//! Names the code of doctests, which rustdoc compiles under names of its own.

use super::stack::{DOCTEST_PREFIX, Origin, Stack};

/// Gives the frames of a doctest its name, which is like `src/lib.rs - Map::new (line 12)`.
///
/// rustdoc compiles other text than the comment has, so the frames get the example's first line.
pub fn name_frames(stack: &mut Stack, doctest: &str) {
    let Some((file, rest)) = doctest.split_once(" - ") else { return };
    let Some((item, line)) = rest.rsplit_once("(line ") else { return };
    let item = item.split(['<', ' ']).next().filter(|item| !item.is_empty()).unwrap_or("crate");
    for frame in &mut stack.0 {
        if ["doctest_bundle_", "rust_out::"].iter().any(|start| frame.name().starts_with(start)) {
            (frame.function, frame.origin) =
                (Some(format!("{DOCTEST_PREFIX}{item}").into()), Origin::User);
            (frame.file, frame.line) = (Some(file.into()), line.trim_end_matches(')').parse().ok());
        } else if frame.name().starts_with("doctest_runner_") {
            frame.origin = Origin::Runtime;
        }
    }
    stack.0.dedup_by(|outer, inner| {
        outer.name().starts_with(DOCTEST_PREFIX) && outer.name() == inner.name()
    });
}

/// Counts the examples in some documentation that rustdoc would run.
pub fn count_in<'a>(lines: impl Iterator<Item = &'a str>) -> usize {
    const ATTRIBUTES: [&str; 4] = ["rust", "edition", "standalone_crate", "test_harness"];
    let fences = lines.filter_map(|line| line.trim().strip_prefix("```"));
    let is_run = |info: &&str| {
        let mut words =
            info.trim_start_matches('`').split([',', ' ']).filter(|word| !word.is_empty());
        words.all(|word| ATTRIBUTES.iter().any(|known| word.starts_with(known)))
    };
    // Every other fence closes a block.
    fences.step_by(2).filter(is_run).count()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::stack::tests::stack;

    #[test]
    fn a_merged_doctest_has_one_frame_at_its_example() {
        let mut merged = stack(&[
            "app::greet@src/lib.rs:40",
            "doctest_bundle_2024::__doctest_1::main@dependency/bundle.rs:14",
            "doctest_bundle_2024::__doctest_1::__main_fn@dependency/bundle.rs:16",
            "doctest_runner_2024::main@dependency/runner.rs:90",
        ]);
        name_frames(&mut merged, "src/lib.rs - Map<K>::new (line 12)");
        let frames = merged.relevant_frames().into_iter();
        let shown = Vec::from_iter(frames.map(|frame| format!("{frame} {}", frame.location())));
        assert_eq!(shown, ["app::greet src/lib.rs:40", "doctest::Map src/lib.rs:12"]);
    }

    #[test]
    fn only_the_examples_that_run_are_counted() {
        let blocks =
            ["", "rust", "rust,edition2021", "text", "no_run", "rust, ignore", "should_panic"];
        let text = blocks.map(|info| format!("```{info}\nf();\n```\n")).concat();
        assert_eq!(count_in(text.lines()), 3);
    }
}
