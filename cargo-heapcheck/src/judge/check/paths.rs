//! Names the paths that a scan has found to a site: by their types, by their fields, and in short.

use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::judge::classifier::Classifier;
use crate::judge::rules::UNKNOWN_TYPE;
use crate::model::measurement::Observations;
use crate::model::names::{self, OMITTED};
use crate::model::pointer::Step;
use crate::model::process_report::Site;
use crate::model::reach::{Link, Path};
use crate::model::stack::Origin;
use crate::model::units::{Amount, SiteId};

const MOST_OTHER_PATHS: usize = 3;

/// So many of its last steps are kept of a path that has none of the user's.
const LAST_STEPS: usize = 3;

pub struct PathNames<'a> {
    observed: &'a Observations,
    /// The name that a path gives to each site's blocks.
    names: FxHashMap<SiteId, String>,
}

impl<'a> PathNames<'a> {
    pub fn new(observed: &'a Observations) -> Self {
        Self { observed, names: FxHashMap::default() }
    }

    /// Enters the paths to a reachable site, heaviest first. Those with the same types are one.
    pub fn enter(&mut self, classifier: &mut Classifier, id: SiteId, site: &mut Site) {
        let paths = self.observed.reach.as_ref().and_then(|reach| reach.paths.get(&id));
        let mut merged: BTreeMap<Vec<String>, (&Path, Amount)> = BTreeMap::new();
        for path in paths.into_iter().flatten() {
            let links = path.through.iter().map(|&link| self.name(classifier, link));
            let types = without_loops([path.root.to_string()].into_iter().chain(links), |_| true);
            merged.entry(types).or_insert((path, Amount::default())).1 += path.amount;
        }
        let mut merged = Vec::from_iter(merged);
        merged.sort_by_key(|(_, (_, amount))| -amount.weight());
        // A few blocks that a stale pointer happens to reach first are no second holder.
        let least = merged.first().map_or(0, |(_, (_, amount))| amount.weight() / 8);
        merged.retain(|(_, (_, amount))| amount.weight() >= least);
        for (types, (path, _)) in merged.into_iter().take(1 + MOST_OTHER_PATHS) {
            if site.held_by.is_empty() {
                site.held_by = types;
                site.held_through = fields(path);
                site.holder_is_approximate = path.is_approximate;
            } else {
                site.also_held_by.push(types);
            }
            let short = self.in_short(classifier, path, site);
            if !site.held_in_short.contains(&short) {
                site.held_in_short.push(short);
            }
        }
    }

    /// Names a link by its type. A block without one is known by the function that made it.
    fn name(&mut self, classifier: &mut Classifier, link: Link) -> String {
        let site = match link {
            Link::Site(site) => site,
            Link::Inherited => return "a block from before the fork".to_owned(),
            Link::Omitted => return OMITTED.to_owned(),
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

    fn in_short(&mut self, classifier: &mut Classifier, path: &Path, site: &Site) -> Vec<String> {
        // A container's buffer has its name from the pointer to it.
        let is_named =
            |link: usize| matches!(path.pointers[link].steps.last(), Some(Step::Container { .. }));
        let mut steps = Vec::new();
        for (index, pointer) in path.pointers.iter().enumerate() {
            // What has no known layout is named as a whole.
            match index.checked_sub(1) {
                _ if !pointer.steps.is_empty() => steps.extend(pointer.steps.iter().cloned()),
                None => {
                    steps.push(Step::Variable { name: path.root.clone(), origin: Origin::User })
                }
                Some(link) if pointer.kind.is_approximate() && !is_named(link) => {
                    let type_name = self.name(classifier, path.through[link]).into();
                    steps.push(Step::Container { type_name });
                }
                Some(_) => {}
            }
        }
        if site.tasks.is_empty() && !is_named(path.through.len()) {
            steps.push(Step::Container { type_name: site.type_name.as_str().into() });
        }
        steps.dedup();
        // Within a task of a dependency, the fix is in that dependency's own types.
        if let Some(lead) =
            site.stack.lead().filter(|lead| lead.origin == Origin::Library && !lead.is_plumbing())
            && let Some((package, _)) = lead.plain_name().split_once("::")
        {
            steps.iter_mut().for_each(|step| adopt(step, package));
        }
        fold(&without_loops(steps, |step| matches!(step, Step::Field { .. })))
    }
}

/// Makes a step the user's own if it is of this crate.
fn adopt(step: &mut Step, package: &str) {
    if let Step::Variable { name, origin } | Step::Field { type_name: name, origin, .. } = step
        && name.split_once("::").is_some_and(|(own, _)| own == package)
    {
        *origin = Origin::User;
    }
}

/// Cuts a list back wherever an item that `can_loop` comes again, so that a tree is one step.
fn without_loops<T: PartialEq>(
    items: impl IntoIterator<Item = T>,
    can_loop: fn(&T) -> bool,
) -> Vec<T> {
    let mut kept = Vec::new();
    for item in items {
        match kept.iter().position(|earlier| *earlier == item).filter(|_| can_loop(&item)) {
            Some(earlier) => kept.truncate(earlier + 1),
            None => kept.push(item),
        }
    }
    kept
}

/// Lists the variable and the fields on a path.
fn fields(path: &Path) -> Vec<String> {
    let steps = path.pointers.iter().flat_map(|pointer| &pointer.steps);
    without_loops(steps.filter_map(Step::path), |_| true)
}

/// Keeps the user's own steps, each with the containers that the user has chosen there.
fn fold(steps: &[Step]) -> Vec<String> {
    let is_users = |step: &Step| step.origin() == Origin::User;
    let Some(first) = steps.iter().position(is_users) else {
        // A variable of std's own code, such as that which drops a value, says nothing.
        let is_std = matches!(steps, [Step::Variable { origin: Origin::Runtime, .. }, _, ..]);
        let mut all = Vec::from_iter(steps[usize::from(is_std)..].iter().map(short_name));
        if all.len() > LAST_STEPS + 2 {
            all.splice(1..all.len() - LAST_STEPS, [OMITTED.to_owned()]);
        }
        return all;
    };
    let mut folded = Vec::new();
    let mut runs = steps[first..].chunk_by(|_, next| !is_users(next)).peekable();
    while let Some(run) = runs.next() {
        let insides = run.iter().position(|step| step.origin() == Origin::Library);
        folded.extend(run[..insides.unwrap_or(run.len())].iter().map(short_name));
        if let Some([Step::Field { type_name, .. }, rest @ ..]) =
            insides.map(|insides| &run[insides..])
        {
            folded.push(names::without_modules(type_name));
            if !rest.is_empty() && runs.peek().is_some() {
                folded.push(OMITTED.to_owned());
            }
        }
    }
    folded
}

fn short_name(step: &Step) -> String {
    match step {
        Step::Variable { name, .. } => name.to_string(),
        Step::Field { type_name, field, .. } => {
            format!("{}.{field}", names::without_modules(names::arguments(type_name).0))
        }
        Step::Container { type_name } => names::without_modules(type_name),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Folds steps written as `app::Type.field`, `app::VARIABLE` or `Container<T>`. The crate `app` is
    /// the user's.
    fn folded(path: &str) -> String {
        let step = |text: &str| {
            let origin = if text.starts_with("app::") { Origin::User } else { Origin::Library };
            match text.split_once('.') {
                Some((owner, field)) => {
                    Step::Field { type_name: owner.into(), field: field.into(), origin }
                }
                None if text.ends_with('>') => Step::Container { type_name: text.into() },
                None => Step::Variable { name: text.into(), origin },
            }
        };
        fold(&Vec::from_iter(path.split(' ').map(step))).join(" ")
    }

    #[test]
    fn the_way_through_libraries_to_the_users_first_type_is_left_out() {
        assert_eq!(
            folded(
                "tokio::CONTEXT axum::Router.inner app::State.store app::store::Store.all Vec<app::Row>"
            ),
            "State.store Store.all Vec<Row>"
        );
    }

    #[test]
    fn a_librarys_container_is_named_without_its_insides() {
        assert_eq!(
            folded("app::Worker.tasks tokio::JoinSet<()>.inner tokio::Lists.idle Box<tokio::Cell>"),
            "Worker.tasks JoinSet<()>"
        );
        assert_eq!(
            folded("app::CACHE moka::Cache<app::Row>.base moka::Base.map app::Row.tags Vec<u8>"),
            "app::CACHE Cache<Row> … Row.tags Vec<u8>"
        );
    }

    #[test]
    fn a_path_that_is_all_a_librarys_keeps_its_root_and_its_end() {
        assert_eq!(
            folded("a::ROOT a::A.b a::B.c a::C.d a::D.e Vec<u8>"),
            "a::ROOT … C.d D.e Vec<u8>"
        );
        assert_eq!(folded("a::ROOT a::A.b Vec<u8>"), "a::ROOT A.b Vec<u8>");
    }
}
