//! What is added up for a process as it runs, so that the default views need not read every row.

use crate::recording::life::{
    LIFESPAN_CLASSES, Life, Short, SiteRow, Time, Totals, lifespan_class,
};

const SHORTEST_STEP: Time = 100_000;
const STEPS_PER_AGE: Time = 4096;

#[derive(Clone, Copy)]
pub struct Step {
    pub since: Time,
    pub until: Time,
    pub live: u64,
    pub peak: u64,
    pub allocations: u64,
    pub weight: f64,
    is_written: bool,
}

#[derive(Clone, Copy, Default)]
pub struct SiteSums {
    pub single: Totals,
    pub short: Short,
    is_written: bool,
}

pub struct Sums {
    started: Time,
    steps: Vec<Step>,
    pub lifespans: [u64; LIFESPAN_CLASSES],
}

impl Sums {
    pub fn new(started: Time) -> Self {
        Self { started, steps: Vec::new(), lifespans: [0; _] }
    }

    /// Enters that the live bytes have changed, and gives the step.
    #[inline]
    pub fn change(&mut self, time: Time, live: u64, is_new: bool) -> u32 {
        if self.steps.last().is_none_or(|last| time >= last.until) {
            let until = time + SHORTEST_STEP.max((time - self.started) / STEPS_PER_AGE);
            self.steps.push(Step {
                since: time,
                until,
                live,
                peak: 0,
                allocations: 0,
                weight: 0.0,
                is_written: false,
            });
        }
        let last = self.steps.len() - 1;
        let step = &mut self.steps[last];
        (step.live, step.peak, step.is_written) = (live, step.peak.max(live), false);
        step.allocations += u64::from(is_new);
        last as u32
    }

    /// Enters an allocation whose life is over.
    #[inline]
    pub fn add(&mut self, life: &Life, step: u32) {
        self.lifespans[lifespan_class(life.lifespan)] += 1;
        let step = &mut self.steps[step as usize];
        (step.weight, step.is_written) = (step.weight + life.weight, false);
    }

    pub fn changed_steps(&mut self) -> Vec<Step> {
        let changed = self.steps.iter_mut().filter(|step| !step.is_written);
        changed.map(|step| std::mem::replace(step, Step { is_written: true, ..*step })).collect()
    }
}

/// Those of all processes, by their rows.
#[derive(Default)]
pub struct Sites(Vec<SiteSums>);

impl Sites {
    pub fn add_row(&mut self) -> SiteRow {
        self.0.push(SiteSums { is_written: true, ..SiteSums::default() });
        self.0.len() as SiteRow
    }

    #[inline]
    pub fn add(&mut self, life: &Life, is_short: bool) {
        let sums = &mut self.0[life.site as usize - 1];
        if is_short {
            sums.short.add(life)
        } else {
            sums.single.add(Totals::of(life))
        }
        sums.is_written = false;
    }

    pub fn changed(&mut self) -> Vec<(SiteRow, SiteSums)> {
        let changed = (1..).zip(&mut self.0).filter(|(_, sums)| !sums.is_written);
        changed
            .map(|(row, sums)| {
                (row, std::mem::replace(sums, SiteSums { is_written: true, ..*sums }))
            })
            .collect()
    }
}
