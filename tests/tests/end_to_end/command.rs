//! Starts the command, and reads its report.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

pub const PROGRAM: &str = env!("CARGO_BIN_EXE_heapcheck-under-test");

const WITHOUT_REPORT: [&str; 6] = ["show", "diff", "sql", "serve", "export", "snapshot"];

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn fixture(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures").join(path)
}

/// Where the fixtures' builds are kept between runs.
pub fn builds(name: &str) -> PathBuf {
    Path::new(env!("CARGO_TARGET_TMPDIR")).join(name)
}

/// Leaves out what the machine's own settings would change.
pub fn isolated(program: impl AsRef<OsStr>) -> Command {
    // Descriptors that the tests have inherited would count among those of each traced process.
    close_fds::set_fds_cloexec_threadsafe(3, &[]);
    let mut command = Command::new(program);
    for name in [
        "CI",
        "GITHUB_ACTIONS",
        "GITHUB_STEP_SUMMARY",
        "GITHUB_WORKSPACE",
        "RUST_BACKTRACE",
        "RUSTFLAGS",
        "CARGO_TERM_COLOR",
        "CARGO_TARGET_DIR",
    ] {
        command.env_remove(name);
    }
    for (name, _) in
        std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_PROFILE_"))
    {
        command.env_remove(name);
    }
    command.stdin(Stdio::null());
    command
}

pub struct Heapcheck {
    pub command: Command,
    scratch: TempDir,
}

/// `cargo heapcheck WORDS` in `folder`. The first word is the subcommand, unless it is a flag.
pub fn heapcheck(folder: &Path, words: &str) -> Heapcheck {
    let (mut command, scratch, mut words) =
        (isolated(PROGRAM), TempDir::new().unwrap(), words.split_whitespace().peekable());
    let job = words.next_if(|word| !word.starts_with('-'));
    command.current_dir(folder).arg("heapcheck").args(job);
    if !command.get_args().any(|job| WITHOUT_REPORT.iter().any(|name| job == *name)) {
        command.arg("--report").arg(scratch.path().join("report.json"));
    }
    command.args(words);
    Heapcheck { command, scratch }
}

/// The same, in the workspace of fixture crates.
pub fn in_crates(words: &str) -> Heapcheck {
    heapcheck(&fixture("crates"), words).env("CARGO_TARGET_DIR", builds("crates"))
}

impl Heapcheck {
    pub fn arg(mut self, word: impl AsRef<OsStr>) -> Self {
        self.command.arg(word);
        self
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn config(self, text: &str) -> Self {
        let path = self.scratch.path().join("heapcheck.toml");
        std::fs::write(&path, text).unwrap();
        self.arg("--config-file").arg(path)
    }

    /// Runs it through `sh -c SCRIPT`, in which it is `"$@"`.
    pub fn through_shell(mut self, script: &str) -> Self {
        let mut shell = isolated("sh");
        shell.args(["-c", script, "sh", PROGRAM]).args(self.command.get_args());
        shell.envs(self.command.get_envs().filter_map(|(name, value)| Some((name, value?))));
        shell.current_dir(self.command.get_current_dir().unwrap());
        self.command = shell;
        self
    }

    /// Runs it with mounts of its own, which `script` makes.
    pub fn with_mounts(self, script: &str) -> Self {
        let script = format!("set -e; {script}; \"$@\"");
        self.env("MOUNTING", script)
            .through_shell("exec unshare --mount sh -c \"$MOUNTING\" sh \"$@\"")
    }

    /// Starts it, and waits for a line of standard error that has `words`.
    pub fn until_it_says(mut self, words: &str) -> Background {
        let mut child = self.command.stderr(Stdio::piped()).spawn().unwrap();
        let mut errors = BufReader::new(child.stderr.take().unwrap()).lines();
        let line = errors.by_ref().map(Result::unwrap).find(|line| line.contains(words));
        std::thread::spawn(move || errors.count());
        Background {
            child,
            line: line.unwrap_or_else(|| panic!("no `{words}`")),
            _scratch: self.scratch,
        }
    }

    /// Runs it, and requires this exit status.
    #[track_caller]
    pub fn exits(self, status: i32) -> Outcome {
        let (actual, outcome) = self.ends();
        assert_eq!(actual, Some(status), "{}", outcome.stderr);
        outcome
    }

    /// Runs it, and gives its exit status too.
    pub fn ends(mut self) -> (Option<i32>, Outcome) {
        let output = self.command.output().unwrap();
        // The file is empty if the command has ended early.
        let json = std::fs::read(self.scratch.path().join("report.json")).unwrap_or_default();
        let report =
            if json.is_empty() { Value::Null } else { serde_json::from_slice(&json).unwrap() };
        let stdout = String::from_utf8(output.stdout).unwrap();
        let stderr = String::from_utf8(output.stderr).unwrap();
        (output.status.code(), Outcome { stdout, stderr, report, scratch: self.scratch })
    }
}

pub struct Background {
    pub child: Child,
    pub line: String,
    _scratch: TempDir,
}

impl Drop for Background {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
    }
}

pub struct Outcome {
    pub stdout: String,
    pub stderr: String,
    pub report: Value,
    /// Holds the report and the configuration.
    pub scratch: TempDir,
}

impl Outcome {
    pub fn report_path(&self) -> PathBuf {
        self.scratch.path().join("report.json")
    }

    pub fn checks(&self) -> &[Value] {
        list(&self.report["checks"])
    }

    /// The check of the test with this name.
    #[track_caller]
    pub fn check(&self, name: &str) -> &Value {
        let found = self.checks().iter().find(|check| short_name(check) == name);
        found.unwrap_or_else(|| panic!("no check `{name}`:\n{}", self.stderr))
    }

    /// "NAME VERDICT" for each check, with the cause in place of `inconclusive`.
    pub fn verdicts(&self) -> Vec<String> {
        let verdict = |check: &Value| match text(&check["verdict"]) {
            "inconclusive" => text(&check["cause"]).to_owned(),
            verdict => verdict.to_owned(),
        };
        self.checks()
            .iter()
            .map(|check| format!("{} {}", short_name(check), verdict(check)))
            .collect()
    }

    /// The rows of a table that was printed as JSON.
    pub fn rows(&self) -> Vec<Value> {
        list(&serde_json::from_str::<Value>(&self.stdout).unwrap()["rows"]).to_vec()
    }

    pub fn processes(&self) -> &[Value] {
        list(&self.checks()[0]["processes"])
    }

    #[track_caller]
    pub fn says(&self, words: &str) -> &Self {
        assert!(self.stderr.contains(words), "no `{words}` in:\n{}", self.stderr);
        self
    }
}

fn short_name(check: &Value) -> &str {
    text(&check["name"]).rsplit(' ').next().unwrap()
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn growth(check: &Value) -> f64 {
    check["processes"][0]["growth"]["bytes"].as_f64().unwrap()
}

pub fn sites(check: &Value) -> impl Iterator<Item = &Value> {
    list(&check["processes"]).iter().flat_map(|process| list(&process["sites"]))
}

pub fn functions(site: &Value) -> impl Iterator<Item = &str> {
    list(&site["stack"]).iter().map(|frame| text(&frame["function"]))
}

/// Live bytes and blocks, over the sites that have a wanted function in their stack.
pub fn live_below(check: &Value, is_wanted: impl Fn(&str) -> bool) -> (i64, i64) {
    let sum = |unit| {
        let wanted = sites(check).filter(|site| functions(site).any(&is_wanted));
        wanted.map(|site| site["live"][unit].as_i64().unwrap()).sum()
    };
    (sum("bytes"), sum("blocks"))
}

pub fn findings(check: &Value) -> Vec<&str> {
    list(&check["findings"]).iter().map(|finding| text(&finding["kind"])).collect()
}
