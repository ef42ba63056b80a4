//! Writes what a scan has found into a process's sites: who holds each, and which belong together.

use std::collections::BTreeMap;

use super::gauge::Gauge;
use crate::judge::rules::UNKNOWN_TYPE;
use crate::model::reach::{Link, Loss, Path};
use crate::model::units::{Amount, SiteId};
use crate::report::schema::{Member, Site};

const MOST_OTHER_PATHS: usize = 3;

/// Types whose blocks begin with their two counts.
const COUNTED: [&str; 2] = ["Rc<", "Arc<"];

/// Enters the paths to a reachable site, heaviest first. Those that read the same are one.
pub fn enter_paths(gauge: &mut Gauge, paths: &[Path], site: &mut Site) {
    let mut merged: BTreeMap<Vec<String>, Amount> = BTreeMap::new();
    for path in paths {
        let mut names = vec![path.root.to_string()];
        for &link in &path.through {
            let name = name(gauge, link);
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

/// A block without a type is known by the function that made it.
fn name(gauge: &mut Gauge, link: Link) -> String {
    let site = match link {
        Link::Site(site) => site,
        Link::Inherited => return "a block from before the fork".to_owned(),
        Link::Omitted => return "…".to_owned(),
    };
    let known = gauge.know(site);
    let make = || match known.label.type_name.name.as_str() {
        UNKNOWN_TYPE => match gauge.stack(site).lead() {
            Some(lead) => format!("{UNKNOWN_TYPE} from {}", lead.plain_name()),
            None => UNKNOWN_TYPE.to_owned(),
        },
        name => name.to_owned(),
    };
    known.link.get_or_init(make).clone()
}

/// The loss's cycle, if that is why it stays. The nodes of a tree or a list that was forgotten
/// point to each other too, but then no count is involved, or one is higher than they explain.
pub fn cycle(gauge: &mut Gauge, loss: &Loss) -> Vec<Member> {
    let member = |&site: &SiteId| Member {
        type_name: gauge.know(site).label.type_name.name.clone(),
        frame: gauge.stack(site).lead().cloned(),
    };
    let mut members: Vec<Member> = loss.cycle.iter().map(member).collect();
    let is_counted = |name: &str| COUNTED.iter().any(|start| name.starts_with(start));
    let is_shared =
        |it: &Member| is_counted(&it.type_name) || it.type_name.starts_with("std::shared_ptr<");
    let Some(first) = members.iter().position(is_shared) else { return Vec::new() };
    if loss.overcounted.iter().any(|&site| is_counted(&gauge.know(site).label.type_name.name)) {
        return Vec::new();
    }
    members.rotate_left(first);
    members.dedup_by(|a, b| a == b && loss.cycle.len() > 8);
    members
}

/// Links each growing site to the outermost growing one that keeps its blocks. `listed` has their
/// places in `sites`.
pub fn enter_owners(gauge: &mut Gauge, listed: &BTreeMap<SiteId, usize>, sites: &mut [Site]) {
    let Some(reach) = gauge.reach.clone() else { return };
    let leaking =
        |site: SiteId| listed.get(&site).copied().filter(|&it| sites[it].grows_unaccepted());
    let mut owners: BTreeMap<usize, usize> = BTreeMap::new();
    let mut losses: BTreeMap<SiteId, (i64, &Loss)> = BTreeMap::new();
    for loss in &reach.losses {
        for (&site, amount) in &loss.sites {
            let most = losses.entry(site).or_insert((0, loss));
            *most = if amount.weight() > most.0 { (amount.weight(), loss) } else { *most };
        }
    }
    let mut cycles = Vec::new();
    for (id, index) in listed.keys().filter_map(|&id| Some((id, leaking(id)?))) {
        let mut owner = if sites[index].reachable == Some(false) {
            let loss = losses.get(&id).map(|&(_, loss)| loss);
            cycles.extend(loss.filter(|loss| loss.retainer == id).map(|loss| (index, loss)));
            loss.and_then(|loss| leaking(loss.retainer))
        } else {
            let mut links = reach.paths.get(&id).into_iter().flat_map(|paths| &paths[0].through);
            links.find_map(|link| if let Link::Site(site) = link { leaking(*site) } else { None })
        };
        while let Some(&outer) = owner.and_then(|owner| owners.get(&owner)) {
            owner = Some(outer);
        }
        owners.extend(owner.filter(|&owner| owner != index).map(|owner| (index, owner)));
    }
    for (&index, &owner) in &owners {
        let outermost = std::iter::successors(Some(owner), |it| owners.get(it).copied()).last();
        adopt(sites, outermost.unwrap_or(owner), index);
    }
    cycles.into_iter().for_each(|(index, loss)| sites[index].cycle = cycle(gauge, loss));
}

pub fn adopt(sites: &mut [Site], owner: usize, owned: usize) {
    sites[owned].owner = Some(owner);
    sites[owner].retains =
        Some(sites[owner].retains.unwrap_or(sites[owner].live) + sites[owned].live);
}
