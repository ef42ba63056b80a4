//! Reads which names each module of a crate uses. Code for unit tests is left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{TokenStream, TokenTree};
use syn::visit::{self, Visit};
use syn::{Attribute, Item, ItemUse, UseTree, Visibility};

/// A path by its segments. One within the crate starts below `crate`, and any other with "::".
pub type Name = Vec<String>;

#[derive(Default)]
pub struct Module {
    /// All that it imports or names.
    pub uses: BTreeSet<Name>,
    /// What it only passes on with `pub use`, by the name that others know it by.
    pub re_exports: BTreeMap<String, Name>,
}

#[derive(Default)]
pub struct Crate {
    pub modules: BTreeMap<Name, Module>,
}

impl Crate {
    pub fn read(folder: &Path) -> Self {
        let mut source = Self::default();
        source.add_file(&folder.join("lib.rs"), folder, Vec::new());
        source
    }

    /// Adds the module `name` from its file. The files of its children are in `folder`.
    fn add_file(&mut self, file: &Path, folder: &Path, name: Name) {
        let text = std::fs::read_to_string(file)
            .unwrap_or_else(|error| panic!("{}: {error}", file.display()));
        self.add(&syn::parse_file(&text).unwrap().items, folder, name);
    }

    fn add(&mut self, items: &[Item], folder: &Path, name: Name) {
        let mut written = Written::default();
        for item in items {
            match item {
                Item::Mod(child) if is_for_tests(&child.attrs) => {}
                Item::Mod(child) => {
                    let ident = child.ident.to_string();
                    let (own_folder, own_name) =
                        (folder.join(&ident), [&name[..], std::slice::from_ref(&ident)].concat());
                    let files = [own_folder.with_extension("rs"), own_folder.join("mod.rs")];
                    match &child.content {
                        Some((_, items)) => self.add(items, &own_folder, own_name),
                        None => self.add_file(
                            &files[usize::from(!files[0].exists())],
                            &own_folder,
                            own_name,
                        ),
                    }
                    written.in_scope.insert(ident.clone(), vec!["self".to_owned(), ident]);
                }
                _ => written.visit_item(item),
            }
        }
        let module = Module {
            uses: written.paths.iter().map(|path| written.resolve(path, &name)).collect(),
            re_exports: written
                .re_exports
                .iter()
                .map(|alias| (alias.clone(), written.resolve(std::slice::from_ref(alias), &name)))
                .collect(),
        };
        self.modules.insert(name, module);
    }

    /// Returns the module that defines something of this crate.
    pub fn home_of(&self, name: &[String]) -> Name {
        let length =
            (0..=name.len()).rfind(|&length| self.modules.contains_key(&name[..length])).unwrap();
        let re_export =
            name.get(length).and_then(|next| self.modules[&name[..length]].re_exports.get(next));
        match re_export {
            Some(original) if original[..] != name[..=length] => {
                self.home_of(&[&original[..], &name[length + 1..]].concat())
            }
            _ => name[..length].to_vec(),
        }
    }
}

fn is_for_tests(attributes: &[Attribute]) -> bool {
    let mut conditions = attributes.iter().filter(|attribute| attribute.path().is_ident("cfg"));
    conditions
        .any(|cfg| cfg.meta.require_list().is_ok_and(|list| list.tokens.to_string() == "test"))
}

/// The paths in one module, as they are written.
#[derive(Default)]
struct Written {
    paths: Vec<Name>,
    /// What each imported name and each child module stands for.
    in_scope: BTreeMap<String, Name>,
    re_exports: Vec<String>,
}

impl Written {
    fn resolve(&self, path: &[String], module: &[String]) -> Name {
        let mut path = path.to_vec();
        // An import can begin with a child module, so a name is looked up twice at most.
        for _ in 0..2 {
            if let Some(meaning) =
                self.in_scope.get(&path[0]).filter(|meaning| meaning[0] != path[0])
            {
                path = [&meaning[..], &path[1..]].concat();
            }
        }
        let ups = path.iter().take_while(|segment| *segment == "super").count();
        match path[0].as_str() {
            "crate" => path[1..].to_vec(),
            "self" => [module, &path[1..]].concat(),
            "super" => [&module[..module.len() - ups], &path[ups..]].concat(),
            _ => [&["::".to_owned()], &path[..]].concat(),
        }
    }

    fn add_import(&mut self, tree: &UseTree, mut prefix: Name, is_public: bool) {
        let (ident, alias) = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_import(&path.tree, prefix, is_public);
            }
            UseTree::Group(group) => {
                return group
                    .items
                    .iter()
                    .for_each(|tree| self.add_import(tree, prefix.clone(), is_public));
            }
            UseTree::Glob(_) => return self.paths.push(prefix),
            UseTree::Name(name) => (&name.ident, None),
            UseTree::Rename(rename) => (&rename.ident, Some(rename.rename.to_string())),
        };
        if ident != "self" {
            prefix.push(ident.to_string());
        }
        let alias = alias.unwrap_or_else(|| prefix[prefix.len() - 1].clone());
        self.in_scope.insert(alias.clone(), prefix.clone());
        if is_public {
            self.re_exports.push(alias);
        }
        // Passing on a child's item makes no use of it.
        if !is_public || ["crate", "super"].contains(&prefix[0].as_str()) {
            self.paths.push(prefix);
        }
    }

    /// Adds the paths in a macro's arguments, which are not parsed.
    fn add_tokens(&mut self, tokens: TokenStream) {
        let (mut path, mut colons): (Name, usize) = (Vec::new(), 0);
        for token in tokens {
            match token {
                TokenTree::Punct(punct) if punct.as_char() == ':' => {
                    colons += 1;
                    continue;
                }
                TokenTree::Ident(ident) if colons == 2 && !path.is_empty() => {
                    path.push(ident.to_string())
                }
                TokenTree::Ident(ident) => {
                    self.add_path(std::mem::replace(&mut path, vec![ident.to_string()]))
                }
                other => {
                    self.add_path(std::mem::take(&mut path));
                    if let TokenTree::Group(group) = other {
                        self.add_tokens(group.stream());
                    }
                }
            }
            colons = 0;
        }
        self.add_path(path);
    }

    fn add_path(&mut self, path: Name) {
        if path.len() > 1 {
            self.paths.push(path);
        }
    }
}

impl Visit<'_> for Written {
    fn visit_item_use(&mut self, item: &ItemUse) {
        if !is_for_tests(&item.attrs) {
            self.add_import(&item.tree, Vec::new(), !matches!(item.vis, Visibility::Inherited));
        }
    }

    fn visit_visibility(&mut self, _: &Visibility) {}

    fn visit_path(&mut self, path: &syn::Path) {
        self.add_path(path.segments.iter().map(|segment| segment.ident.to_string()).collect());
        visit::visit_path(self, path);
    }

    fn visit_macro(&mut self, call: &syn::Macro) {
        self.visit_path(&call.path);
        self.add_tokens(call.tokens.clone());
    }
}
