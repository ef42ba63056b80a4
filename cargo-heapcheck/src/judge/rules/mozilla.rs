//! Reads Mozilla's `types.dat`, a trie of stacks that is walked from the innermost frame.

use std::sync::Arc;

use regex::Regex;
use rustc_hash::FxHashMap;

use super::import::{Mistake, is_allocation_function, lines_with_offsets, regex_complaint};
use crate::model::stack::{Frame, Stack};

/// The index of the trie's root, which has no name.
const ROOT: usize = 0;

#[derive(Default)]
struct Node {
    name: Option<String>,
    /// The children, by the frame's name without blanks, which demanglers disagree on.
    exact: FxHashMap<String, usize>,
    /// The children that a regular expression leads to.
    expressions: Vec<(Regex, usize)>,
}

/// The child that a frame's name leads to, from each node that has regular expressions.
#[derive(Default)]
pub struct KnownEdges(FxHashMap<(usize, Arc<str>), Option<usize>>);

/// The records of all imported files, as one trie.
pub struct TypeDatabase {
    nodes: Vec<Node>,
}

impl Default for TypeDatabase {
    fn default() -> Self {
        Self { nodes: vec![Node::default()] }
    }
}

impl TypeDatabase {
    /// Adds a file's records.
    pub fn read(&mut self, text: &str) -> Result<(), Mistake> {
        let mut record: Option<(&str, usize)> = None;
        let mut has_records = false;
        for (offset, line) in lines_with_offsets(text).chain([(text.len(), "")]) {
            record = match record {
                None => name_in(line).map(|name| (name, ROOT)),
                Some((name, node)) if line.is_empty() => {
                    if node != ROOT {
                        self.nodes[node].name = Some(name.to_owned());
                    }
                    has_records = true;
                    None
                }
                // Stacks here begin at the allocation function's caller.
                Some((_, ROOT)) if is_allocation_function(without_library(line)) => record,
                Some((name, node)) => Some((name, self.child(node, line, offset)?)),
            };
        }
        if has_records || text.trim().is_empty() {
            return Ok(());
        }
        Err(Mistake::new(
            0,
            "this file has no type record\na record is a line `<Name>`, then one line for each frame",
        ))
    }

    /// Returns the child that a record's line leads to, and adds it if it is new.
    fn child(&mut self, parent: usize, line: &str, offset: usize) -> Result<usize, Mistake> {
        let (new, parent) = (self.nodes.len(), &mut self.nodes[parent]);
        let child = match line.strip_prefix('~') {
            None => *parent.exact.entry(without_blanks(without_library(line))).or_insert(new),
            Some(text) => match parent.expressions.iter().find(|(known, _)| known.as_str() == text)
            {
                Some(&(_, child)) => child,
                None => {
                    let expression = Regex::new(text).map_err(|error| {
                        let advice = "put `\\` before a bracket or a star that stands for itself";
                        Mistake::new(offset, format!("{}\n{advice}", regex_complaint(&error)))
                    })?;
                    parent.expressions.push((expression, new));
                    new
                }
            },
        };
        if child == new {
            self.nodes.push(Node::default());
        }
        Ok(child)
    }

    /// Returns the name of each type that has a record.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| node.name.as_deref())
    }

    /// Returns the name of the deepest named node that the stack reaches.
    pub fn name(&self, stack: &Stack, cache: &mut KnownEdges) -> Option<&str> {
        let (mut node, mut name) = (ROOT, None);
        for frame in &stack.0 {
            let Some(child) = self.follow(node, frame, cache) else { break };
            node = child;
            name = self.nodes[node].name.as_deref().or(name);
        }
        name
    }

    /// Returns the child of a node that a frame leads to.
    fn follow(&self, index: usize, frame: &Frame, cache: &mut KnownEdges) -> Option<usize> {
        let (node, name) = (&self.nodes[index], frame.function.as_ref()?);
        let exact = node.exact.get(&without_blanks(name)).copied();
        if exact.is_some() || node.expressions.is_empty() {
            return exact;
        }
        let search = || {
            let matching = node.expressions.iter().find(|(regex, _)| regex.is_match(name));
            matching.map(|&(_, child)| child)
        };
        *cache.0.entry((index, Arc::clone(name))).or_insert_with(search)
    }
}

/// Returns the name in a record's first line, `<Name>`.
fn name_in(line: &str) -> Option<&str> {
    Some(line.split_once('<')?.1.rsplit_once('>')?.0)
}

/// Cuts a trailing `[library +0xOFFSET]`.
fn without_library(line: &str) -> &str {
    match line.rsplit_once('[') {
        Some((name, place)) if place.ends_with(']') && place.contains("+0x") => name.trim_end(),
        _ => line,
    }
}

fn without_blanks(name: &str) -> String {
    name.replace("(void)", "()").replace(char::is_whitespace, "")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fuzz::mutants;
    use crate::model::stack::tests::stack;

    const FILE: &str = "\
a comment

<Buffer>
malloc
grow(void *, int)[libapp.so +0x1f]

<Table<int>>
grow(void *, int)
~^table_

<Index>
grow(void *, int)
table_index

<Deep>
grow(void *, int)
unnamed
deep";

    fn name(frames: &[&str]) -> Option<String> {
        let mut database = TypeDatabase::default();
        database.read(FILE).unwrap();
        let frames: Vec<String> = frames.iter().map(|name| format!("{name}@a.c:1")).collect();
        database
            .name(
                &stack(&Vec::from_iter(frames.iter().map(String::as_str))),
                &mut KnownEdges::default(),
            )
            .map(str::to_owned)
    }

    #[test]
    fn the_deepest_named_node_wins_and_exact_frames_beat_expressions() {
        let grow = "grow(void*, int)";
        assert_eq!(name(&[grow, "main"]).unwrap(), "Buffer");
        assert_eq!(name(&[grow, "table_add", "main"]).unwrap(), "Table<int>");
        assert_eq!(name(&[grow, "table_index"]).unwrap(), "Index");
        assert_eq!(name(&[grow, "unnamed", "main"]).unwrap(), "Buffer");
        assert_eq!(name(&[grow, "unnamed", "deep"]).unwrap(), "Deep");
    }

    #[test]
    fn no_frame_is_skipped() {
        assert_eq!(name(&["wrapper", "grow(void*, int)"]), None);
        assert_eq!(name(&["grow(void*, int)", "between", "table_add"]).unwrap(), "Buffer");
    }

    #[test]
    fn a_bad_expression_is_placed() {
        let mistake = TypeDatabase::default().read("<A>\n~open(\n").unwrap_err();
        assert_eq!(mistake.offset, 4);
    }

    #[test]
    fn a_damaged_file_is_refused_at_a_place_in_it_or_gives_its_own_names() {
        let stack = stack(&["grow(void*, int)@a.c:1", "table_add@a.c:2"]);
        mutants(&[FILE], |text| {
            let mut database = TypeDatabase::default();
            match database.read(text) {
                Ok(()) => assert!(
                    database
                        .name(&stack, &mut KnownEdges::default())
                        .is_none_or(|name| text.contains(name))
                ),
                Err(mistake) => assert!(text.is_char_boundary(mistake.offset)),
            }
        });
    }
}
