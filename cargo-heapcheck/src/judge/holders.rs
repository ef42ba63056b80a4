//! Names who holds the heaviest sites of a scan, for a recording.

use std::rc::Rc;

use super::check::PathNames;
use super::classifier::Classifier;
use super::policy::Policy;
use super::rules::Rules;
use crate::model::measurement::Observations;
use crate::model::process_report::Site;
use crate::model::reach::{Holding, Reach};
use crate::model::settings::Settings;
use crate::model::stacks::Stacks;
use crate::model::units::SiteId;

const MOST_SITES: usize = 200;

pub fn of_heaviest(
    reach: &Rc<Reach>,
    rules: &Rules,
    stacks: &dyn Stacks,
) -> Vec<(SiteId, Holding)> {
    let policy = Policy {
        rules,
        settings: &Settings::default(),
        has_baseline: false,
        memory: 0,
        tries_every_rule: false,
        used_before: Default::default(),
    };
    let observed = Observations { reach: Some(Rc::clone(reach)), ..Observations::default() };
    let (mut classifier, mut paths) =
        (Classifier::new(&policy, stacks, None), PathNames::new(&observed));
    let mut sites = reach.reachable.clone();
    for (&site, &lost) in &reach.lost {
        *sites.entry(site).or_default() += lost;
    }
    let mut sites = Vec::from_iter(sites);
    sites.sort_by_key(|&(_, live)| -live.bytes);
    let holding = |(id, _): (SiteId, _)| {
        let type_name = classifier.classify(&observed, id).class.type_name.name.clone();
        let mut site = Site { type_name, stack: stacks.stack(id), ..Site::default() };
        paths.enter(&mut classifier, id, &mut site);
        let path = site.held_in_short.into_iter().next().unwrap_or_default();
        let lost = reach.lost.get(&id).map_or(0, |lost| lost.bytes);
        (id, Holding { path, is_approximate: site.holder_is_approximate, lost })
    };
    sites.into_iter().take(MOST_SITES).map(holding).collect()
}
