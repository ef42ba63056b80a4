//! Derives the schema, and holds the committed file equal to it.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use serde_json::{Value, json};

use crate::plan::config::file::{FileKeys, SCHEMA};

const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/heapcheck.schema.json");
const HOW_TO_UPDATE: &str = "HEAPCHECK_REWRITE_DOCS=1 cargo test -p cargo-heapcheck --lib schema";

fn generate() -> Schema {
    let mut settings = SchemaSettings::draft07();
    // This goes first, because draft 7 must then move any `$ref` that has gained siblings.
    settings.transforms.insert(0, Box::new(RecursiveTransform(adapt_to_toml)));
    let mut schema = settings.into_generator().into_root_schema_for::<FileKeys>();
    remove_keys_of_tests(schema.pointer_mut("/properties/defaults").unwrap());
    schema
}

/// Removes from one node what holds only for JSON or Rust: `null`, the formats of integers, and the
/// line breaks of doc comments.
fn adapt_to_toml(schema: &mut Schema) {
    let Some(node) = schema.as_object_mut() else { return };
    if let Some(Value::Array(forms)) = node.get("anyOf")
        && let [Value::Object(form), null] = forms.as_slice()
        && *null == json!({ "type": "null" })
    {
        let form = form.clone();
        node.remove("anyOf");
        node.extend(form);
    }
    if let Some(Value::Array(kinds)) = node.get_mut("type") {
        kinds.retain(|kind| kind != "null");
        if let [only] = kinds.as_slice() {
            node["type"] = only.clone();
        }
    }
    if node.get("default") == Some(&Value::Null) {
        node.remove("default");
    }
    node.remove("format");
    if let Some(Value::String(description)) = node.get_mut("description") {
        *description = description.replace('\n', " ");
    }
}

/// Removes from `[defaults]` the keys that are parsed there only to be refused.
fn remove_keys_of_tests(defaults: &mut Value) {
    defaults.as_object_mut().unwrap().remove("anyOf");
    for key in ["match", "package", "allow"] {
        defaults["properties"].as_object_mut().unwrap().remove(key);
    }
}

#[test]
fn the_committed_schema_is_the_generated_one() {
    let fresh = serde_json::to_string_pretty(&generate()).unwrap() + "\n";
    if std::env::var_os("HEAPCHECK_REWRITE_DOCS").is_some() {
        return std::fs::write(PATH, fresh).unwrap();
    }
    let diff = similar::TextDiff::from_lines(SCHEMA, &fresh).unified_diff().to_string();
    assert!(SCHEMA == fresh, "heapcheck.schema.json is out of date; run `{HOW_TO_UPDATE}`\n{diff}");
}

#[test]
fn a_loop_describes_its_settings_as_the_defaults_do() {
    let schema = generate().to_value();
    let of_loop = &schema["definitions"]["loop"]["properties"];
    for (key, node) in schema["properties"]["defaults"]["properties"].as_object().unwrap() {
        assert!(key == "repeat" || of_loop[key] == *node, "{key}");
    }
}
