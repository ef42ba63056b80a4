//! Everything that goes to standard error: progress, a line for each check that matters, the end.

use std::io::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anstream::ColorChoice;
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};

use super::details::Details;
use super::plot;
use super::schema::Check;
use super::style::{BAD, DOUBT, GOOD, STRONG, inert, paint, status};
use super::summary::Summary;
use crate::model::baseline::BaselineState;
use crate::model::status::Status;
use crate::model::units::{count, iterations};
use crate::model::verdict::{Kind, Verdict};

/// How much the terminal shows, and whether in colour.
pub struct TerminalOptions {
    pub color: ColorChoice,
    pub quiet: bool,
    pub verbose: bool,
}

pub struct Terminal {
    quiet: bool,
    verbose: bool,
    progress: ProgressBar,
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
        let has_colour = anstream::AutoStream::choice(&std::io::stderr()) != ColorChoice::Never;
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
            let mut running = self.running.lock().unwrap_or_else(PoisonError::into_inner);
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

    pub fn verdict(&self, check: &Check) {
        // There are few loops, and their plots are worth a look even when they pass.
        let is_loop = check.kind == Kind::Loop && !self.quiet;
        let (style, verb, is_shown) = match check.verdict {
            Verdict::Pass => (GOOD, "Passed", self.verbose || is_loop),
            Verdict::Skipped => {
                (DOUBT, "Skipped", self.verbose || (!self.quiet && !check.is_ignored()))
            }
            Verdict::Inconclusive => (DOUBT, "Inconclusive", !self.quiet),
            Verdict::Fail => (BAD, "Failed", true),
            Verdict::Error => (BAD, "Error", true),
        };
        if is_shown {
            let effort = check
                .iterations
                .filter(|_| self.verbose || is_loop)
                .map(|done| format!(" ({}, {:.2}s)", iterations(done), check.seconds));
            let reason = check.reason.lines().next().unwrap_or_default();
            let mut lines = vec![status(
                style,
                verb,
                &format!("{}: {reason}{}", check.name, effort.unwrap_or_default()),
            )];
            lines.extend(
                plot::processes(check)
                    .into_iter()
                    .filter(|_| is_loop)
                    .map(|it| status(STRONG, "", &it)),
            );
            lines.extend(
                check
                    .notes
                    .iter()
                    .filter(|_| {
                        check.verdict == Verdict::Pass
                            || (is_loop && check.verdict == Verdict::Inconclusive)
                    })
                    .map(|note| status(STRONG, "", &format!("note: {note}"))),
            );
            self.line(&lines.join("\n"));
        }
        match &check.baseline {
            Some(baseline) if baseline.state == BaselineState::Written => {
                self.status("Written", &baseline.file)
            }
            Some(baseline) if baseline.state == BaselineState::Loose && !self.quiet => {
                let advice = format!("{} can be tightened: {}", baseline.file, baseline.accept);
                self.line(&status(STRONG, "Baseline", &advice));
            }
            _ => {}
        }
    }

    pub fn end_progress(&self) {
        self.progress.finish_and_clear();
    }

    pub fn conclude(&self, checks: &[Check], root: &Path, elapsed: Duration, ending: Status) {
        self.end_progress();
        let is_clean = ending == Status::Clean;
        let paragraphs = if self.quiet && is_clean {
            Vec::new()
        } else {
            Details { root, verbose: self.verbose }.paragraphs(checks)
        };
        if !paragraphs.is_empty() {
            self.line(&format!("\n{}", paragraphs.join("\n")));
        }
        let noted = checks
            .iter()
            .filter(|check| {
                check.kind == Kind::Test
                    && check.verdict == Verdict::Pass
                    && !check.notes.is_empty()
            })
            .count();
        if noted > 0 && !self.verbose && !self.quiet {
            self.line(&status(
                STRONG,
                "Note",
                &format!(
                    "{} passed with something left unjudged, which -v shows",
                    count(noted, "check")
                ),
            ));
        }
        let outcome = match checks {
            [run] if run.kind == Kind::Run && is_clean => run.reason.clone(),
            _ => Summary::of(checks).to_string(),
        };
        self.line(&status(
            if is_clean { GOOD } else { BAD },
            "Summary",
            &format!("{outcome} in {:.2}s", elapsed.as_secs_f64()),
        ));
    }
}
