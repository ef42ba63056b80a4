//! Writes a JSON report as an outline, with one line for each finding, process, site and event.
//!
//! It knows no list of fields, so a field that is added, dropped or renamed changes the outline.

use serde_json::Value;

use crate::command::{list, text};

/// Lists whose elements get a line each.
const NESTED: [&str; 6] = ["checks", "findings", "processes", "sites", "log", "idle"];

/// Long texts, which get a line each.
const PROSE: [&str; 6] = ["reason", "help", "notes", "output", "baseline", "rerun"];

/// Fields whose values differ from run to run.
const VARYING: [&str; 7] = ["seconds", "pid", "time", "cpu", "wakeups", "syscalls", "resident"];

pub fn outline(report: &Value) -> String {
    let mut outline = String::new();
    write_object(&mut outline, "report", report, 0, false);
    outline
}

/// Whether it is a test that has not grown. How often such a test runs depends on its speed.
pub fn stands_still(check: &Value) -> bool {
    let is_still = |process: &Value| {
        let resources = list(&process["resources"]);
        let is_child = process["pid"] != check["processes"][0]["pid"];
        (process["growth"]["bytes"] == 0.0 || (is_child && process["growth"].is_null()))
            && resources.iter().all(|resource| resource["growth"] == 0.0)
    };
    let has_verdict = check["cause"] != "too-slow" && check["output"].is_null();
    let processes = list(&check["processes"]);
    check["kind"] == "test"
        && has_verdict
        && !processes.is_empty()
        && processes.iter().all(is_still)
}

fn write_object(outline: &mut String, label: &str, object: &Value, depth: usize, is_still: bool) {
    let is_still = is_still || stands_still(object);
    let indent = "  ".repeat(depth);
    let mut line = format!("{indent}{label}");
    let (mut prose, mut nested) = (String::new(), String::new());
    if let Some(name) = object.get("name") {
        line += &format!(" {name}");
    }
    for (key, value) in object.as_object().unwrap().iter().filter(|(key, _)| *key != "name") {
        let key = key.as_str();
        let is_empty = value.as_array().is_some_and(Vec::is_empty);
        if key == "resources" && !is_empty {
            write_resources(&mut nested, list(value), depth + 1, is_still);
        } else if NESTED.contains(&key) && !is_empty && label != "findings" {
            for element in list(value) {
                write_object(&mut nested, key, element, depth + 1, is_still);
            }
        } else if PROSE.contains(&key) && !is_empty {
            prose += &format!("{indent}  {key} {}\n", field(key, value));
        } else if is_still && ["iterations", "series"].contains(&key) {
            line += &format!(" {key}=[few]");
        } else {
            line += &format!(" {key}={}", field(key, value));
        }
    }
    *outline += &format!("{line}\n{prose}{nested}");
}

/// Those without sites share a line, as `NAME LIVE+GROWTH`.
fn write_resources(outline: &mut String, resources: &[Value], depth: usize, is_still: bool) {
    let mut plain = Vec::new();
    for resource in resources {
        if list(&resource["sites"]).is_empty() {
            let name = text(&resource["name"]);
            plain.push(format!("{name} {}+{}", resource["live"], resource["growth"]));
        } else {
            write_object(outline, "resources", resource, depth, is_still);
        }
    }
    *outline += &format!("{}resources {}\n", "  ".repeat(depth), plain.join(", "));
}

fn field(key: &str, value: &Value) -> String {
    match value {
        Value::Number(_) | Value::Object(_) if VARYING.contains(&key) => "_".to_owned(),
        Value::Array(frames) if key == "stack" => {
            let own = frames.iter().filter(|frame| frame["origin"] == "user");
            format!("[{}]", Vec::from_iter(own.map(frame)).join(" < "))
        }
        Value::Array(points) if key == "series" && !points.is_empty() => {
            format!("[{} points, {} to {}]", points.len(), points[0], points[points.len() - 1])
        }
        Value::Array(elements) => {
            let elements = elements.iter().map(|element| field(key, element));
            format!("[{}]", Vec::from_iter(elements).join(", "))
        }
        Value::Object(_) if key == "frame" => frame(value),
        Value::Object(fields) => {
            let fields = fields.iter().map(|(key, value)| format!("{key}={}", field(key, value)));
            format!("{{{}}}", Vec::from_iter(fields).join(" "))
        }
        _ => value.to_string(),
    }
}

fn frame(frame: &Value) -> String {
    format!("{} {}:{}", text(&frame["function"]), text(&frame["file"]), frame["line"])
}
