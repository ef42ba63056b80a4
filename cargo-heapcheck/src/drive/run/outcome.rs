//! Turns what was watched of a run into its check.

use super::Watch;
use crate::model::error::MeasureError;
use crate::model::exit::{describe_end, exit_code};
use crate::model::units::{Amount, count};
use crate::observe::executable;
use crate::observe::symbols::module_name;
use crate::os::interrupt;
use crate::report::schema::{Check, FindingKind, Kind, Process, Verdict};

impl Watch<'_> {
    fn account_for_untraced(&mut self) {
        for (pid, program) in self.family.untraced_launches() {
            // What the process held before it executed that program is gone.
            self.processes.retain(|ended| ended.process.pid != pid || ended.was_replaced);
            let name = module_name(&program);
            match executable::locate(program.as_os_str()).map(|path| executable::inspect(&path)) {
                Some(Ok(())) => self.notes.push(format!("`{name}` (pid {pid}) was not measured: it ended before it was traced, or another tracer took it over")),
                Some(Err(error)) => self.errors.push(error),
                None => self.errors.push(MeasureError::Untraced { program: name.clone() }),
            }
        }
        if self.family.untraced_forks > 0 {
            self.errors.push(MeasureError::new(
                format!("{} could not be traced", count(self.family.untraced_forks, "forked process")),
                "a forked process needs two free descriptors, and must be able to reach heapcheck's scratch folder",
            ));
        }
    }

    pub(super) fn conclude(mut self, name: &str, program: &str) -> Check {
        self.account_for_untraced();
        let (pid, status) = (self.family.first.pid(), self.family.first.status());
        self.processes.sort_by_key(|it| (it.process.pid != pid, it.order, it.was_replaced));
        let mut unscanned =
            self.processes.iter().filter_map(|it| Some((&it.process, it.unscanned.as_ref()?)));
        let unscanned = unscanned.next().map(|(Process { name, pid, .. }, note)| {
            let others = Some(unscanned.count()).filter(|&others| others > 0);
            let others = others.map(|others| format!(" and {}", count(others, "other process")));
            format!("in `{name}` (pid {pid}){}, {note}", others.unwrap_or_default())
        });
        let (mut processes, mut findings): (Vec<Process>, Vec<_>) =
            self.processes.into_iter().map(|ended| (ended.process, ended.findings)).unzip();
        if processes.first().is_none_or(|first| first.pid != pid) {
            processes.insert(0, Process { name: program.to_owned(), pid, ..Process::default() });
            findings.insert(0, Vec::new());
            self.errors.push(MeasureError::Untraced { program: program.to_owned() });
        }
        for process in &mut processes {
            process.exit = self.family.status_of(process.pid).map(exit_code).or(process.exit);
        }
        if let Some(status) =
            status.filter(|status| !status.success() && interrupt::check().is_ok())
        {
            self.errors.push(MeasureError::new(
                format!("`{program}` {}", describe_end(status)),
                "the figures are those at that deadline; make it succeed to get a pass",
            ));
        }
        if interrupt::check().is_err() {
            self.errors.push(MeasureError::new(
                "the run was interrupted",
                "the figures are those at the deadline when each process ended",
            ));
        }
        match unscanned {
            Some(reason) if self.denies_lost => self.errors.push(MeasureError::new(
                reason,
                "`lost` is denied, so a pass needs a scan of every process",
            )),
            note => self.notes.extend(note),
        }
        let live: Amount = processes.iter().filter_map(|process| process.live).sum();
        let lost: Amount = processes.iter().filter_map(|process| process.lost).sum();
        let of_which = (lost.blocks > 0).then(|| format!(", of which {lost} lost"));
        let mut check = match self.errors.into_iter().next() {
            Some(error) => Check::error(name, Kind::Run, error),
            None => Check::new(
                name,
                Kind::Run,
                Verdict::Pass,
                format!(
                    "{} left {live} live{}",
                    count(processes.len(), "process"),
                    of_which.unwrap_or_default()
                ),
            ),
        };
        for (index, findings) in findings.into_iter().enumerate() {
            for mut finding in findings {
                let Process { name, pid, .. } = &processes[index];
                if processes.len() > 1 {
                    finding.message = format!("in `{name}` (pid {pid}), {}", finding.message);
                }
                finding.sites.iter_mut().for_each(|share| share.process = index);
                finding.is_denied = finding.kind == FindingKind::Lost && self.denies_lost;
                if finding.kind == FindingKind::Lost && !self.denies_lost {
                    check.findings.push(finding);
                    continue;
                }
                self.notes.extend((check.verdict == Verdict::Error).then(|| check.reason.clone()));
                check.fail(finding);
            }
        }
        Check { iterations: Some(1), processes, notes: self.notes, ..check }
    }
}
