//! Says why a check has its verdict, and what to do about that.

use super::phrases::{self, amount, limit_reached, raise};
use super::{errors, findings};
use crate::model::checks::Skip;
use crate::model::failure::FailedCall;
use crate::model::outcome::Decision;
use crate::model::reason::{Acceptance, Help, Qualifier, Reason};
use crate::model::units::{Period, count, grouped, size};
use crate::report::schema::IGNORED;

pub fn reason(why: &Reason, per: Period) -> String {
    match why {
        Reason::NoGrowth => "does not grow".to_owned(),
        Reason::OnlyWarnings => {
            "keeps nothing more from one iteration to the next, but has a warning".to_owned()
        }
        Reason::DoctestRan { has_warning: false } => "ran once, and lost nothing".to_owned(),
        Reason::DoctestRan { has_warning: true } => "ran once, and has a warning".to_owned(),
        Reason::NoProcessGrows => "no process grows".to_owned(),
        Reason::OutweighsOlderBlocks => {
            "its new blocks take more memory than the older ones that it frees".to_owned()
        }
        Reason::AcceptedGrowth { bytes, why } => {
            format!("grows by {}, {}", per.size(*bytes), acceptance(*why, per))
        }
        Reason::LeftLive { processes, live, lost } => {
            let lost =
                if lost.blocks > 0 { format!(", of which {lost} lost") } else { String::new() };
            format!("{} left {live} live{lost}", count(*processes, "process"))
        }
        Reason::Finding(finding) if finding.effects.is_empty() => findings::message(finding, per),
        Reason::Finding(finding) => {
            let effects =
                Vec::from_iter(finding.effects.iter().map(|effect| findings::effect(effect, per)));
            format!("{}, and with that {}", findings::message(finding, per), effects.join(", and "))
        }
        Reason::StillGrowing { resource: None, rate, limit } => {
            format!("was still growing by {} {}", per.size(*rate), limit_reached(*limit))
        }
        Reason::StillGrowing { resource: Some(kind), rate, limit } => {
            let gain = amount(kind, per.scale(*rate));
            format!("was still gaining {gain} {per} {}", limit_reached(*limit))
        }
        Reason::NotAtRest { resource: None, limit } => {
            format!("had not come to rest {}", limit_reached(*limit))
        }
        Reason::NotAtRest { resource: Some(kind), limit } => {
            format!("had not come to rest in `{kind}` {}", limit_reached(*limit))
        }
        Reason::TooFewIterations { least, limit } => format!(
            "had not reached its `min-iterations` of {} {}",
            grouped((*least).into()),
            limit_reached(*limit)
        ),
        Reason::RanOnce => {
            "ran once, since it has `repeat = false`, so its growth is unknown".to_owned()
        }
        Reason::CannotRepeat(failure, call) => {
            let place = match call.as_deref() {
                Some(FailedCall { line, function: Some(function) }) => {
                    format!(", where {} calls `{function}`", line.location())
                }
                Some(FailedCall { line, function: None }) => {
                    format!(", in `{}` at {}", line.plain_name(), line.location())
                }
                None => String::new(),
            };
            format!("cannot repeat: it {}{place}", phrases::what_happened_when(failure))
        }
        Reason::OverlappingSections(calls) => format!(
            "{} of `iterate` began during another, and so had no verdict",
            count(*calls as usize, "call")
        ),
        Reason::Error(error) => errors::explain(error).reason,
        Reason::Skipped(why) => skip(why),
        Reason::In { part, reason: inner } => format!("`{part}` {}", reason(inner, per)),
        Reason::Qualified(inner, addition) => reason(inner, per) + &qualifier(*addition),
    }
}

fn acceptance(why: Acceptance, per: Period) -> String {
    match why {
        Acceptance::Allowed => "which is allowed".to_owned(),
        Acceptance::WithinBudget(limit) => {
            format!("within its budget of {}", size(per.scale(limit as f64)))
        }
        Acceptance::WithinBudgets => "within its budgets".to_owned(),
        Acceptance::AllowedOrWithinBudgets => "which is allowed or within its budgets".to_owned(),
    }
}

fn qualifier(qualifier: Qualifier) -> String {
    match qualifier {
        Qualifier::HeldOnOneRun { has_baseline } => {
            let what = if has_baseline { "budgets and baseline" } else { "budgets" };
            format!("; it is held to its {what} on one run")
        }
        Qualifier::LooseBaseline(lines) => {
            format!("; its baseline can be tightened in {}", count(lines, "line"))
        }
        Qualifier::Denied(cause) => format!(", and `{cause}` is denied"),
    }
}

pub fn skip(why: &Skip) -> String {
    match why {
        Skip::Ignored => IGNORED.to_owned(),
        Skip::Configured(reason) => reason.clone(),
        Skip::Unlisted { cause } => format!(
            "it has `harness = false`, and `--list --format terse` gives no tests: {}",
            cause.as_deref().unwrap_or("it lists none, or only benchmarks")
        ),
    }
}

pub fn help(decision: &Decision) -> Option<String> {
    if let Reason::Error(error) = &decision.reason {
        return Some(errors::explain(error).help);
    }
    Some(match decision.help? {
        Help::CacheMayFillLater(limit) => format!(
            "it was still growing {}; to rule out a cache that fills later, {}",
            limit_reached(limit),
            raise(limit)
        ),
        Help::LeakOrCache(limit) => {
            format!("a leak and a cache that is filling up look alike this early; {}", raise(limit))
        }
        Help::LeakOrPool(limit) => {
            format!("a leak and a pool that is filling up look alike this early; {}", raise(limit))
        }
        Help::Raise(limit) => raise(limit).to_owned(),
        Help::CallSectionsInTurn => "make the calls one after the other".to_owned(),
    })
}
