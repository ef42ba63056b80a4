//! One scenario for each file in `documents`.

use std::process::ExitCode;
use std::{fs, io};

use heapcheck::Scenario;
use scenarios::Editor;

fn main() -> io::Result<ExitCode> {
    let mut scenarios = Vec::new();
    for entry in fs::read_dir("tests/documents")? {
        let path = entry?.path();
        let name = format!("pastes::{}", path.file_stem().unwrap_or_default().display());
        let text = fs::read_to_string(&path)?;
        let size = text.len() as u64;
        let step = move |editor: &mut Editor| editor.replace_all(&text);
        let tear_down = move |editor: Editor| assert_eq!(editor.text.len() as u64, size);
        let scenario = Scenario::with_tear_down(name, Editor::default, step, tear_down);
        scenarios.push(scenario.allocations(1).live(21 * size + 1024));
    }
    Ok(heapcheck::run_scenarios(scenarios))
}
