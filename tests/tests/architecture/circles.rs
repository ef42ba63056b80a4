//! Finds circles of imports among the files and folders that lie side by side.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::{Crate, Name};

/// For each file or folder, its siblings that it imports. A folder's own file is a sibling of the
/// files in it.
type Graph = BTreeMap<Name, BTreeSet<Name>>;

pub fn find(source: &Crate) -> Vec<String> {
    let mut graphs: BTreeMap<Name, Graph> = BTreeMap::new();
    for (name, module) in &source.modules {
        for used in
            module.uses.iter().filter(|used| used.first().is_some_and(|first| first != "::"))
        {
            let home = source.home_of(used);
            let shared = name.iter().zip(&home).take_while(|(ours, theirs)| ours == theirs).count();
            let sibling = |module: &Name| module[..module.len().min(shared + 1)].to_vec();
            if *name != home {
                let graph = graphs.entry(name[..shared].to_vec()).or_default();
                graph.entry(sibling(name)).or_default().insert(sibling(&home));
            }
        }
    }
    let mut circles = Vec::new();
    for graph in graphs.values() {
        let mut done = BTreeSet::new();
        for start in graph.keys() {
            search(graph, &mut vec![start], &mut done, &mut circles);
        }
    }
    circles
}

fn search<'a>(
    graph: &'a Graph,
    path: &mut Vec<&'a Name>,
    done: &mut BTreeSet<&'a Name>,
    circles: &mut Vec<String>,
) {
    let here = path[path.len() - 1];
    if done.contains(here) {
        return;
    }
    for next in graph.get(here).into_iter().flatten() {
        if let Some(start) = path.iter().position(|&earlier| earlier == next) {
            let names =
                Vec::from_iter(path[start..].iter().chain([&next]).map(|name| name.join("::")));
            circles.push(format!("a circle of imports: {}", names.join(" → ")));
        } else {
            path.push(next);
            search(graph, path, done, circles);
            path.pop();
        }
    }
    done.insert(here);
}
