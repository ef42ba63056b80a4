//! Holds a loop's processes to their idle budgets.

use crate::model::finding::{Finding, IdleExcess, IdleFigure, Problem};
use crate::model::idle::Idle;
use crate::model::loop_spec::IdleBudgets;

/// Returns a finding for each process that is not idle.
pub fn findings(processes: &[Idle], budgets: &IdleBudgets) -> Vec<Finding> {
    let mut findings = Vec::new();
    for (index, idle) in processes.iter().enumerate() {
        let excesses = excesses(idle, budgets);
        if !excesses.is_empty() {
            let (process, pid) = (idle.process.clone(), idle.pid);
            findings.push(Finding::new(Problem::NotIdle { index, process, pid, excesses }));
        }
    }
    findings
}

/// Returns the figures of a process that are above their budgets.
pub fn excesses(idle: &Idle, budgets: &IdleBudgets) -> Vec<IdleExcess> {
    let figures = [
        (IdleFigure::Cpu, Some(idle.cpu), budgets.cpu),
        (IdleFigure::Wakeups, Some(idle.wakeups), budgets.wakeups),
        (IdleFigure::Syscalls, idle.syscalls, budgets.syscalls),
    ];
    let mut excesses = Vec::new();
    for (figure, measured, limit) in figures {
        if let (Some(measured), Some(limit)) = (measured, limit)
            && measured > limit
        {
            excesses.push(IdleExcess { figure, measured, limit });
        }
    }
    excesses
}
