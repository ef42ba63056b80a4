//! Writes to standard error: the progress bar, messages, verdicts and the summary.

use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anstream::ColorChoice;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::schema::Check;
use super::style::{BAD, DOUBT, GOOD, STRONG, inert, paint, status};
use super::verdicts::{self, Verbosity};
use crate::model::status::Status;

/// How much the terminal shows, and whether in colour.
pub struct TerminalOptions {
    pub color: ColorChoice,
    pub quiet: bool,
    pub verbose: bool,
}

/// Standard error, shared between the threads that run checks.
pub struct Terminal {
    quiet: bool,
    verbose: bool,
    progress: ProgressBar,
    /// The names of the checks that the progress bar shows.
    running: Mutex<Vec<String>>,
}

impl Terminal {
    pub fn new(options: TerminalOptions) -> Self {
        options.color.write_global();
        Self {
            quiet: options.quiet,
            verbose: options.verbose,
            progress: ProgressBar::hidden(),
            running: Mutex::default(),
        }
    }

    fn line(&self, text: &str) {
        let text = Vec::from_iter(text.split('\n').map(without_workflow_command)).join("\n");
        // With standard error closed, the exit status and the report still tell the result.
        self.progress.suspend(|| drop(writeln!(anstream::stderr(), "{text}")));
    }

    /// Shows a verb and its subject as cargo does, unless the command is quiet.
    pub fn status(&self, verb: &str, subject: &str) {
        if !self.quiet {
            self.line(&status(GOOD, verb, subject));
        }
    }

    pub fn note(&self, message: &str) {
        if !self.quiet {
            self.line(&format!("{}: {}", paint(STRONG, "note"), inert(message)));
        }
    }

    pub fn warning(&self, message: &str) {
        self.line(&format!("{}: {}", paint(DOUBT, "warning"), inert(message)));
    }

    pub fn error(&self, message: &str) {
        let lines: Vec<String> = message.lines().map(inert).collect();
        self.line(&format!("{}: {}", paint(BAD, "error"), lines.join("\n")));
    }

    /// Writes what a test has printed, if anything, to standard output as libtest would.
    pub fn test_output(&self, check: &str, output: &str) {
        if output.is_empty() {
            return;
        }
        let lines = output.lines().map(|line| without_workflow_command(&inert(line)) + "\n");
        let text = format!("---- {} ----\n{}", inert(check), String::from_iter(lines));
        // A reader such as `head` may stop early.
        self.progress.suspend(|| drop(std::io::stdout().write_all(text.as_bytes())));
    }

    /// Shows a progress bar, if standard error is a terminal.
    pub fn begin(&self, length: u64) {
        if self.quiet || length == 0 {
            return;
        }
        let has_colour = anstream::AutoStream::choice(&std::io::stderr()) != ColorChoice::Never;
        let verb = if has_colour { "{prefix:>12.cyan.bold}" } else { "{prefix:>12}" };
        let template = format!("{verb} [{{bar:25}}] {{pos}}/{{len}}: {{wide_msg}}");
        if let Ok(style) = ProgressStyle::with_template(&template) {
            self.progress.reset();
            self.progress.set_style(style.progress_chars("=> "));
            self.progress.set_prefix("Checking");
            self.progress.set_length(length);
            self.progress.set_position(0);
            self.progress.set_draw_target(ProgressDrawTarget::stderr());
            self.progress.enable_steady_tick(Duration::from_millis(100));
        }
    }

    /// Names a check in the progress bar while `work` runs.
    pub fn during<T>(&self, name: &str, work: impl FnOnce() -> T) -> T {
        self.update_running(|running| running.push(name.to_owned()));
        let result = work();
        self.update_running(|running| running.retain(|other| other != name));
        result
    }

    fn update_running(&self, change: impl FnOnce(&mut Vec<String>)) {
        let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
        change(&mut running);
        self.progress.set_message(inert(&running.join(", ")));
    }

    /// Counts a test, or a loop's step, as done.
    pub fn advance(&self) {
        self.progress.inc(1);
    }

    /// Makes room in the progress bar for a step beyond those that were planned.
    pub fn lengthen(&self) {
        self.progress.inc_length(1);
    }

    /// Shows a check's verdict, if it matters at this verbosity.
    pub fn verdict(&self, check: &Check) {
        for text in verdicts::lines(check, self.verbosity()) {
            self.line(&text);
        }
    }

    pub fn end_progress(&self) {
        self.progress.finish_and_clear();
    }

    /// Shows the paragraphs for all checks, and the summary.
    pub fn conclude(&self, checks: &[Check], root: &Path, elapsed: Duration, ending: Status) {
        self.end_progress();
        for text in verdicts::conclusion(checks, root, elapsed, ending, self.verbosity()) {
            self.line(&text);
        }
    }

    fn verbosity(&self) -> Verbosity {
        if self.quiet {
            Verbosity::Quiet
        } else if self.verbose {
            Verbosity::Verbose
        } else {
            Verbosity::Normal
        }
    }
}

/// Marks a line that begins with `::`, which GitHub Actions would obey however it is indented.
fn without_workflow_command(line: &str) -> String {
    let plain = anstream::adapter::strip_str(line).to_string();
    if plain.trim_start().starts_with("::") { format!("> {line}") } else { line.to_owned() }
}
