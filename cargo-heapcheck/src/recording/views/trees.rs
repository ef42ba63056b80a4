//! Makes the views `tree`, `flame` and `uncategorized`, which add up allocations by stack.

use anyhow::Result;
use rustc_hash::FxHashSet;

use super::cells::{TOTALS_COLUMNS, totals_cells};
use super::stack_tree::{Direction, Node, StackTree};
use super::view::View;
use crate::judge::rules::{ANY_FRAMES, UNKNOWN_TYPE};
use crate::model::table::{Cell, Row, Table};
use crate::recording::allocation::Totals;
use crate::recording::filter::{Filter, Order};
use crate::recording::select::Selection;
use crate::recording::stacks::{FunctionId, FunctionPaths};

/// The number of functions in a tree, unless `--limit` is given.
const DEFAULT_TREE_LIMIT: usize = 40;

/// The width of a flame graph in a terminal, in characters.
const FLAME_WIDTH: f64 = 60.0;

/// Makes the view `tree`, with the outermost function on top.
pub(super) fn from_root(selection: &Selection) -> Result<Table> {
    let tree = StackTree::from_root(selection)?;
    let title = format!("Stacks, by {}", tree.ranked_by());
    if tree.sample_unit.is_some() {
        let rows = tree_rows(&tree, selection.filter, View::Tree, |totals, share| {
            vec![Cell::Count(totals.allocations), share]
        });
        return Ok(Table::new(title, &["count", "share", "function"], "function", rows));
    }
    let rows = tree_rows(&tree, selection.filter, View::Tree, totals_cells);
    Ok(Table::new(title, &[&TOTALS_COLUMNS[..], &["function"]].concat(), "function", rows))
}

/// Makes the view `uncategorized`, with the allocator's caller on top.
pub(super) fn uncategorized(selection: &Selection) -> Result<Table> {
    let moment = selection.moment()?;
    let stacks = selection
        .live_by_site(&selection.parts(&moment)?)?
        .into_iter()
        .filter(|(site, _)| &*site.type_name == UNKNOWN_TYPE)
        .map(|(site, totals)| (site.frame, totals));
    let tree = StackTree::new(selection, stacks, Order::Size, Direction::FromAllocator)?;
    let rows = tree_rows(&tree, selection.filter, View::Uncategorized, |totals, share| {
        vec![Cell::Count(totals.allocations), Cell::Bytes(totals.bytes), share]
    });
    let title = format!("Live {moment} without a type, from the allocator's caller outwards");
    Ok(Table::new(title, &["count", "bytes", "share", "function"], "function", rows))
}

/// Returns the row TOTAL, a row for each top node, and OTHER wherever callees are left out. `figures`
/// makes the cells before the name from a node's totals and its share.
fn tree_rows(
    tree: &StackTree,
    filter: &Filter,
    view: View,
    figures: fn(Totals, Cell) -> Vec<Cell>,
) -> Vec<Row> {
    let all = tree.totals();
    let cells = |totals: Totals, name: &str| {
        let mut cells = figures(totals, Cell::share(tree.order.key(&totals), tree.order.key(&all)));
        cells.push(Cell::text(name));
        cells
    };
    let first_depth = filter.path.len().saturating_sub(1);
    let mut rows = vec![Row::sum(cells(all, "TOTAL"))];
    let nodes = tree.top_nodes(first_depth, filter.limit_or(DEFAULT_TREE_LIMIT));
    let shown = FxHashSet::from_iter(nodes.iter().map(|node| node.path));
    let other = |parent: Option<&Node>, depth: usize| {
        let totals = tree.left_out(parent, depth, &shown)?;
        Some(Row { depth: Some(depth - first_depth), ..Row::sum(cells(totals, "OTHER")) })
    };
    // Each OTHER waits for the last of its siblings' callees.
    let mut waiting = Vec::from_iter(other(None, first_depth));
    for node in &nodes {
        let depth = node.path.len() - 1;
        while let Some(row) = waiting.pop_if(|row| row.depth > Some(depth - first_depth)) {
            rows.push(row);
        }
        waiting.extend(other(Some(node), depth + 1));
        let path =
            node.path.iter().map(|&function| ("path", tree.functions.name(function).to_owned()));
        let mut row = Row::new(cells(node.totals, tree.functions.name(node.path[depth])));
        row.depth = Some(depth - first_depth);
        row.link = Some(view.link(path));
        if view == View::Uncategorized {
            row.rule = type_rule(&tree.functions, node.path);
        }
        rows.push(row);
    }
    rows.extend(waiting.into_iter().rev());
    rows
}

/// Returns a rule for `heapcheck.toml` that matches the path, unless it ends in unnamed code.
fn type_rule(functions: &FunctionPaths, path: &[FunctionId]) -> Option<String> {
    if !functions.has_symbol(*path.last()?) {
        return None;
    }
    let mut patterns = Vec::new();
    for &function in path {
        let pattern =
            if functions.has_symbol(function) { functions.name(function) } else { ANY_FRAMES };
        // A JSON string is a TOML string too.
        patterns.push(serde_json::Value::from(pattern).to_string());
    }
    Some(format!("[[type]]\nname = \"TODO\"\nstack = [{}]", patterns.join(", ")))
}

/// Turns a tree into a flame graph for a terminal, in which each function has a bar that lies
/// within its caller's.
pub fn as_flame_graph(mut tree: Table) -> Table {
    let share_column = tree.columns.iter().position(|name| name == "share").unwrap_or(0);
    // This holds for each depth the position at which its next bar begins.
    let mut starts = vec![0.0f64];
    for row in &mut tree.rows {
        let depth = row.depth.take();
        let share = row.cells[share_column].clone();
        let width = share.quantity().unwrap_or(0.0) * FLAME_WIDTH;
        starts.truncate(depth.unwrap_or(0) + 1);
        let start = starts.last().copied().unwrap_or(0.0).min(FLAME_WIDTH - 1.0);
        if let Some(depth) = depth {
            starts[depth] += width;
            starts.push(start);
        }
        let length = width.round().clamp(1.0, FLAME_WIDTH - start.round());
        let bar = " ".repeat(start.round() as usize) + &"█".repeat(length as usize);
        row.cells = vec![Cell::Text(bar), share, row.cells[tree.main_column].clone()];
    }
    let table = Table::new(tree.title, &["", "share", "function"], "function", tree.rows);
    Table { notes: tree.notes, ..table }
}
