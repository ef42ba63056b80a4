//! A project or a C program that a test writes for itself.

use std::path::Path;

use tempfile::TempDir;

use crate::command::{Heapcheck, heapcheck, isolated, repository};

pub const LEAKING_TEST: &str =
    "#[test]\nfn leaks() {\n    std::mem::forget(std::hint::black_box(Box::new([1u8; 40])));\n}\n";
pub const CLEAN_TEST: &str = "#[test]\nfn clean() {}\n";

pub struct Project(TempDir);

impl Project {
    /// An empty folder, with a name that needs quoting.
    pub fn empty() -> Self {
        Self(TempDir::with_prefix("a prøject ").unwrap())
    }

    /// A package `app`.
    pub fn library(source: &str) -> Self {
        Self::empty()
            .with("Cargo.toml", "[package]\nname = \"app\"\nedition = \"2024\"\n")
            .with("src/lib.rs", source)
    }

    /// A copy of a folder of the repository.
    pub fn copy_of(folder: &str) -> Self {
        let (project, source) = (Self::empty(), repository().join(folder));
        project.run(&format!("tar -C '{}' --exclude target -c . | tar -xm", source.display()));
        project
    }

    pub fn read(&self, path: &str) -> String {
        std::fs::read_to_string(self.path().join(path)).unwrap()
    }

    #[track_caller]
    pub fn edit(&self, path: &str, from: &str, to: &str) {
        let text = self.read(path);
        assert!(text.contains(from), "no `{from}` in {path}");
        self.write(path, text.replace(from, to));
    }

    /// The names in a folder, sorted.
    pub fn files(&self, folder: &str) -> Vec<String> {
        let entries = std::fs::read_dir(self.path().join(folder)).into_iter().flatten();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    pub fn with(self, path: &str, contents: impl AsRef<[u8]>) -> Self {
        self.write(path, contents);
        self
    }

    pub fn write(&self, path: &str, contents: impl AsRef<[u8]>) {
        let path = self.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, contents).unwrap();
    }

    /// Adds the C program `name`.
    pub fn with_program(self, name: &str, source: &str, flags: &str) -> Self {
        self.write(&format!("{name}.c"), source);
        self.run(&format!("gcc -g {name}.c -o {name} {flags}"));
        self
    }

    #[track_caller]
    pub fn run(&self, script: &str) {
        let output = isolated("sh").args(["-c", script]).current_dir(self.path()).output().unwrap();
        assert!(output.status.success(), "{script}: {}", String::from_utf8_lossy(&output.stderr));
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn heapcheck(&self, words: &str) -> Heapcheck {
        heapcheck(self.path(), words)
    }
}
