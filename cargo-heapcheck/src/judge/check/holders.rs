//! Enters what a scan has found into a process's sites: who holds each, and which belong together.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::judge::classifier::Classifier;
use crate::judge::rules::UNKNOWN_TYPE;
use crate::model::measurement::Observations;
use crate::model::process_report::{CycleMember, Site};
use crate::model::reach::{Link, Loss, Reach};
use crate::model::units::{Amount, SiteId};

const MOST_OTHER_PATHS: usize = 3;

/// The types whose blocks begin with their two reference counts.
const COUNTED: [&str; 2] = ["Rc<", "Arc<"];

pub struct Holders<'a> {
    observed: &'a Observations,
    /// The name that a path gives to each site's blocks.
    names: FxHashMap<SiteId, String>,
}

impl<'a> Holders<'a> {
    pub fn new(observed: &'a Observations) -> Self {
        Self { observed, names: FxHashMap::default() }
    }

    /// Enters the paths to a reachable site, heaviest first. Those that read the same are one.
    pub fn enter_paths(&mut self, classifier: &mut Classifier, id: SiteId, site: &mut Site) {
        let paths = self.observed.reach.as_ref().and_then(|reach| reach.paths.get(&id));
        let mut merged: BTreeMap<Vec<String>, Amount> = BTreeMap::new();
        for path in paths.into_iter().flatten() {
            let mut names = vec![path.root.to_string()];
            for &link in &path.through {
                let name = self.name(classifier, link);
                match names.iter().position(|earlier| *earlier == name) {
                    Some(earlier) => names.truncate(earlier + 1),
                    None => names.push(name),
                }
            }
            *merged.entry(names).or_default() += path.amount;
        }
        let mut merged = Vec::from_iter(merged);
        merged.sort_by_key(|(_, amount)| -amount.weight());
        // A few blocks that a stale pointer happens to reach first are no second holder.
        let least = merged.first().map_or(0, |(_, amount)| amount.weight() / 8);
        merged.retain(|(_, amount)| amount.weight() >= least);
        let mut merged = merged.into_iter().map(|(names, _)| names);
        site.held_by = merged.next().unwrap_or_default();
        site.also_held_by = merged.take(MOST_OTHER_PATHS).collect();
    }

    /// Names a step of a path by its type. A block without one is known by the function that made it.
    fn name(&mut self, classifier: &mut Classifier, link: Link) -> String {
        let site = match link {
            Link::Site(site) => site,
            Link::Inherited => return "a block from before the fork".to_owned(),
            Link::Omitted => return "…".to_owned(),
        };
        let name = self.names.entry(site).or_insert_with(|| {
            let type_name = classifier.classify(self.observed, site).class.type_name.name.clone();
            match classifier.stacks.stack(site).lead() {
                Some(lead) if type_name == UNKNOWN_TYPE => {
                    format!("{UNKNOWN_TYPE} from {}", lead.plain_name())
                }
                _ => type_name,
            }
        });
        name.clone()
    }

    /// Returns the cycle among some lost blocks, if that is why they stay.
    ///
    /// The nodes of a tree or a list that was forgotten point to each other too. But then no
    /// reference count is involved, or one is higher than their pointers explain.
    pub fn cycle(&self, classifier: &mut Classifier, loss: &Loss) -> Vec<CycleMember> {
        let stacks = classifier.stacks;
        let mut type_name =
            |site| classifier.classify(self.observed, site).class.type_name.name.clone();
        let mut members = Vec::new();
        for &site in &loss.cycle {
            members.push(CycleMember {
                type_name: type_name(site),
                frame: stacks.stack(site).lead().cloned(),
            });
        }
        let is_counted = |name: &str| COUNTED.iter().any(|start| name.starts_with(start));
        let is_shared = |member: &CycleMember| {
            is_counted(&member.type_name) || member.type_name.starts_with("std::shared_ptr<")
        };
        let Some(first) = members.iter().position(is_shared) else { return Vec::new() };
        if loss.overcounted.iter().any(|&site| is_counted(&type_name(site))) {
            return Vec::new();
        }
        members.rotate_left(first);
        if loss.cycle.len() > 8 {
            members.dedup();
        }
        members
    }

    /// Links each leaking site to the outermost leaking one that keeps its blocks. `listed` has
    /// their places in `sites`.
    pub fn enter_retainers(
        &self,
        classifier: &mut Classifier,
        listed: &BTreeMap<SiteId, usize>,
        sites: &mut [Site],
    ) {
        let Some(reach) = &self.observed.reach else { return };
        let leaking = |site: SiteId| {
            listed.get(&site).copied().filter(|&index| sites[index].grows_unaccepted())
        };
        let losses = heaviest_losses(reach);
        let mut retainers: BTreeMap<usize, usize> = BTreeMap::new();
        let mut cycles = Vec::new();
        for &id in listed.keys() {
            let Some(index) = leaking(id) else { continue };
            let mut retainer = if sites[index].reachable == Some(false) {
                let Some(&loss) = losses.get(&id) else { continue };
                if loss.retainer == id {
                    cycles.push((index, loss));
                }
                leaking(loss.retainer)
            } else {
                let mut links =
                    reach.paths.get(&id).into_iter().flat_map(|paths| &paths[0].through);
                links.find_map(
                    |link| if let Link::Site(site) = link { leaking(*site) } else { None },
                )
            };
            while let Some(&outer) = retainer.and_then(|retainer| retainers.get(&retainer)) {
                retainer = Some(outer);
            }
            if let Some(retainer) = retainer.filter(|&retainer| retainer != index) {
                retainers.insert(index, retainer);
            }
        }
        for (&index, &retainer) in &retainers {
            let mut outermost = retainer;
            while let Some(&outer) = retainers.get(&outermost) {
                outermost = outer;
            }
            set_retainer(sites, index, outermost);
        }
        for (index, loss) in cycles {
            sites[index].cycle = self.cycle(classifier, loss);
        }
    }
}

/// Returns, for each site with lost blocks, the loss that has most of them.
fn heaviest_losses(reach: &Reach) -> BTreeMap<SiteId, &Loss> {
    let mut losses: BTreeMap<SiteId, &Loss> = BTreeMap::new();
    for loss in &reach.losses {
        for (&site, amount) in &loss.sites {
            let heaviest = losses.entry(site).or_insert(loss);
            if amount.weight() > heaviest.sites[&site].weight() {
                *heaviest = loss;
            }
        }
    }
    losses
}

/// Puts the site at `index` under the one whose blocks keep its own.
pub fn set_retainer(sites: &mut [Site], index: usize, retainer: usize) {
    sites[index].retainer = Some(retainer);
    let so_far = sites[retainer].retains.unwrap_or(sites[retainer].live);
    sites[retainer].retains = Some(so_far + sites[index].live);
}
