//! Says what a finding is.

use super::phrases::{self, amount};
use crate::model::finding::{
    Breach, Effect, Finding, IdleExcess, IdleFigure, Pace, Problem, Scope,
};
use crate::model::reach::Stuck;
use crate::model::std_internals::Scarce;
use crate::model::units::{Period, count, decimal, grouped, size};
use crate::report::{frames, schema};

/// Returns a finding as the JSON report has it.
pub fn finding(finding: Finding, per: Period) -> schema::Finding {
    let mut entry = schema::Finding {
        kind: finding.kind(),
        message: message(&finding, per),
        headline: None,
        is_denied: finding.is_denied,
        is_old: finding.is_old,
        breach: None,
        sites: Vec::new(),
        resource: None,
        effects: finding.effects.iter().map(|own| effect(own, per)).collect(),
        caused_by: finding.caused_by.clone(),
        idle: None,
        process: finding.process,
    };
    match &finding.problem {
        Problem::Growth { breach, .. } => entry.breach.clone_from(breach),
        Problem::OverBudget { type_name, breach } => {
            entry.headline = Some(scoped(&finding, over_budget(type_name.as_deref(), breach)));
            entry.breach = Some(breach.clone());
        }
        Problem::OverBaseline { breach, .. } | Problem::OverBase { breach, .. } => {
            entry.breach = Some(breach.clone())
        }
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
        | Problem::StuckTasks { .. }
        | Problem::Slack { .. }
        | Problem::Resident { .. }
        | Problem::MissingBaseline
        | Problem::NewLeak
        | Problem::NewWarning
        | Problem::Exhausted { .. } => {}
    }
    entry.sites = finding.sites;
    entry
}

pub fn message(finding: &Finding, per: Period) -> String {
    scoped(finding, problem(&finding.problem, per))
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
            | Problem::StuckTasks { .. }
            | Problem::Slack { .. }
            | Problem::Resident { .. }
    );
    match &finding.scope {
        None => text,
        Some(Scope::Part(name)) if has_subject => format!("in `{name}`, {text}"),
        Some(Scope::Part(name)) => format!("`{name}` {text}"),
        Some(Scope::Process { program, pid }) => format!("in `{program}` (pid {pid}), {text}"),
    }
}

fn problem(problem: &Problem, per: Period) -> String {
    match problem {
        Problem::Growth { type_name, bytes, breach } => {
            let subject = type_name.as_ref().map(|name| format!("`{name}` ")).unwrap_or_default();
            let budget = match breach {
                Some(breach) if breach.limit > 0.0 || type_name.is_some() => {
                    over(&size(per.scale(breach.limit)), breach)
                }
                _ => String::new(),
            };
            format!("{subject}grows by {}{budget}", per.size(*bytes))
        }
        Problem::Lost { amount, from: Some(frame) } => {
            format!("has lost {amount} from {}", frame.location())
        }
        Problem::Lost { amount, from: None } => format!("has lost {amount}"),
        &Problem::Buildup { top, ref resource, pace, ref from } => {
            let shown = |value: f64| match resource {
                Some(kind) => amount(kind, value),
                None => size(value.round()),
            };
            let each = |number: u64| shown(top as f64 / number as f64);
            let pace = match pace {
                Pace::Passes(passes) => {
                    format!("about {} in each of {} passes", each(passes), grouped(passes as i64))
                }
                Pace::Steps(steps) => {
                    format!("in {} of about {}", count(steps as usize, "step"), each(steps))
                }
                Pace::Doublings(times) => {
                    format!("in a container that grows {}", count(times as usize, "time"))
                }
            };
            let name = frames::name(from.as_ref());
            format!("{name} builds up {} while the test works, {pace}", shown(top as f64))
        }
        &Problem::StuckTasks { count: tasks, why, ref from } => {
            let what = match why {
                Stuck::ForEver => "that nothing can wake",
                Stuck::Orphaned if tasks == 1 => "that outlives what started it",
                Stuck::Orphaned => "that outlive what started them",
            };
            format!(
                "{} leaves {} {what}",
                frames::name(from.as_ref()),
                count(tasks as usize, "task")
            )
        }
        Problem::Slack { bytes, used, from } => format!(
            "{} keeps a container of {}, and uses {} of it",
            frames::name(from.as_ref()),
            size(*bytes as f64),
            size(*used as f64)
        ),
        Problem::Resident { parts, first } => {
            let (total, live) = (size(parts.total as f64), size(parts.live as f64));
            match first {
                Some(first) => format!(
                    "resident memory has grown from {} to {total}, of which {live} is live blocks",
                    size(*first as f64)
                ),
                None => format!("resident memory stays at {total}, of which {live} is live blocks"),
            }
        }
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
        Problem::OverBase { line, breach } => {
            let (figure, [now, was]) =
                (breach.figure, breach.figure.show_apart([breach.measured, breach.limit]));
            format!(
                "`{}` in `{}` is worse than at the base: `{figure}` went from {was} to {now}",
                line.type_name, line.function
            )
        }
        Problem::NewLeak => "has a leak that the base does not have".to_owned(),
        Problem::NewWarning => "has a warning, and had none at the base".to_owned(),
        Problem::ResourceLeak { resource, rate, breach } => {
            let budget = match breach {
                Some(breach) if breach.limit > 0.0 => over(&breach.limit.to_string(), breach),
                _ => String::new(),
            };
            format!("leaks {} {per}{budget}", amount(&resource.name, per.scale(*rate)))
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

pub fn effect(effect: &Effect, per: Period) -> String {
    format!(
        "`{}` grows by {}, {} for each",
        effect.process,
        per.size(effect.bytes_per_iteration),
        size(effect.bytes_per_handle)
    )
}
