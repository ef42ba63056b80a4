//! Judges a single run of a program, by what is live when each of its processes ends.

use super::sites::Listing;
use super::{budgets, resident, warnings};
use crate::judge::assessment::Assessment;
use crate::judge::policy::Policy;
use crate::model::error::{MeasureError, UnscannedProcesses};
use crate::model::exit::exit_code;
use crate::model::finding::{Finding, FindingKind, Scope};
use crate::model::measurement::RunMeasurement;
use crate::model::note::Note;
use crate::model::process_report::{BeforeShutdown, ProcessReport};
use crate::model::reason::Reason;
use crate::model::rules::RuleUsage;
use crate::model::settings::Denial;
use crate::model::stacks::Stacks;
use crate::model::verdict::Kind;

struct Judged {
    report: ProcessReport,
    findings: Vec<Finding>,
}

pub fn assess(
    name: &str,
    run: &RunMeasurement,
    notes: &[Note],
    policy: &Policy,
    stacks: &dyn Stacks,
) -> Assessment {
    let (mut processes, mut used) = (Vec::new(), RuleUsage::default());
    let mut unknown = Vec::new();
    for ended in &run.processes {
        let policy = Policy { used_before: used.clone(), ..*policy };
        let mut listing = Listing::new(&ended.process, 0, &policy, stacks);
        let mut findings = judge_process(&mut listing);
        match resident::findings(&mut listing) {
            Ok(own) => findings.extend(own),
            Err(error) if !ended.was_replaced => unknown.push(error),
            Err(_) => {}
        }
        let (mut report, own) = listing.finish();
        report.before_shutdown = ended.before_shutdown.as_ref().map(|process| {
            let mut listing = Listing::new(process, 0, &policy, stacks);
            judge_process(&mut listing);
            BeforeShutdown {
                live: listing.report.live.unwrap_or_default(),
                sites: listing.report.sites,
            }
        });
        used.add(&own);
        // A program that has executed another matters only for what it did before.
        if !ended.was_replaced || !findings.is_empty() {
            processes.push(Judged { report, findings });
        }
    }

    let (mut errors, mut notes) = (run.errors.clone(), notes.to_vec());
    if processes.first().is_none_or(|first| first.report.pid != run.pid) {
        let report = ProcessReport::new(&run.program, run.pid, run.status.map(exit_code));
        processes.insert(0, Judged { report, findings: Vec::new() });
        errors.push(MeasureError::Untraced { program: run.program.clone() });
    }
    if run.was_interrupted {
        errors.push(MeasureError::RunInterrupted);
    } else if let Some(status) = run.status.filter(|status| !status.success()) {
        errors.push(MeasureError::ProgramFailed { program: run.program.clone(), status });
    }
    errors.append(&mut unknown);
    let denies_lost = policy.settings.deny.contains(&Denial::Lost);
    match unscanned(run) {
        Some(unscanned) if denies_lost => errors.push(MeasureError::Unscanned(unscanned)),
        Some(unscanned) => notes.push(Note::UnscannedProcesses(unscanned)),
        None => {}
    }

    let reports = || processes.iter().map(|judged| &judged.report);
    let reason = Reason::LeftLive {
        processes: processes.len(),
        live: reports().filter_map(|report| report.live).sum(),
        lost: reports().filter_map(|report| report.lost).sum(),
    };
    let mut assessment = match errors.into_iter().next() {
        Some(error) => Assessment::error(name, Kind::Run, error),
        None => Assessment::pass(name, Kind::Run, reason),
    };
    (assessment.details.iterations, assessment.details.notes) = (Some(1), notes);
    assessment.used = used;
    let has_several = processes.len() > 1;
    for (index, Judged { report, findings }) in processes.into_iter().enumerate() {
        for mut finding in findings {
            if has_several {
                finding.scope =
                    Some(Scope::Process { program: report.name.clone(), pid: report.pid });
            }
            finding.process = finding.process.map(|_| index);
            for share in &mut finding.sites {
                share.process = index;
            }
            finding.is_denied = denies_lost && finding.kind() == FindingKind::Lost;
            assessment.add_finding(finding);
        }
        assessment.details.processes.push(report);
    }
    assessment
}

fn judge_process(listing: &mut Listing) -> Vec<Finding> {
    let process = listing.process;
    let uncounted = listing.list_live();
    let lost = process.observed.reach.as_ref().map(|reach| listing.list_lost(&reach.losses));
    let mut samples = process.samples.clone();
    for sample in &mut samples {
        sample.leave_out_of_live(&uncounted);
    }
    let mut findings = budgets::findings(listing, &samples);
    findings.extend(lost.into_iter().flatten());
    findings.extend(
        (0..listing.report.sites.len()).filter_map(|index| warnings::slack(listing, index)),
    );
    findings
}

fn unscanned(run: &RunMeasurement) -> Option<UnscannedProcesses> {
    let processes = run.processes.iter().map(|ended| &ended.process);
    let mut unscanned =
        processes.filter_map(|process| Some((process, process.unscanned.as_ref()?)));
    let (first, failure) = unscanned.next()?;
    Some(UnscannedProcesses {
        program: first.name.clone(),
        pid: first.pid,
        others: unscanned.count(),
        failure: failure.clone(),
    })
}
