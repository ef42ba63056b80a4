//! Recognises language runtimes that keep their objects outside `malloc`.

#![forbid(unsafe_code)]

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::path::Path;

use object::Object;

use super::elf;
use crate::model::runtime::ManagedRuntime;
use crate::os::{mappings, process};

/// Each runtime, and how the names of its programs and libraries begin.
const RUNTIMES: [(ManagedRuntime, &[&str]); 8] = [
    (runtime("V8", None), &["node", "libnode.", "libv8", "deno", "chrom", "electron"]),
    (runtime("the JVM", None), &["libjvm."]),
    (runtime("Python", Some("PYTHONMALLOC=malloc")), &["python", "libpython"]),
    (runtime("PHP", Some("USE_ZEND_ALLOC=0")), &["php", "libphp"]),
    (runtime("Ruby", None), &["ruby", "libruby"]),
    (runtime("Erlang", None), &["beam.smp"]),
    (runtime(".NET", None), &["libcoreclr."]),
    (runtime("Julia", None), &["libjulia"]),
];

const fn runtime(name: &'static str, setting: Option<&'static str>) -> ManagedRuntime {
    ManagedRuntime { name, setting }
}

/// Finds the runtime that a running process is on, unless that has been set to use `malloc`.
pub fn find(pid: u32, program: &Path) -> Option<ManagedRuntime> {
    let mut files = vec![program.file_name().unwrap_or_default().to_string_lossy().into_owned()];
    for mapping in mappings::of_process(pid).unwrap_or_default() {
        if mapping.rights == "r-xp"
            && let Some((_, file)) = mapping.name.rsplit_once('/')
        {
            files.push(file.to_owned());
        }
    }
    let environment = process::environment(pid);
    for (runtime, prefixes) in RUNTIMES {
        let is_loaded =
            files.iter().any(|file| prefixes.iter().any(|prefix| is_named(file, prefix)));
        if is_loaded && !runtime.setting.is_some_and(|setting| is_set(setting, &environment)) {
            return Some(runtime);
        }
    }
    let is_go =
        elf::open(program).is_some_and(|elf| elf.section_by_name(".go.buildinfo").is_some());
    is_go.then_some(runtime("Go", None))
}

/// Whether a file has one of a runtime's names. In a program's name, only a version or an extension
/// may follow the prefix, so that `nodeagent` is not taken for `node`.
fn is_named(file: &str, prefix: &str) -> bool {
    let Some(rest) = file.strip_prefix(prefix) else { return false };
    let allows_any_rest = prefix.starts_with("lib") || prefix == "chrom";
    allows_any_rest
        || rest == "js"
        || !rest.starts_with(|next: char| next.is_alphabetic() || next == '_')
}

/// Whether an environment has a `NAME=value`, or a longer value such as Python's `malloc_debug`.
fn is_set(setting: &str, environment: &HashMap<OsString, OsString>) -> bool {
    let Some((name, wanted)) = setting.split_once('=') else { return false };
    let value = environment.get(OsStr::new(name));
    value.is_some_and(|value| value.as_encoded_bytes().starts_with(wanted.as_bytes()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_runtimes_name_may_have_a_version_but_no_further_word() {
        assert!(is_named("python3.12", "python"));
        assert!(is_named("nodejs", "node"));
        assert!(is_named("chromium", "chrom"));
        assert!(!is_named("nodeagent", "node"));
        assert!(!is_named("node_exporter", "node"));
    }

    #[test]
    fn a_setting_counts_only_with_its_value() {
        let with = |value: &str| HashMap::from([("PYTHONMALLOC".into(), value.into())]);
        assert!(is_set("PYTHONMALLOC=malloc", &with("malloc_debug")));
        assert!(!is_set("PYTHONMALLOC=malloc", &with("pymalloc")));
    }
}
