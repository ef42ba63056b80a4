//! Holds the JSON schema to the parser: the same keys, the same kinds of value, the same words.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::plan::config::file::{FileKeys, SCHEMA};
use crate::plan::config::resources::PRESETS;

/// A place in the file that the schema describes.
#[derive(Clone)]
struct Place {
    /// The TOML that leads there, with `@` for the value.
    template: String,
    /// The schema's node, with those that it refers to merged in.
    node: Value,
}

impl Place {
    /// Returns what the parser has against this value, apart from keys that are missing around it.
    fn complaint(&self, value: &str) -> Option<String> {
        let error = toml::from_str::<FileKeys>(&self.template.replace('@', value)).err()?;
        Some(error.message().to_owned()).filter(|message| !message.starts_with("missing field"))
    }

    /// Returns the names that the parser lists when it is given an unknown one.
    fn expected(&self, value: &str) -> BTreeSet<String> {
        let complaint = self.complaint(value).unwrap_or_default();
        complaint.split('`').skip(3).step_by(2).map(str::to_owned).collect()
    }

    fn keys(&self) -> impl Iterator<Item = (&String, &Value)> {
        self.node["properties"].as_object().into_iter().flatten()
    }

    /// Returns the template for the value of one key of this table.
    fn key(&self, name: &str) -> String {
        match self.template.as_str() {
            "@" => format!("{name} = @"),
            template => template.replace('@', &format!("{{ {name} = @ }}")),
        }
    }
}

/// Returns a node with the definition that it refers to merged in.
fn resolved(node: &Value, schema: &Value) -> Value {
    let reference = node["$ref"].as_str().or(node["allOf"][0]["$ref"].as_str());
    let mut merged =
        reference.map_or(json!({}), |path| resolved(schema.pointer(&path[1..]).unwrap(), schema));
    merged.as_object_mut().unwrap().extend(node.as_object().unwrap().clone());
    merged
}

/// Returns every place that the schema describes, starting with the whole file.
fn places(schema: &Value) -> Vec<Place> {
    let mut pending = vec![("@".to_owned(), schema.clone())];
    let mut places = Vec::new();
    while let Some((template, node)) = pending.pop() {
        let place = Place { template, node: resolved(&node, schema) };
        let Place { template, node } = &place;
        pending.extend(place.keys().map(|(name, node)| (place.key(name), node.clone())));
        if let Some(items) = node.get("items") {
            pending.push((template.replace('@', "[@]"), items.clone()));
        }
        if node["additionalProperties"].is_object() {
            pending.push((place.key("any"), node["additionalProperties"].clone()));
        }
        for form in node["anyOf"].as_array().into_iter().flatten() {
            if form.get("required").is_none() {
                pending.push((template.clone(), form.clone()));
            }
        }
        places.push(place);
    }
    places
}

fn schema() -> Value {
    serde_json::from_str(SCHEMA).unwrap()
}

#[test]
fn each_table_has_exactly_the_parsers_keys_and_describes_them() {
    let schema = schema();
    for table in places(&schema).iter().filter(|place| place.keys().next().is_some()) {
        let mut known = Place { template: table.key("unknown"), ..table.clone() }.expected("0");
        // These are parsed there only to say where they belong.
        known.retain(|key| {
            table.template != "defaults = @"
                || !["match", "package", "allow"].contains(&key.as_str())
        });
        let described = table.keys().map(|(name, _)| name.clone());
        assert_eq!(BTreeSet::from_iter(described), known, "{}", table.template);
        assert_eq!(table.node["additionalProperties"], false, "{}", table.template);
        for (name, node) in table.keys() {
            assert!(resolved(node, &schema)["description"].is_string(), "{}", table.key(name));
        }
    }
}

#[test]
fn each_key_takes_the_kinds_of_value_that_the_parser_does() {
    let samples: [(&str, &[&str]); 5] = [
        ("boolean", &["true", "false"]),
        ("integer", &["0", "1"]),
        ("number", &["0.5"]),
        ("string", &["'1 B'", "'1s'", "'1%'"]),
        ("object", &["{}"]),
    ];
    let is_plain = |place: &&Place| place.node.get("type").is_some_and(|kind| kind != "array");
    for place in places(&schema()).iter().skip(1).filter(is_plain) {
        for (kind, values) in samples {
            let kinds = &place.node["type"];
            let is_listed =
                kinds == kind || kinds.as_array().is_some_and(|kinds| kinds.contains(&json!(kind)));
            let is_parsed = values.iter().any(|value| place.complaint(value).is_none());
            assert_eq!(is_listed, is_parsed, "{kind} in {}", place.template);
        }
    }
}

#[test]
fn the_values_that_it_offers_are_the_parsers() {
    for place in places(&schema()) {
        let list = |key: &str| place.node[key].as_array().cloned().unwrap_or_default();
        for value in list("examples").iter().chain(place.node.get("default")) {
            assert_eq!(place.complaint(&value.to_string()), None, "{}", place.template);
        }
        let words = match place.template.as_str() {
            "import = { resources = [@] }" => {
                PRESETS.iter().map(|(name, _)| (*name).to_owned()).collect()
            }
            _ if place.complaint("'?'").is_some_and(|text| text.starts_with("unknown variant")) => {
                place.expected("'?'")
            }
            _ => BTreeSet::new(),
        };
        let mut offered = list("enum");
        offered.extend(list("oneOf").iter().filter_map(|form| form.get("const").cloned()));
        let offered = offered.iter().map(|word| word.as_str().unwrap().to_owned());
        assert_eq!(BTreeSet::from_iter(offered), words, "{}", place.template);
    }
}
