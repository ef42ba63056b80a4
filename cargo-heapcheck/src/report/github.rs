//! Writes annotations and the job summary on GitHub Actions.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::details::Details;
use super::json::Report;
use super::leaks::SiteGroup;
use super::leaks::{Leak, Occurrence};
use super::schema::{Check, Finding};
use super::style::{Severity, inert};
use super::warnings::{self, Warning};
use super::{breaches, holders, leaks, markdown, resources};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Origin};
use crate::model::text::cut;
use crate::model::verdict::{Cause, Kind, Verdict};

/// GitHub shows no more annotations of one severity from one command.
const MOST_ANNOTATIONS: usize = 10;

/// GitHub's limits for one annotation, in bytes.
const LONGEST_MESSAGE: usize = 4096;
const LONGEST_TITLE: usize = 255;

/// A line in a file, which has an absolute path.
struct Place {
    file: PathBuf,
    line: u32,
}

struct Annotation {
    place: Option<Place>,
    title: String,
    lines: Vec<String>,
}

/// Writes the annotations and adds to the job summary, if this is a job on GitHub Actions.
pub fn publish(report: &Report, details: Details) -> Result<()> {
    if std::env::var_os("GITHUB_ACTIONS").is_none_or(|value| value != "true") {
        return Ok(());
    }
    let commands = commands(&report.checks, details.root, &repository(details.root));
    std::io::stdout().write_all(commands.as_bytes()).context("cannot write the annotations")?;
    std::env::var_os("GITHUB_STEP_SUMMARY")
        .map_or(Ok(()), |path| add_summary(Path::new(&path), report, details))
}

/// Returns the workflow commands that make the annotations. Their paths start at `repository`.
pub fn commands(checks: &[Check], root: &Path, repository: &Path) -> String {
    let still_growing = checks.iter().filter(|check| {
        check.verdict == Verdict::Inconclusive && check.cause == Some(Cause::StillGrowing)
    });
    let mut warnings = annotate_leaks(&leaks::growing(still_growing), root);
    warnings.extend(annotate_leaks(&leaks::lost(checks, Severity::Warning), root));

    warnings.extend(annotate_warnings(checks, Severity::Warning, root));

    let growing = checks.iter().filter(|check| leaks::has_failed_for_growth(check));
    let mut errors = annotate_leaks(&leaks::growing(growing), root);
    errors.extend(annotate_leaks(&leaks::lost(checks, Severity::Error), root));
    errors.extend(annotate_warnings(checks, Severity::Error, root));
    for check in checks {
        if matches!(check.verdict, Verdict::Fail | Verdict::Error) {
            errors.extend(annotate_other_failures(check, root));
        }
    }

    let mut commands = String::new();
    for (severity, annotations) in [(Severity::Error, errors), (Severity::Warning, warnings)] {
        for annotation in annotations.iter().take(MOST_ANNOTATIONS) {
            commands += &annotation.command(severity, repository);
        }
    }
    // A program's output need not end its last line.
    if !commands.is_empty()
        && checks.iter().any(|check| matches!(check.kind, Kind::Run | Kind::Watch))
    {
        commands.insert(0, '\n');
    }
    commands
}

fn add_summary(path: &Path, report: &Report, details: Details) -> Result<()> {
    let append = || {
        let mut file = std::fs::File::options().append(true).create(true).open(path)?;
        let room = markdown::LONGEST.saturating_sub(file.metadata()?.len() as usize + 1);
        write!(file, "\n{}", markdown::of(report, details, room))
    };
    append().with_context(|| format!("cannot add to the job summary, {}", path.display()))
}

/// Returns the checkout that `root` is in, which may lie below the job's workspace.
fn repository(root: &Path) -> PathBuf {
    let workspace =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|path| Path::new(&path).canonicalize().ok());
    match workspace.filter(|workspace| root.starts_with(workspace)) {
        Some(workspace) => {
            let within = root.ancestors().take_while(|folder| folder.starts_with(&workspace));
            within
                .filter(|folder| folder.join(".git").exists())
                .last()
                .unwrap_or(&workspace)
                .to_owned()
        }
        None => {
            root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root).to_owned()
        }
    }
}

/// Returns the place of a frame in the user's own code.
fn place(frame: Option<&Frame>, root: &Path) -> Option<Place> {
    let frame = frame.filter(|frame| frame.origin == Origin::User)?;
    Some(Place { file: root.join(frame.file.as_deref()?), line: frame.line? })
}

/// Returns the place where a finding's limit is set.
fn place_of_limit(finding: &Finding) -> Option<Place> {
    let (file, line) = breaches::file_and_line(&finding.breach.as_ref()?.set_at)?;
    Some(Place { file: file.canonicalize().ok()?, line })
}

fn annotate_leaks(leaks: &[Leak], root: &Path) -> Vec<Annotation> {
    leaks.iter().map(|leak| annotate_leak(leak, root)).collect()
}

fn annotate_leak(leak: &Leak, root: &Path) -> Annotation {
    let Occurrence { check, group } = &leak[0];
    let checks = Vec::from_iter(leak.iter().map(|occurrence| occurrence.check));
    annotate_group(group.headline(check), group, &checks, root)
}

fn annotate_warnings(checks: &[Check], severity: Severity, root: &Path) -> Vec<Annotation> {
    let annotate = |warning: Warning| {
        annotate_group(warning.finding.message.clone(), &warning.group, &warning.checks, root)
    };
    warnings::all(checks, severity).into_iter().map(annotate).collect()
}

fn annotate_group(
    headline: String,
    group: &SiteGroup,
    checks: &[&Check],
    root: &Path,
) -> Annotation {
    let mut lines = vec![headline, format!("type: {}", group.type_names())];
    lines.extend(holders::task_lines(group, false));
    if let Some(path) = holders::paths(group.retainer(), false).first() {
        lines.push(format!("held by: {}", anstream::adapter::strip_str(path)));
    }
    for other in checks[1..].iter().take(MOST_ANNOTATIONS) {
        lines.push(format!("also in: {}", other.name));
    }
    Annotation::new(place(group.retainer().stack.own_frame(), root), checks[0], lines)
}

/// Annotates all that is wrong with a check, apart from blocks that grow or are lost.
fn annotate_other_failures(check: &Check, root: &Path) -> Vec<Annotation> {
    let mut annotations = Vec::new();
    for group in resources::groups(check) {
        annotations.push(Annotation::new(place(group.lead(), root), check, vec![group.headline()]));
    }
    for finding in &check.findings {
        let is_about_blocks = finding.kind == FindingKind::Growth || !finding.kind.always_fails();
        if !is_about_blocks && finding.resource.is_none() {
            annotations.push(annotate_finding(check, finding, root));
        }
    }
    if !check.has_failing_finding() && !check.sites().any(Site::grows_unaccepted) {
        let mut lines = vec![check.reason.clone()];
        lines.extend(check.help.clone());
        annotations.push(Annotation::new(None, check, lines));
    }
    annotations
}

fn annotate_finding(check: &Check, finding: &Finding, root: &Path) -> Annotation {
    let allocating =
        check.sites_of(finding).find_map(|(site, _)| place(site.stack.own_frame(), root));
    let mut lines = vec![finding.message.clone()];
    if finding.kind == FindingKind::Baseline
        && let Some(baseline) = &check.baseline
    {
        lines.push(format!("accept: {}", baseline.accept));
    }
    Annotation::new(allocating.or_else(|| place_of_limit(finding)), check, lines)
}

impl Annotation {
    /// Returns an annotation with these lines, and after them the command that reruns the check.
    fn new(place: Option<Place>, check: &Check, mut lines: Vec<String>) -> Self {
        if let Some(command) = &check.rerun {
            lines.push(format!("rerun: {command}"));
        }
        Self { place, title: format!("heapcheck: {}", check.name), lines }
    }

    fn command(&self, severity: Severity, repository: &Path) -> String {
        let mut properties = String::new();
        if let Some(Place { file, line }) = &self.place
            && let Ok(file) = file.strip_prefix(repository)
        {
            properties +=
                &format!("file={},line={line},", escape_property(&file.to_string_lossy()));
        }
        properties +=
            &format!("title={}", escape_property(cut(&inert(&self.title), LONGEST_TITLE)));
        let message = Vec::from_iter(self.lines.iter().map(|line| inert(line))).join("\n");
        let message = escape_data(cut(&message, LONGEST_MESSAGE));
        format!("::{} {properties}::{message}\n", severity.name())
    }
}

fn escape_data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn escape_property(text: &str) -> String {
    escape_data(text).replace(':', "%3A").replace(',', "%2C")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_command() {
        let annotation = Annotation {
            place: Some(Place { file: "/repo/a,b/c:d.rs".into(), line: 7 }),
            title: "a::b,c\n::stop-commands::x".to_owned(),
            lines: vec!["100%0A".to_owned(), "::error::é".to_owned()],
        };
        assert_eq!(
            annotation.command(Severity::Error, Path::new("/repo")),
            "::error file=a%2Cb/c%3Ad.rs,line=7,title=a%3A%3Ab%2Cc\\n%3A%3Astop-commands%3A%3Ax::100%250A%0A::error::é\n"
        );
    }
}
