//! The tables of the architecture page, and what in a crate breaks them.

use std::collections::{BTreeMap, BTreeSet};

use crate::source::{Crate, Name};

/// A name that only some folders may use.
struct Reserved {
    name: Name,
    folders: Vec<Name>,
    /// Whether those are the folders that may not use it.
    is_all_but: bool,
}

pub struct Rules {
    /// For each folder, the modules that it may import besides its own.
    imports: BTreeMap<String, Vec<Name>>,
    reserved: Vec<Reserved>,
}

/// Returns the cells of each row of the table whose heading ends like this.
fn rows<'a>(page: &'a str, heading: &str) -> Vec<Vec<&'a str>> {
    let table = page.lines().skip_while(|line| !line.ends_with(heading)).skip(2);
    let rows = table.take_while(|line| line.starts_with('|'));
    let rows =
        Vec::from_iter(rows.map(|row| row.trim_matches('|').split('|').map(str::trim).collect()));
    assert!(!rows.is_empty(), "there is no table that ends in `{heading}`");
    rows
}

/// Returns the names in a cell's code spans.
fn names(cell: &str) -> Vec<Name> {
    let spans = cell.split('`').skip(1).step_by(2);
    spans.map(|span| span.split("::").map(str::to_owned).collect()).collect()
}

impl Rules {
    pub fn read(page: &str) -> Self {
        let (mut imports, mut reserved) = (BTreeMap::new(), Vec::new());
        for row in rows(page, "| May import |") {
            imports.insert(names(row[0]).concat().concat(), names(row[2]));
        }
        for row in rows(page, "| May be used in |") {
            for name in names(row[0]) {
                reserved.push(Reserved {
                    name,
                    folders: names(row[1]),
                    is_all_but: row[1].starts_with("all but"),
                });
            }
        }
        Self { imports, reserved }
    }

    pub fn faults(&self, source: &Crate) -> Vec<String> {
        let mut faults = BTreeSet::new();
        for folder in self
            .imports
            .keys()
            .filter(|&folder| !source.modules.contains_key(std::slice::from_ref(folder)))
        {
            faults
                .insert(format!("{folder} has a row in the table of folders, and does not exist"));
        }
        for (name, module) in &source.modules {
            let Some(folder) = name.first() else { continue };
            let Some(allowed) = self.imports.get(folder) else {
                faults.insert(format!("{folder} has no row in the table of folders"));
                continue;
            };
            for used in module.uses.iter().filter(|used| !used.is_empty()) {
                let is_external = used[0] == "::";
                let used = &used[usize::from(is_external)..];
                let is_allowed =
                    used[0] == *folder || allowed.iter().any(|module| used.starts_with(module));
                if !is_external && !is_allowed {
                    let shown = used[..used.len().min(2)].join("::");
                    faults.insert(format!("{}: {folder} may not import {shown}", name.join("::")));
                }
                for reserved in
                    self.reserved.iter().filter(|reserved| used.starts_with(&reserved.name))
                {
                    if reserved.folders.iter().any(|listed| name.starts_with(listed))
                        == reserved.is_all_but
                    {
                        faults.insert(format!(
                            "{}: {folder} may not use {}",
                            name.join("::"),
                            reserved.name.join("::")
                        ));
                    }
                }
            }
        }
        Vec::from_iter(faults)
    }
}
