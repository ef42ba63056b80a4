//! Everything that goes to standard error: progress, a line for each check that matters, the end.

use std::io::Write;
use std::path::Path;
use std::sync::Mutex;
use std::time::Duration;

use clap::ColorChoice;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::schema::Check;
use super::style::{BAD, DOUBT, GOOD, STRONG, inert, paint, status};
use super::verdicts::{self, Verbosity};
use crate::commands::cli::Appearance;
use crate::model::status::Status;
use crate::os::parallel::lock;

pub struct Terminal {
    quiet: bool,
    verbose: bool,
    progress: ProgressBar,
    running: Mutex<Vec<String>>,
}

impl Terminal {
    pub fn new(options: &Appearance) -> Self {
        match options.color {
            ColorChoice::Auto => anstream::ColorChoice::Auto,
            ColorChoice::Always => anstream::ColorChoice::Always,
            ColorChoice::Never => anstream::ColorChoice::Never,
        }
        .write_global();
        Self {
            quiet: options.quiet,
            verbose: options.verbose > 0,
            progress: ProgressBar::hidden(),
            running: Mutex::default(),
        }
    }

    fn line(&self, text: &str) {
        // GitHub Actions takes a line that begins with `::` for a command, however it is indented.
        let defuse = |line: &str| match anstream::adapter::strip_str(line).to_string().trim_start()
        {
            plain if plain.starts_with("::") => format!("> {line}"),
            _ => line.to_owned(),
        };
        let text = Vec::from_iter(text.split('\n').map(defuse)).join("\n");
        // With standard error closed, the exit status and the report still tell the result.
        self.progress.suspend(|| drop(writeln!(anstream::stderr(), "{text}")));
    }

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

    /// Shows a progress bar, if standard error is a terminal.
    pub fn begin(&self, length: u64) {
        let has_colour =
            anstream::AutoStream::choice(&std::io::stderr()) != anstream::ColorChoice::Never;
        let verb = if has_colour { "{prefix:>12.cyan.bold}" } else { "{prefix:>12}" };
        if let (false, Ok(style)) = (
            self.quiet || length == 0,
            ProgressStyle::with_template(&format!(
                "{verb} [{{bar:25}}] {{pos}}/{{len}}: {{wide_msg}}"
            )),
        ) {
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
        let change = |change: &dyn Fn(&mut Vec<String>)| {
            let mut running = lock(&self.running);
            change(&mut running);
            self.progress.set_message(inert(&running.join(", ")));
        };
        change(&|running| running.push(name.to_owned()));
        let result = work();
        change(&|running| running.retain(|other| other != name));
        result
    }

    /// Counts a test or a step, which may be one beyond those that were planned.
    pub fn advance(&self, is_extra: bool) {
        self.progress.inc_length(is_extra.into());
        self.progress.inc(1);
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
