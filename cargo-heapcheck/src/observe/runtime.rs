//! Recognises language runtimes that keep their objects outside `malloc`.

#![forbid(unsafe_code)]

use std::path::Path;

use object::Object;

use super::elf;
use crate::model::runtime::ManagedRuntime;

/// The runtime; how the names of its programs and libraries begin; and the variable that makes it
/// use `malloc`, if there is one.
const RUNTIMES: [(&str, &[&str], Option<&str>); 8] = [
    ("V8", &["node", "libnode.", "libv8", "deno", "chrom", "electron"], None),
    ("the JVM", &["libjvm."], None),
    ("Python", &["python", "libpython"], Some("PYTHONMALLOC=malloc")),
    ("PHP", &["php", "libphp"], Some("USE_ZEND_ALLOC=0")),
    ("Ruby", &["ruby", "libruby"], None),
    ("Erlang", &["beam.smp"], None),
    (".NET", &["libcoreclr."], None),
    ("Julia", &["libjulia"], None),
];

/// Finds the runtime that a running process is on.
pub fn find(pid: u32, program: &Path) -> Option<ManagedRuntime> {
    let read = |name| std::fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default();
    let (maps, environment) = (read("maps"), read("environ"));
    let maps = String::from_utf8_lossy(&maps);
    let code = maps
        .lines()
        .filter(|line| line.contains(" r-xp "))
        .filter_map(|line| Some(line.rsplit_once('/')?.1));
    let own = program.file_name().unwrap_or_default().to_string_lossy();
    let files: Vec<&str> = code.chain([&*own]).collect();
    let is_set = |setting: &str| {
        environment.split(|&byte| byte == 0).any(|it| it.starts_with(setting.as_bytes()))
    };
    // Followed by a version, an extension or nothing, so that `nodeagent` is not `node`.
    let is_named = |start: &&str| {
        let is_library = start.starts_with("lib") || *start == "chrom";
        let rests = files.iter().filter_map(|file| file.strip_prefix(start));
        rests.into_iter().any(|rest| {
            is_library
                || rest == "js"
                || !rest.starts_with(|it: char| it.is_alphabetic() || it == '_')
        })
    };
    let found = RUNTIMES
        .iter()
        .find(|(_, names, setting)| names.iter().any(is_named) && !setting.is_some_and(is_set));
    let is_go =
        || elf::open(program).is_some_and(|elf| elf.section_by_name(".go.buildinfo").is_some());
    let (name, setting) = found
        .map(|&(name, _, setting)| (name, setting))
        .or_else(|| is_go().then_some(("Go", None)))?;
    Some(ManagedRuntime { name, setting })
}
