//! Tests `merge` on reports that have been cut, edited or written by another program.

use fastrand::Rng;
use serde_json::{Value, json};

use super::*;
use crate::fuzz::{mutant, mutants, pick, rounds};
use crate::model::error::UsageError;
use crate::report::tests::render;

const SAMPLE: &str = include_str!("sample.json");

/// Returns what `merge` would show and write.
fn merge(text: &str) -> Result<String> {
    let report = Report::parse(Path::new("report.json"), text)?;
    Ok(render(&merged(vec![(Path::new("report.json"), report)])?))
}

fn is_merged_or_refused(text: &str) -> bool {
    merge(text).map_or_else(|error| error.is::<UsageError>(), |shown| shown.contains("passed"))
}

/// Changes some values, and leaves the form as it is.
fn distort(rng: &mut Rng, value: &mut Value, rarity: u32) {
    let is_hit = rng.u32(..rarity) == 0;
    match value {
        Value::Object(fields) => {
            fields.retain(|key, _| !is_hit || !["growth", "cause", "output"].contains(&&**key));
            for (key, field) in fields {
                if key != "version" && key != "origin" {
                    distort(rng, field, rarity);
                }
            }
        }
        Value::Array(items) => {
            if is_hit {
                let length = items.len() * rng.usize(..3);
                *items = items.iter().cycle().take(length).cloned().collect();
            }
            for item in items {
                distort(rng, item, rarity);
            }
        }
        Value::Number(_) if is_hit => {
            *value =
                json!(pick(rng, &[0, 0, 1, 2, -1, u32::MAX.into(), i64::MAX, i64::MAX, i64::MIN]))
        }
        Value::String(text) if is_hit => {
            *text = if rng.u8(..200) == 0 { "x".repeat(70_000) } else { mutant(rng, text) }
        }
        _ => {}
    }
}

#[test]
fn the_sample_has_every_kind_of_paragraph() {
    let shown = merge(SAMPLE).unwrap();
    for words in ["kept 120 B", "has lost", "leaks 2 descriptors", "is over", "rose", "hottest"] {
        assert!(shown.contains(words), "no `{words}` in {shown}");
    }
}

#[test]
fn damaged_text_is_merged_or_refused() {
    mutants(&[SAMPLE], |text| assert!(is_merged_or_refused(text)));
}

#[test]
fn odd_values_are_merged_or_refused() {
    let sample: Value = serde_json::from_str(SAMPLE).unwrap();
    rounds(4, |rng| {
        let mut report = sample.clone();
        report["checks"][0]["kind"] = json!(pick(rng, &["test", "loop", "run"]));
        report["checks"][0]["verdict"] =
            json!(pick(rng, &["fail", "fail", "inconclusive", "error"]));
        let rarity = pick(rng, &[20, 60]);
        distort(rng, &mut report, rarity);
        assert!(is_merged_or_refused(&report.to_string()));
    });
}
