//! Sums by stack: from the root, and from the allocator for blocks that have no type.

use std::collections::BinaryHeap;

use anyhow::Result;

use super::sites::{FIGURES, figures};
use super::{View, moment_words};
use crate::judge::rules::{ANY_FRAMES, UNKNOWN_TYPE};
use crate::model::error::usage;
use crate::recording::filter::Order;
use crate::recording::life::Totals;
use crate::recording::select::{Samples, Selection};
use crate::recording::stacks::Paths;
use crate::recording::table::{Cell, Row, Table};

const TREE_LENGTH: usize = 40;

/// Stacks as paths of functions, sorted, and all beginning with the filter's `path`.
pub struct Forest<'a> {
    pub(in crate::recording) paths: Paths<'a>,
    pub stacks: Vec<(Vec<u32>, Totals)>,
    pub order: Order,
    /// For a probe's recording, what it has counted.
    pub samples: Option<String>,
}

struct Node<'a> {
    path: &'a [u32],
    stacks: &'a [(Vec<u32>, Totals)],
    totals: Totals,
}

impl<'a> Forest<'a> {
    fn new(
        selection: &'a Selection,
        frames: Vec<(u32, Totals)>,
        order: Order,
        is_from_root: bool,
    ) -> Result<Self> {
        let paths =
            Paths::new(selection.frames()?, &selection.locations, selection.filter.all_frames);
        let path = |(frame, totals)| {
            let mut path = paths.of(frame);
            if is_from_root {
                path.reverse();
            }
            (path, totals)
        };
        let wanted = &selection.filter.path;
        let is_wanted = |(path, _): &(Vec<u32>, Totals)| {
            path.iter().take(wanted.len()).map(|&it| paths.name(it)).eq(wanted)
        };
        let mut stacks = Vec::from_iter(frames.into_iter().map(path).filter(is_wanted));
        if stacks.is_empty() && !wanted.is_empty() {
            return Err(usage(format!(
                "no stack begins with {}\nhelp: give one `path` for each level of the tree, from its top",
                wanted.join(" → ")
            )));
        }
        stacks.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        stacks.dedup_by(|next, kept| {
            next.0 == kept.0 && {
                kept.1.add(next.1);
                true
            }
        });
        Ok(Self { paths, stacks, order, samples: None })
    }

    pub(in crate::recording) fn from_root(selection: &'a Selection) -> Result<Self> {
        let Some(Samples { unit, counts }) = selection.samples()? else {
            let frames =
                selection.totals_by_site()?.into_iter().map(|(site, totals)| (site.frame, totals));
            return Self::new(
                selection,
                frames.collect(),
                selection.filter.by.unwrap_or_default(),
                true,
            );
        };
        let frames = counts
            .into_iter()
            .map(|(frame, allocations)| (frame, Totals { allocations, ..Totals::default() }));
        Ok(Self {
            samples: Some(unit),
            ..Self::new(selection, frames.collect(), Order::Count, true)?
        })
    }

    /// The heaviest nodes from `depth` on, each after its parent, and siblings heaviest first.
    fn heaviest(&self, depth: usize, most: usize) -> Vec<Node<'_>> {
        let (mut nodes, mut waiting, mut chosen) = (Vec::new(), BinaryHeap::new(), Vec::new());
        let (mut stacks, mut depth, mut rank) = (&self.stacks[..], depth, Vec::new());
        while chosen.len() < most {
            for stacks in stacks
                .chunk_by(|a, b| a.0.get(depth) == b.0.get(depth))
                .filter(|it| it[0].0.len() > depth)
            {
                let totals: Totals = stacks.iter().map(|it| it.1).sum();
                let key = (self.order.of(&totals).to_bits(), std::cmp::Reverse(nodes.len()));
                waiting.push(key);
                nodes.push(Some((
                    [&rank[..], &[std::cmp::Reverse(key)]].concat(),
                    Node { path: &stacks[0].0[..=depth], stacks, totals },
                )));
            }
            let Some((own, node)) = waiting.pop().and_then(|(_, index)| nodes[index.0].take())
            else {
                break;
            };
            (stacks, depth, rank) = (node.stacks, node.path.len(), own.clone());
            chosen.push((own, node));
        }
        chosen.sort_by(|a, b| a.0.cmp(&b.0));
        chosen.into_iter().map(|(_, node)| node).collect()
    }

    fn rows(
        &self,
        selection: &Selection,
        view: View,
        cells: impl Fn(Totals, Cell) -> Vec<Cell>,
    ) -> Vec<Row> {
        let all: Totals = self.stacks.iter().map(|it| it.1).sum();
        let cells = |totals: Totals| {
            cells(totals, Cell::share(self.order.of(&totals), self.order.of(&all))).into_iter()
        };
        let top = selection.filter.path.len().saturating_sub(1);
        let row = |node: Node| {
            let name = self.paths.name(node.path[node.path.len() - 1]);
            let path = node.path.iter().map(|&it| ("path", self.paths.name(it).to_owned()));
            let row = Row::new(cells(node.totals).chain([Cell::text(name)])).to(view, path);
            let rule = (view == View::Uncategorized).then(|| self.rule(node.path)).flatten();
            Row { depth: Some(node.path.len() - 1 - top), rule, ..row }
        };
        let nodes = self.heaviest(top, selection.filter.length(TREE_LENGTH)).into_iter().map(row);
        [Row::sum(cells(all).chain([Cell::text("TOTAL")]))].into_iter().chain(nodes).collect()
    }

    fn rule(&self, path: &[u32]) -> Option<String> {
        let pattern = |&function: &u32| {
            let (name, location) = &self.paths.names[function as usize];
            serde_json::Value::from(if location.frame.function.is_some() {
                name
            } else {
                ANY_FRAMES
            })
            .to_string()
        };
        let is_named =
            |&function: &u32| self.paths.names[function as usize].1.frame.function.is_some();
        let stack = Vec::from_iter(path.iter().map(pattern)).join(", ");
        path.last()
            .is_some_and(is_named)
            .then(|| format!("[[type]]\nname = \"TODO\"\nstack = [{stack}]"))
    }

    /// As flame graphs take them: a line for each stack, and a whole number. Weights are in
    /// bytes times milliseconds.
    pub fn folded(&self) -> impl Iterator<Item = String> {
        self.stacks.iter().filter(|(path, _)| !path.is_empty()).filter_map(|(path, totals)| {
            let value = (self.order.of(totals)
                * if self.order == Order::Weight { 1000.0 } else { 1.0 })
            .round();
            let names = Vec::from_iter(path.iter().map(|&it| self.paths.name(it)));
            (value >= 1.0).then(|| format!("{} {}", names.join(";"), value.min(1e17) as u64))
        })
    }

    pub fn unit(&self) -> &str {
        self.samples.as_deref().unwrap_or(match self.order {
            Order::Weight => "B·ms",
            Order::Size => "bytes",
            Order::Lifespan => "ns",
            Order::Count => "allocations",
        })
    }
}

pub(super) fn from_root(selection: &Selection) -> Result<Table> {
    let forest = Forest::from_root(selection)?;
    if let Some(unit) = &forest.samples {
        let rows = forest.rows(selection, View::Tree, |totals, share| {
            vec![Cell::Count(totals.allocations), share]
        });
        return Ok(Table::new(
            format!("Stacks, by {unit}"),
            &["count", "share", "function"],
            "function",
            rows,
        ));
    }
    let rows = forest.rows(selection, View::Tree, |totals, share| figures(totals, share).into());
    Ok(Table::new(
        format!("Stacks, by {}", forest.order.name()),
        &[&FIGURES[..], &["function"]].concat(),
        "function",
        rows,
    ))
}

pub(super) fn uncategorized(selection: &Selection) -> Result<Table> {
    let snapshot = selection.snapshot_name()?;
    let untyped = selection
        .live_by_site(snapshot)?
        .into_iter()
        .filter(|(site, _)| &*site.type_name == UNKNOWN_TYPE);
    let forest = Forest::new(
        selection,
        untyped.map(|(site, totals)| (site.frame, totals)).collect(),
        Order::Size,
        false,
    )?;
    let rows = forest.rows(selection, View::Uncategorized, |it, share| {
        vec![Cell::Count(it.allocations), Cell::Bytes(it.bytes), share]
    });
    let title = format!(
        "Live {} without a type, from the allocator's caller outwards",
        moment_words(snapshot)
    );
    Ok(Table::new(title, &["count", "bytes", "share", "function"], "function", rows))
}

/// A tree for a terminal: each function has a bar that lies within its caller's.
pub fn as_flames(mut tree: Table) -> Table {
    const WIDTH: f64 = 60.0;
    let share = tree.columns.iter().position(|name| name == "share").unwrap_or(0);
    // Where the next bar of each depth begins.
    let mut starts = vec![0.0];
    for row in &mut tree.rows {
        let (depth, width) =
            (row.depth.take(), row.cells[share].exact().as_f64().unwrap_or(0.0) * WIDTH);
        starts.truncate(depth.unwrap_or(0) + 1);
        let start = starts.last().copied().unwrap_or(0.0f64).min(WIDTH - 1.0);
        if let Some(depth) = depth {
            starts[depth] += width;
            starts.push(start);
        }
        let bar = " ".repeat(start.round() as usize)
            + &"█".repeat(width.round().clamp(1.0, WIDTH - start.round()) as usize);
        row.cells = vec![Cell::Text(bar), row.cells[share].clone(), row.cells[tree.main].clone()];
    }
    Table {
        notes: tree.notes,
        ..Table::new(tree.title, &["", "share", "function"], "function", tree.rows)
    }
}
