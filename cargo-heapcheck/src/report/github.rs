//! Annotations and the job summary on GitHub Actions.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::details::Details;
use super::json::Report;
use super::schema::{Check, Finding};
use super::style::inert;
use super::{breaches, holders, leaks, markdown, resources};
use crate::model::finding::FindingKind;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Origin};
use crate::model::verdict::{Cause, Kind, Verdict};
use crate::os::files;

/// GitHub's limits, for each severity in a step and for one message.
const MOST_ANNOTATIONS: usize = 10;
const LONGEST_MESSAGE: usize = 4096;
const LONGEST_TITLE: usize = 255;

struct Annotation {
    /// An absolute path, and a line.
    place: Option<(PathBuf, u32)>,
    title: String,
    lines: Vec<String>,
}

/// Does nothing anywhere else.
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
    let growth = |checks: &mut dyn Iterator<Item = &Check>| {
        annotate_leaks(checks, Site::grows_unaccepted, root)
    };
    let lost = |are_denied| annotate_leaks(leaks::losing(checks, are_denied), leaks::is_lost, root);
    let mut errors = growth(&mut checks.iter().filter(|it| leaks::has_failed_for_growth(it)));
    errors.extend(lost(true));
    for check in checks.iter().filter(|it| matches!(it.verdict, Verdict::Fail | Verdict::Error)) {
        let findings = check.findings.iter().filter(|finding| {
            !matches!(finding.kind, FindingKind::Growth | FindingKind::Lost)
                && finding.resource.is_none()
        });
        errors.extend(
            resources::lines(check)
                .iter()
                .map(|line| annotation(place(line.lead(), root), check, [line.headline()])),
        );
        errors.extend(findings.map(|it| finding(check, it, root)));
        if !check.has_failing_finding() && !check.sites().any(|site| site.grows_unaccepted()) {
            errors.push(annotation(
                None,
                check,
                [check.reason.clone()].into_iter().chain(check.help.clone()),
            ));
        }
    }
    let is_doubtful =
        |it: &&Check| it.verdict == Verdict::Inconclusive && it.cause == Some(Cause::StillGrowing);
    let mut warnings = growth(&mut checks.iter().filter(is_doubtful));
    warnings.extend(lost(false));
    let mut commands = String::new();
    for (severity, annotations) in [("error", errors), ("warning", warnings)] {
        commands.extend(
            annotations.iter().take(MOST_ANNOTATIONS).map(|it| it.command(severity, repository)),
        );
    }
    // A program's output need not end its last line.
    if !commands.is_empty() && checks.iter().any(|check| check.kind == Kind::Run) {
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

/// The checkout that `root` is in, which may lie below the job's workspace.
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
        None => files::repository(root).unwrap_or_else(|| root.to_owned()),
    }
}

fn place(frame: Option<&Frame>, root: &Path) -> Option<(PathBuf, u32)> {
    let frame = frame.filter(|frame| frame.origin == Origin::User)?;
    Some((root.join(frame.file.as_deref()?), frame.line?))
}

fn annotation(
    place: Option<(PathBuf, u32)>,
    check: &Check,
    lines: impl IntoIterator<Item = String>,
) -> Annotation {
    let rerun = check.rerun.as_ref().map(|command| format!("rerun: {command}"));
    Annotation {
        place,
        title: format!("heapcheck: {}", check.name),
        lines: lines.into_iter().chain(rerun).collect(),
    }
}

fn annotate_leaks<'a>(
    checks: impl Iterator<Item = &'a Check>,
    is_leaking: fn(&Site) -> bool,
    root: &Path,
) -> Vec<Annotation> {
    let annotate = |leak: leaks::Leak| {
        let (check, line) = &leak[0];
        let types = Vec::from_iter(line.types().iter().map(|site| site.type_name.as_str()));
        let lines = [line.headline(check), format!("type: {}", types.join(", "))];
        let site = line.heaviest();
        let path = anstream::adapter::strip_str(&holders::path(&site.held_by, site)).to_string();
        let lines = lines.into_iter().chain((!path.is_empty()).then(|| format!("held by: {path}")));
        let others = leak[1..]
            .iter()
            .take(MOST_ANNOTATIONS)
            .map(|(other, _)| format!("also in: {}", other.name));
        annotation(place(line.lead, root), check, lines.chain(others))
    };
    leaks::leaks(checks, is_leaking).into_iter().map(annotate).collect()
}

fn finding(check: &Check, finding: &Finding, root: &Path) -> Annotation {
    let allocating = check.sites_of(finding).find_map(|(site, _)| place(site.stack.lead(), root));
    let setting = || {
        let (file, line) = breaches::file_and_line(&finding.breach.as_ref()?.set_at)?;
        Some((file.canonicalize().ok()?, line))
    };
    let baseline = check.baseline.as_ref().filter(|_| finding.kind == FindingKind::Baseline);
    let accept = baseline.map(|baseline| format!("accept: {}", baseline.accept));
    annotation(
        allocating.or_else(setting),
        check,
        [finding.message.clone()].into_iter().chain(accept),
    )
}

impl Annotation {
    fn command(&self, severity: &str, repository: &Path) -> String {
        let within = self
            .place
            .as_ref()
            .and_then(|(file, line)| Some((file.strip_prefix(repository).ok()?, line)));
        let place = within
            .map(|(file, line)| format!("file={},line={line},", property(&file.to_string_lossy())));
        let message = Vec::from_iter(self.lines.iter().map(|line| inert(line))).join("\n");
        let title = property(cut(&inert(&self.title), LONGEST_TITLE));
        format!(
            "::{severity} {}title={title}::{}\n",
            place.unwrap_or_default(),
            data(cut(&message, LONGEST_MESSAGE))
        )
    }
}

fn cut(text: &str, most: usize) -> &str {
    &text[..text.floor_char_boundary(most)]
}

fn data(text: &str) -> String {
    text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A")
}

fn property(text: &str) -> String {
    data(text).replace(':', "%3A").replace(',', "%2C")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text_in_a_command() {
        let annotation = Annotation {
            place: Some(("/repo/a,b/c:d.rs".into(), 7)),
            title: "a::b,c\n::stop-commands::x".to_owned(),
            lines: vec!["100%0A".to_owned(), "::error::é".to_owned()],
        };
        assert_eq!(
            annotation.command("error", Path::new("/repo")),
            "::error file=a%2Cb/c%3Ad.rs,line=7,title=a%3A%3Ab%2Cc\\n%3A%3Astop-commands%3A%3Ax::100%250A%0A::error::é\n"
        );
    }
}
