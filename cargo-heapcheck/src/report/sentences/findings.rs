//! Says what a finding is.

use super::phrases::{self, amount};
use crate::model::finding::{Breach, Effect, Finding, IdleExcess, IdleFigure, Problem, Scope};
use crate::model::std_internals::Scarce;
use crate::model::units::{count, decimal, size};
use crate::report::{frames, schema};

/// Returns a finding as the JSON report has it.
pub fn finding(finding: Finding) -> schema::Finding {
    let mut entry = schema::Finding {
        kind: finding.kind(),
        message: message(&finding),
        headline: None,
        is_denied: finding.is_denied,
        breach: None,
        sites: Vec::new(),
        resource: None,
        effects: finding.effects.iter().map(effect).collect(),
        caused_by: finding.caused_by.clone(),
        idle: None,
    };
    match &finding.problem {
        Problem::Growth { breach, .. } => entry.breach.clone_from(breach),
        Problem::OverBudget { type_name, breach } => {
            entry.headline = Some(scoped(&finding, over_budget(type_name.as_deref(), breach)));
            entry.breach = Some(breach.clone());
        }
        Problem::OverBaseline { breach, .. } => entry.breach = Some(breach.clone()),
        Problem::ResourceLeak { resource, breach, .. } => {
            entry.resource = Some(resource.clone());
            entry.breach.clone_from(breach);
        }
        Problem::ResourceOverBudget { resource, breach } => {
            entry.resource = Some(resource.clone());
            entry.breach = Some(breach.clone());
        }
        Problem::NotIdle { index, .. } => entry.idle = Some(*index),
        Problem::Lost { .. }
        | Problem::Buildup { .. }
        | Problem::Slack { .. }
        | Problem::MissingBaseline
        | Problem::Exhausted { .. } => {}
    }
    entry.sites = finding.sites;
    entry
}

pub fn message(finding: &Finding) -> String {
    scoped(finding, problem(&finding.problem))
}

/// Puts the finding's scope before `text`, as its subject if it has none of its own.
fn scoped(finding: &Finding, text: String) -> String {
    let has_subject = matches!(
        finding.problem,
        Problem::Growth { type_name: Some(_), .. }
            | Problem::OverBudget { .. }
            | Problem::OverBaseline { .. }
            | Problem::NotIdle { .. }
            | Problem::Buildup { .. }
            | Problem::Slack { .. }
    );
    match &finding.scope {
        None => text,
        Some(Scope::Part(name)) if has_subject => format!("in `{name}`, {text}"),
        Some(Scope::Part(name)) => format!("`{name}` {text}"),
        Some(Scope::Process { program, pid }) => format!("in `{program}` (pid {pid}), {text}"),
    }
}

fn problem(problem: &Problem) -> String {
    match problem {
        Problem::Growth { type_name, bytes, breach } => {
            let subject = type_name.as_ref().map(|name| format!("`{name}` ")).unwrap_or_default();
            let budget = match breach {
                Some(breach) if breach.limit > 0.0 || type_name.is_some() => {
                    over(&size(breach.limit), breach)
                }
                _ => String::new(),
            };
            format!("{subject}grows by {} per iteration{budget}", size(*bytes))
        }
        Problem::Lost { amount, from: Some(frame) } => {
            format!("has lost {amount} from {}", frame.location())
        }
        Problem::Lost { amount, from: None } => format!("has lost {amount}"),
        &Problem::Buildup { bytes, steps, is_doubling, ref from } => {
            let pace = if is_doubling {
                format!(
                    "in a container that grows {}",
                    count(steps.saturating_sub(1) as usize, "time")
                )
            } else {
                let each = size((bytes as f64 / steps as f64).round());
                format!("in {} of about {each}", count(steps as usize, "step"))
            };
            format!(
                "{} builds up {} while the test works, {pace}",
                frames::name(from.as_ref()),
                size(bytes as f64)
            )
        }
        Problem::Slack { bytes, used, from } => format!(
            "{} keeps a container of {}, and uses {} of it",
            frames::name(from.as_ref()),
            size(*bytes as f64),
            size(*used as f64)
        ),
        Problem::OverBudget { type_name, breach } => {
            format!("{} ({})", over_budget(type_name.as_deref(), breach), breach.set_at)
        }
        Problem::MissingBaseline => "its baseline is missing".to_owned(),
        Problem::OverBaseline { line, is_new, breach } => {
            let subject = format!("`{}` in `{}`", line.type_name, line.function);
            let figure = breach.figure;
            let [now, was] = figure.show_apart([breach.measured, breach.limit]);
            if *is_new {
                format!("{subject} is not in the baseline: `{figure}` is {now}")
            } else {
                format!("{subject} is over its baseline: `{figure}` went from {was} to {now}")
            }
        }
        Problem::ResourceLeak { resource, rate, breach } => {
            let budget = match breach {
                Some(breach) if breach.limit > 0.0 => over(&breach.limit.to_string(), breach),
                _ => String::new(),
            };
            format!("leaks {} per iteration{budget}", amount(&resource.name, *rate))
        }
        Problem::ResourceOverBudget { resource, breach } => {
            let budget = over(&breach.limit.to_string(), breach);
            format!("holds {}{budget}", amount(&resource.name, breach.measured))
        }
        Problem::Exhausted { what, failure } => {
            let what = match what {
                Scarce::Descriptors => "file descriptors",
                Scarce::Memory => "memory",
                Scarce::Threads => "threads",
            };
            format!("runs out of {what}: it {}", phrases::what_happened_when(failure))
        }
        Problem::NotIdle { process, pid, excesses, .. } => {
            let excesses = Vec::from_iter(excesses.iter().map(idle_excess)).join(", and ");
            format!("`{process}` (pid {pid}) is not idle: it {excesses}")
        }
    }
}

fn over(limit: &str, breach: &Breach) -> String {
    format!(", over its budget of {limit} ({})", breach.set_at)
}

fn over_budget(type_name: Option<&str>, breach: &Breach) -> String {
    let figure = breach.figure;
    let of_type = type_name.map(|name| format!(" for `{name}`")).unwrap_or_default();
    let [measured, limit] = figure.show_apart([breach.measured, breach.limit]);
    format!("`{figure}`{of_type} is {measured}, over its budget of {limit}")
}

fn idle_excess(excess: &IdleExcess) -> String {
    let scale = if excess.figure == IdleFigure::Cpu { 100.0 } else { 1.0 };
    let (measured, limit) = (decimal(excess.measured * scale), decimal(excess.limit * scale));
    match excess.figure {
        IdleFigure::Cpu => format!("uses {measured} % of a core (budget: {limit} %)"),
        IdleFigure::Wakeups => format!("wakes {measured} times a second (budget: {limit})"),
        IdleFigure::Syscalls => format!("makes {measured} system calls a second (budget: {limit})"),
    }
}

pub fn effect(effect: &Effect) -> String {
    format!(
        "`{}` grows by {} per iteration, {} for each",
        effect.process,
        size(effect.bytes_per_iteration),
        size(effect.bytes_per_handle)
    )
}
