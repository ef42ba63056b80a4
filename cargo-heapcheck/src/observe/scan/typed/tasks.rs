//! Reads from the blocks of async tasks which function each runs, and at which `.await` it waits.

use std::rc::Rc;

use rustc_hash::FxHashMap;

use super::blocks::{self, Labeller};
use super::wakers;
use crate::model::executors;
use crate::model::library_internals::{self as internals, Known};
use crate::model::pointer::PointerKind;
use crate::model::process_report::Tasks;
use crate::model::reach::{Reach, Stuck};
use crate::model::stack::Origin;
use crate::model::units::SiteId;
use crate::observe::dwarf::Entry;
use crate::observe::types::{Field, Metadata, Shape, Type};

/// How deep the fields of a task are searched for its futures.
const DEEPEST: usize = 64;

/// An `async` body, and the declaration of the variant that it is in.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Body {
    type_entry: Entry,
    /// `None` unless it waits at an `.await`.
    waits_at: Option<Entry>,
}

/// How far a task has come.
#[derive(PartialEq, Eq, Hash)]
struct State {
    site: SiteId,
    stuck: Option<Stuck>,
    future: Entry,
    is_finished: bool,
    /// The outermost body, the one that it awaits, and so on.
    bodies: Vec<Body>,
}

/// Describes the tasks of each site that has some, and apart from that those that are stuck.
pub fn enter(labeller: &mut Labeller, reach: &mut Reach) {
    let Labeller { graph, sites, descent, .. } = labeller;
    let tasks = Vec::from_iter((0..).zip(&graph.nodes).filter_map(|(block, node)| {
        Some((block, Rc::clone(sites.task(node, &mut descent.types)?)))
    }));
    let tokios = tasks.iter().filter(|(_, task)| task.known == Some(Known::Task));
    let stuck = wakers::stuck_tasks(labeller, &Vec::from_iter(tokios.map(|&(block, _)| block)));
    let mut states: FxHashMap<State, u64> = FxHashMap::default();
    for (block, task) in tasks {
        let node = labeller.graph.nodes[block as usize];
        if let Some(site) = node.site
            && let Some(state) = state(labeller, site, task, node.address)
        {
            let stuck = stuck.get(&block).copied();
            *states.entry(State { stuck, ..state }).or_default() += 1;
        }
    }
    let mut all = Vec::from_iter(
        states.iter().map(|(state, &count)| (state, describe(labeller, state, count))),
    );
    all.sort_by_key(|(_, tasks)| (tasks.function.clone(), tasks.waiting_at.clone()));
    for (&State { site, stuck, .. }, tasks) in all {
        if let Some(stuck) = stuck {
            tasks.clone().add_to(reach.stuck.entry((site, stuck)).or_default());
        }
        tasks.add_to(reach.tasks.entry(site).or_default());
    }
}

fn state(labeller: &mut Labeller, site: SiteId, task: Rc<Type>, address: u64) -> Option<State> {
    let (stage, address) = stage(labeller, task, address, 0)?;
    let Shape::Enum { variants, .. } = &stage.shape else { return None };
    let running = variants.iter().find(|variant| variant.name == executors::RUNNING_STAGE)?;
    let future = running.fields.first()?;
    let live = stage.live_variant(|offset| labeller.descent.pages.word(address + offset))?;
    let is_finished = live.name != executors::RUNNING_STAGE;
    let mut search = BodySearch { labeller, bodies: Vec::new() };
    search.enter(future.type_entry, (!is_finished).then_some(address + future.offset), 0);
    Some(State { site, stuck: None, future: future.type_entry, is_finished, bodies: search.bodies })
}

/// Finds a task's stage among its fields, and its address.
fn stage(
    labeller: &mut Labeller,
    value: Rc<Type>,
    address: u64,
    depth: usize,
) -> Option<(Rc<Type>, u64)> {
    if value.known == Some(Known::TaskStage) {
        return Some((value, address));
    }
    value.fields().iter().filter(|_| depth < DEEPEST).find_map(|field| {
        let inner = labeller.descent.types.get(field.type_entry);
        stage(labeller, inner, address + field.offset, depth + 1)
    })
}

struct BodySearch<'l, 'a> {
    labeller: &'l mut Labeller<'a>,
    bodies: Vec<Body>,
}

impl BodySearch<'_, '_> {
    /// Adds the first `async` body in a future, and those that it awaits. Of a future that has been
    /// dropped, and so has no address, only the type is left to go by.
    fn enter(&mut self, type_entry: Entry, address: Option<u64>, depth: usize) -> bool {
        let descent = &mut self.labeller.descent;
        let value = descent.types.get(type_entry);
        let variant =
            address.and_then(|at| value.live_variant(|offset| descent.pages.word(at + offset)));
        let mut fields: &[Field] = variant.map_or(value.fields(), |variant| &variant.fields);
        if value.is_async_body() {
            let awaitee = fields.iter().rfind(|field| field.name == internals::AWAITEE);
            self.bodies.push(Body {
                type_entry,
                waits_at: awaitee.and(variant).map(|variant| variant.entry),
            });
            fields = awaitee.map_or(&[], std::slice::from_ref);
        } else if let Shape::Pointer { kind: PointerKind::Owning, pointee, metadata } = value.shape
        {
            let pointee = match (metadata, address) {
                (Metadata::None, _) => pointee,
                (Metadata::Vtable, Some(at)) => {
                    let vtable = descent.pages.word(at + 8);
                    blocks::type_of_vtable(vtable, self.labeller.modules, self.labeller.symbols)
                }
                _ => None,
            };
            let target = address.map(|at| descent.pages.word(at) & (u64::MAX >> 16));
            return depth < DEEPEST
                && pointee.is_some_and(|pointee| self.enter(pointee, target, depth + 1));
        }
        let has_inner = depth < DEEPEST
            && fields.iter().any(|field| {
                self.enter(field.type_entry, address.map(|at| at + field.offset), depth + 1)
            });
        has_inner || value.is_async_body()
    }
}

/// Names tasks after their outermost body that is not an executor's, and finds the innermost
/// `.await` that is the user's or else of that body's crate.
fn describe(labeller: &mut Labeller, state: &State, count: u64) -> Tasks {
    let types = &mut labeller.descent.types;
    let package = |body: &Body| body.type_entry.namespace().split("::").next().unwrap_or_default();
    let users = Vec::from_iter(
        state.bodies.iter().filter(|body| types.origin(body.type_entry) == Origin::User),
    );
    let named = users
        .first()
        .copied()
        .or_else(|| state.bodies.iter().find(|body| !executors::is_plumbing(package(body))))
        .or(state.bodies.first());
    let is_alike = |body: &&Body| users.contains(body) || Some(package(body)) == named.map(package);
    let waiting = state
        .bodies
        .iter()
        .filter(is_alike)
        .filter_map(|body| Some((body.type_entry, body.waits_at?)))
        .next_back();
    Tasks {
        function: types.get(named.map_or(state.future, |body| body.type_entry)).name.to_string(),
        count,
        waiting_at: waiting.map(|(body, variant)| types.frame(body, variant)),
        are_finished: state.is_finished,
    }
}
