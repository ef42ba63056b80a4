//! Holds measured figures against their budgets.

use std::collections::BTreeMap;

use super::sample::{Group, Sample, Weight};
use crate::model::units::Figure;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    pub limit: u64,
    /// `file:line`, or a flag.
    pub set_at: String,
}

pub type Budgets = BTreeMap<Figure, Budget>;

pub struct Breach<'a> {
    pub figure: Figure,
    pub budget: &'a Budget,
    /// In the iteration where it was highest.
    pub weight: &'a Weight,
}

/// Growth is left to its own verdict, which takes more than one iteration.
pub fn breaches<'a>(group: &Group, budgets: &'a Budgets, samples: &'a [Sample]) -> Vec<Breach<'a>> {
    let breach = |(&figure, budget): (&Figure, &'a Budget)| {
        let weights = samples.iter().filter_map(|sample| sample.weight(group, figure));
        let weight = weights.max_by(|a, b| a.total.total_cmp(&b.total))?;
        (figure != Figure::Growth && weight.total > budget.limit as f64).then_some(Breach {
            figure,
            budget,
            weight,
        })
    };
    budgets.iter().filter_map(breach).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::units::SiteId;

    #[test]
    fn a_budget_may_be_used_up_but_not_passed_in_any_iteration() {
        let sample = |bytes| {
            let mut sample = Sample::default();
            sample.add(&[Group::Whole], Figure::Allocated, SiteId(0), bytes);
            sample
        };
        let budgets = [(Figure::Allocated, Budget { limit: 100, set_at: String::new() })].into();
        assert!(breaches(&Group::Whole, &budgets, &[sample(100.0), sample(0.0)]).is_empty());
        let samples = [sample(5.0), sample(101.0), sample(5.0)];
        assert_eq!(breaches(&Group::Whole, &budgets, &samples)[0].weight.total, 101.0);
        assert!(breaches(&Group::Type(0), &budgets, &samples).is_empty());
    }
}
