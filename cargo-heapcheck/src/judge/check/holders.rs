//! Tells from a scan which sites belong to one leak, and which form a cycle.

use std::collections::BTreeMap;

use crate::judge::classifier::Classifier;
use crate::model::measurement::Observations;
use crate::model::pointer::Step;
use crate::model::process_report::{CycleMember, Site};
use crate::model::reach::{Link, Loss, Path};
use crate::model::stack::Frame;
use crate::model::units::SiteId;

/// The types whose blocks begin with their two reference counts.
const COUNTED: [&str; 2] = ["Rc<", "Arc<"];

/// Returns the cycle among some lost blocks, if that is why they stay.
///
/// The nodes of a tree or a list that was forgotten point to each other too. But then no
/// reference count is involved, or one is higher than their pointers explain.
pub fn cycle(
    classifier: &mut Classifier,
    observed: &Observations,
    loss: &Loss,
) -> Vec<CycleMember> {
    let stacks = classifier.stacks;
    let mut type_name = |site| classifier.classify(observed, site).class.type_name.name.clone();
    let mut members = Vec::new();
    for (site, pointer) in &loss.cycle {
        members.push(CycleMember {
            type_name: type_name(*site),
            frame: stacks.stack(*site).lead().cloned(),
            field: pointer.steps.iter().rev().min_by_key(|step| step.origin()).and_then(Step::path),
        });
    }
    let is_counted = |name: &str| COUNTED.iter().any(|start| name.starts_with(start));
    let is_shared = |member: &CycleMember| {
        is_counted(&member.type_name) || member.type_name.starts_with("std::shared_ptr<")
    };
    let Some(first) = members.iter().position(is_shared) else { return Vec::new() };
    // Where every link is known to own the next, the counts have nothing to add.
    let is_proven = loss.cycle.iter().all(|(_, pointer)| pointer.kind.owns());
    if !is_proven && loss.overcounted.iter().any(|&site| is_counted(&type_name(site))) {
        return Vec::new();
    }
    members.rotate_left(first);
    if loss.cycle.len() > 8 {
        members.dedup();
    }
    members
}

/// Links each leaking site to the outermost leaking one that keeps its blocks. `listed` has their
/// places in `sites`.
pub fn enter_retainers(
    classifier: &mut Classifier,
    observed: &Observations,
    listed: &BTreeMap<SiteId, usize>,
    sites: &mut [Site],
    is_leaking: fn(&Site) -> bool,
) {
    let Some(reach) = &observed.reach else { return };
    let leaking =
        |site: SiteId| listed.get(&site).copied().filter(|&index| is_leaking(&sites[index]));
    let (losses, reachable_cycles) =
        (heaviest_losses(&reach.losses), heaviest_losses(&reach.reachable_cycles));
    let mut retainers: BTreeMap<usize, usize> = BTreeMap::new();
    let mut cycles = Vec::new();
    let mut by_container: BTreeMap<SiteId, Vec<usize>> = BTreeMap::new();
    // A stack that is seldom taken may not be seen to grow, where others through its line are.
    let stacks = classifier.stacks;
    let line_of = |site: SiteId| stacks.stack(site).lead().map(Frame::location);
    let mut growing_lines: BTreeMap<Option<String>, Vec<usize>> = BTreeMap::new();
    for (&site, &index) in listed.iter().filter(|&(&site, _)| leaking(site).is_some()) {
        growing_lines.entry(line_of(site)).or_default().push(index);
    }
    let leaking_like = |classifier: &mut Classifier, site: SiteId| {
        leaking(site).or_else(|| {
            let own_type = &classifier.classify(observed, site).class.type_name.name;
            let mut others = growing_lines.get(&line_of(site))?.iter().copied();
            others.find(|&other| sites[other].type_name == *own_type)
        })
    };
    for &id in listed.keys() {
        let Some(index) = leaking(id) else { continue };
        let has_most = |loss: &&&Loss| loss.sites[&id].weight() * 2 > sites[index].live.weight();
        let loss = match sites[index].reachable {
            Some(false) => losses.get(&id),
            _ => reachable_cycles.get(&id).filter(has_most),
        };
        let mut retainer = match (loss, reach.paths.get(&id)) {
            (Some(&loss), _) => {
                if loss.retainer == id {
                    cycles.push((index, loss));
                }
                leaking(loss.retainer)
            }
            (None, Some(paths)) if sites[index].reachable != Some(false) => {
                let is_growing =
                    |site| listed.contains_key(&site) || growing_lines.contains_key(&line_of(site));
                let keepers = growing_keepers(
                    &paths[0],
                    is_growing,
                    |site| classifier.classify(observed, site).class.type_name.name.clone(),
                    &sites[index].type_name,
                );
                let container = container_above(&paths[0], keepers.len());
                let keeper =
                    keepers.into_iter().rev().find_map(|site| leaking_like(classifier, site));
                if let (None, Some(container)) = (keeper, container) {
                    by_container.entry(container).or_default().push(index);
                }
                keeper
            }
            (None, _) => None,
        };
        while let Some(&outer) = retainer.and_then(|retainer| retainers.get(&retainer)) {
            retainer = Some(outer);
        }
        if let Some(retainer) = retainer.filter(|&retainer| retainer != index) {
            retainers.insert(index, retainer);
        }
    }
    // What piles up in one container is one leak, also if that has not had to grow yet.
    for mut members in by_container.into_values() {
        members.sort_by_key(|&index| sites[index].live.bytes);
        let Some(heaviest) = members.pop() else { continue };
        retainers.extend(members.into_iter().map(|index| (index, heaviest)));
    }
    for (&index, &retainer) in &retainers {
        let mut outermost = retainer;
        while let Some(&outer) = retainers.get(&outermost) {
            outermost = outer;
        }
        set_retainer(sites, index, outermost);
    }
    for (index, loss) in cycles {
        sites[index].cycle = cycle(classifier, observed, loss);
    }
}

/// Lists the sites at the end of a path that drag its target along, nearest first.
///
/// That ends at a word that is no pointer, and at a block that does not grow: what grows behind a
/// shared state would do so without those who share it. A container may have several sites, of
/// which only some are seen to grow.
fn growing_keepers(
    path: &Path,
    is_growing: impl Fn(SiteId) -> bool,
    mut type_of: impl FnMut(SiteId) -> String,
    target_type: &str,
) -> Vec<SiteId> {
    let (mut keepers, mut inner_type) = (Vec::new(), target_type.to_owned());
    for (link, pointer) in path.through.iter().zip(&path.pointers[1..]).rev() {
        let &Link::Site(site) = link else { continue };
        let own_type = type_of(site);
        let is_same_container = own_type == inner_type && pointer.kind.owns();
        if !pointer.kind.can_retain() || !(is_growing(site) || is_same_container) {
            break;
        }
        keepers.push(site);
        inner_type = own_type;
    }
    keepers
}

/// Returns the site that lies above the last `keepers` of a path, if its block is a container's.
fn container_above(path: &Path, keepers: usize) -> Option<SiteId> {
    let index = path.through.len().checked_sub(keepers + 1)?;
    let is_container = matches!(path.pointers[index].steps.last(), Some(Step::Container { .. }));
    match path.through[index] {
        Link::Site(site) if is_container && path.pointers[index + 1].kind.owns() => Some(site),
        _ => None,
    }
}

/// Returns, for each site with lost blocks, the loss that has most of them.
fn heaviest_losses(all: &[Loss]) -> BTreeMap<SiteId, &Loss> {
    let mut losses: BTreeMap<SiteId, &Loss> = BTreeMap::new();
    for loss in all {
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
