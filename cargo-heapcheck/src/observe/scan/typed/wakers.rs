//! Finds the tokio tasks that nothing is going to wake, from who can reach their wakers.
//!
//! A waker is a pointer to its task. So is a handle that can abort it, and the node with which it
//! waits in a queue. A task to which only the runtime's list of tasks leads is **stuck**.

use std::collections::BTreeMap;

use super::blocks::Labeller;
use crate::model::executors;
use crate::model::graph::{Graph, PointerId, Rank};
use crate::model::pointer::{PointerKind, Step};
use crate::model::reach::Stuck;

/// What a pointer means for the task that it may lead to.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lead {
    Nothing,
    Timer,
    /// It counts unless its target is a task: the slots of run queues are full of old ones.
    Doubtful,
    Waker,
}

struct Search<'g> {
    graph: &'g Graph,
    leads: Vec<Lead>,
    is_task: Vec<bool>,
}

/// Returns those of tokio's tasks that are stuck, by their blocks.
pub fn stuck_tasks(labeller: &mut Labeller, tasks: &[u32]) -> BTreeMap<u32, Stuck> {
    let (idle, busy): (Vec<u32>, Vec<u32>) = tasks.iter().partition(|&&task| {
        executors::is_idle(labeller.descent.pages.word(labeller.graph.nodes[task as usize].address))
    });
    if idle.is_empty() {
        return BTreeMap::new();
    }
    let watchers =
        Vec::from_iter(idle.iter().copied().filter(|&task| watches_owner(labeller, task)));

    let graph = &*labeller.graph;
    let leads = Vec::from_iter((0..graph.pointers.len()).map(|id| lead(graph, id as PointerId)));
    let mut is_task = vec![false; graph.nodes.len()];
    for &task in tasks {
        is_task[task as usize] = true;
    }
    let search = Search { graph, leads, is_task };
    // Stacks are full of old words, which point to whatever has those addresses now.
    let roots = graph.roots.iter().filter(|root| {
        let is_in_stack = matches!(root.rank, Rank::Local | Rank::Register);
        !(is_in_stack && graph.kind(root.pointer).is_approximate())
            && search.follows(root.pointer, root.block, false)
    });
    let to_runtimes = idle.iter().flat_map(|&task| graph.edges_of(task));
    let runtimes =
        to_runtimes.filter(|&edge| has_field(graph, graph.label(edge), executors::is_scheduler));
    let mut starts = Vec::from_iter(roots.map(|root| root.block).chain(busy));
    starts.extend(runtimes.map(|edge| graph.edges[edge]));
    let by_timer = search.reach(&starts, true);
    starts.extend(watchers.into_iter().filter(|&task| by_timer[task as usize]));
    let is_live = loop {
        let (is_live, known) = (search.reach(&starts, false), starts.len());
        starts.extend(idle.iter().filter(|&&task| {
            by_timer[task as usize]
                && !is_live[task as usize]
                && shared_edges(graph, task).any(|edge| is_live[graph.edges[edge] as usize])
        }));
        if starts.len() == known {
            break is_live;
        }
    };
    let why = |task: u32| if by_timer[task as usize] { Stuck::Orphaned } else { Stuck::ForEver };
    idle.into_iter().filter(|&task| !is_live[task as usize]).map(|task| (task, why(task))).collect()
}

impl Search<'_> {
    fn follows(&self, pointer: PointerId, target: u32, with_timers: bool) -> bool {
        match self.leads[pointer as usize] {
            Lead::Nothing => false,
            Lead::Timer => with_timers,
            Lead::Doubtful => !self.is_task[target as usize],
            Lead::Waker => true,
        }
    }

    /// Returns for each block whether one of `starts` leads to it.
    fn reach(&self, starts: &[u32], with_timers: bool) -> Vec<bool> {
        let mut is_reached = vec![false; self.graph.nodes.len()];
        let mut pending = starts.to_vec();
        while let Some(block) = pending.pop() {
            if !std::mem::replace(&mut is_reached[block as usize], true) {
                let edges = self.graph.edges_of(block);
                let onward = edges.map(|edge| (self.graph.label(edge), self.graph.edges[edge]));
                let followed = onward.filter(|&(label, to)| self.follows(label, to, with_timers));
                pending.extend(followed.map(|(_, target)| target));
            }
        }
        is_reached
    }
}

fn lead(graph: &Graph, pointer: PointerId) -> Lead {
    let kind = graph.kind(pointer);
    if !kind.can_retain() || has_field(graph, pointer, executors::lists_tasks) {
        Lead::Nothing
    } else if has_field(graph, pointer, |type_name, _| executors::is_timer(type_name)) {
        Lead::Timer
    } else if kind.is_approximate() && !graph.pointers[pointer as usize].steps.is_empty() {
        Lead::Doubtful
    } else {
        Lead::Waker
    }
}

/// Whether a field on the way to a pointer is wanted, by the name of its type and its own.
fn has_field(graph: &Graph, pointer: PointerId, is_wanted: fn(&str, &str) -> bool) -> bool {
    graph.pointers[pointer as usize].steps.iter().any(
        |step| matches!(step, Step::Field { type_name, field, .. } if is_wanted(type_name, field)),
    )
}

/// Lists the edges to what a task shares with the code that has started it.
fn shared_edges(graph: &Graph, task: u32) -> impl Iterator<Item = usize> {
    // A large future is in a box of its own.
    let own = graph.targets(task, |kind| kind == PointerKind::Owning).chain([task]);
    own.flat_map(|block| graph.edges_of(block)).filter(|&edge| {
        let pointer = graph.label(edge);
        matches!(graph.kind(pointer), PointerKind::Counted | PointerKind::Borrowed)
            && !has_field(graph, pointer, executors::is_ambient)
    })
}

/// Whether a task has a weak reference to a value that is gone, and so ends when it next looks.
fn watches_owner(labeller: &mut Labeller, task: u32) -> bool {
    let (graph, pages) = (&*labeller.graph, &mut labeller.descent.pages);
    let mut weak = shared_edges(graph, task)
        .filter(|&edge| graph.kind(graph.label(edge)) == PointerKind::Borrowed);
    weak.any(|edge| {
        let counts = graph.nodes[graph.edges[edge] as usize].address;
        pages.word(counts) == 0 && (1..=graph.edges.len() as u64).contains(&pages.word(counts + 8))
    })
}
