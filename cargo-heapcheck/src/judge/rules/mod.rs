//! What the user's rules say of a site: its type, the budgets of that type, and whether its growth
//! is accepted.

mod glob;
pub mod mozilla;
mod sequence;
mod stacks;
pub mod suppressions;
mod type_pattern;

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use self::mozilla::TypeDatabase;
use self::stacks::StackPatterns;
use self::suppressions::Suppression;
use self::type_pattern::TypePattern;
use super::infer::{self, TypeName};
use crate::model::budget::Budgets;
use crate::model::resource_kinds::ResourceKinds;
use crate::model::stack::Stack;
use crate::model::units::Figure;

pub use self::stacks::ANY_FRAMES;

pub const UNKNOWN_TYPE: &str = "void*";

const ALLOCATION_FUNCTIONS: [&str; 19] = [
    "malloc",
    "calloc",
    "realloc",
    "reallocarray",
    "memalign",
    "posix_memalign",
    "aligned_alloc",
    "valloc",
    "pvalloc",
    "_Znwm",
    "_Znam",
    "_ZnwmRKSt9nothrow_t",
    "_ZnamRKSt9nothrow_t",
    "_ZnwmSt11align_val_t",
    "_ZnamSt11align_val_t",
    "__builtin_new",
    "__builtin_vec_new",
    "operator new",
    "operator new[]",
];

fn is_allocation_function(name: &str) -> bool {
    ALLOCATION_FUNCTIONS.contains(&name.split('(').next().unwrap_or(name))
}

/// What is wrong with an imported file, and where.
#[derive(Debug)]
pub struct Mistake {
    pub offset: usize,
    /// A second line is the way out.
    pub message: String,
}

impl Mistake {
    fn new(offset: usize, message: impl Into<String>) -> Self {
        Self { offset, message: message.into() }
    }
}

/// The regex crate's message draws the pattern over several lines; the last one has the cause.
pub fn regex_complaint(error: &regex::Error) -> String {
    let message = error.to_string();
    let cause = message.lines().last().unwrap_or_default().trim_start_matches("error: ");
    format!("this is not a regular expression: {cause}")
}

/// Trimmed, each with the offset of its first character.
fn lines_with_offsets(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |start, line| {
        let offset = *start + line.len() - line.trim_start().len();
        *start += line.len();
        Some((offset, line.trim()))
    })
}

pub struct TypeEntry {
    pub name: String,
    /// Empty if the entry only gives budgets.
    pub stack: Vec<String>,
    pub budgets: Budgets,
    /// `file:line`.
    pub place: String,
}

pub struct AllowEntry {
    pub stack: Vec<String>,
    pub type_name: Option<String>,
    pub reason: String,
    pub place: String,
}

#[derive(Default)]
pub struct Imports {
    pub types: TypeDatabase,
    /// Each with its `file:line`.
    pub suppressions: Vec<(Suppression, String)>,
}

/// What a look into the process has shown of a site's blocks.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    /// From C++'s type information.
    pub class: Option<String>,
    pub is_reachable: Option<bool>,
}

/// What the rules say of one site.
pub struct Label {
    pub type_name: TypeName,
    /// Its type by its stack alone, which does not depend on a block being live at some moment.
    pub stable_type: String,
    /// The `[[type]]` entries whose budgets it counts towards.
    pub budgeted_as: Vec<usize>,
    /// Why its growth is accepted.
    pub allowed: Option<String>,
    allow_entries: Vec<usize>,
}

#[derive(Default)]
pub struct Rules {
    pub resources: ResourceKinds,
    pub types: Vec<TypeEntry>,
    type_stacks: StackPatterns,
    budgeted: Vec<(usize, TypePattern)>,
    allows: Vec<(AllowEntry, Option<TypePattern>)>,
    allow_stacks: StackPatterns,
    imports: Imports,
    /// Which entries have matched a site so far.
    used_types: Vec<AtomicBool>,
    used_allows: Vec<AtomicBool>,
}

impl Rules {
    pub fn new(types: Vec<TypeEntry>, allows: Vec<AllowEntry>, imports: Imports) -> Self {
        let with_budgets = types.iter().enumerate().filter(|(_, entry)| !entry.budgets.is_empty());
        let with_pattern = |entry: AllowEntry| {
            let pattern = entry.type_name.as_deref().map(TypePattern::new);
            (entry, pattern)
        };
        Self {
            type_stacks: StackPatterns::new(types.iter().map(|entry| &entry.stack[..])),
            budgeted: with_budgets
                .map(|(index, entry)| (index, TypePattern::new(&entry.name)))
                .collect(),
            allow_stacks: StackPatterns::new(allows.iter().map(|entry| &entry.stack[..])),
            used_types: types.iter().map(|_| AtomicBool::default()).collect(),
            used_allows: allows.iter().map(|_| AtomicBool::default()).collect(),
            allows: allows.into_iter().map(with_pattern).collect(),
            resources: ResourceKinds::default(),
            types,
            imports,
        }
    }

    pub fn label(&self, stack: &Stack, sighting: &Sighting) -> Label {
        let matching = self.type_stacks.matching(stack);
        let exact = |name: &str| TypeName { name: name.to_owned(), is_approximate: false };
        let own = (matching.last().map(|&index| exact(&self.types[index].name)))
            .or_else(|| infer::infer(stack));
        let stable = own
            .clone()
            .unwrap_or_else(|| exact(self.imports.types.name(stack).unwrap_or(UNKNOWN_TYPE)));
        let type_name =
            own.or(sighting.class.as_deref().map(exact)).unwrap_or_else(|| stable.clone());
        let budgeted = self.budgeted.iter().filter(|(_, pattern)| pattern.matches(&type_name.name));
        let budgeted_as: Vec<usize> = budgeted.map(|&(index, _)| index).collect();
        matching
            .iter()
            .chain(&budgeted_as)
            .for_each(|&index| self.used_types[index].store(true, Relaxed));

        let by_stack = self.allow_stacks.matching(stack);
        let allows = |&index: &usize| {
            let (entry, pattern) = &self.allows[index];
            (entry.stack.is_empty() || by_stack.binary_search(&index).is_ok())
                && pattern.as_ref().is_none_or(|pattern| pattern.matches(&type_name.name))
        };
        let allow_entries: Vec<usize> = (0..self.allows.len()).filter(allows).collect();
        let allowed =
            allow_entries.last().map(|&index| self.allows[index].0.reason.clone()).or_else(|| {
                let (suppression, place) = self
                    .imports
                    .suppressions
                    .iter()
                    .find(|(it, _)| it.covers(sighting.is_reachable) && it.matches(stack))?;
                Some(format!("suppressed by `{}` at {place}", suppression.name))
            });
        Label { type_name, stable_type: stable.name, budgeted_as, allowed, allow_entries }
    }

    /// Notes that the site has needed its `[[allow]]` entries.
    pub fn note_allowed(&self, label: &Label) {
        label.allow_entries.iter().for_each(|&index| self.used_allows[index].store(true, Relaxed));
    }

    pub fn has_type_budget(&self, is_wanted: impl Fn(Figure) -> bool) -> bool {
        self.budgeted
            .iter()
            .any(|&(index, _)| self.types[index].budgets.keys().any(|&it| is_wanted(it)))
    }

    /// An entry whose budget is for a type that no rule names.
    pub fn budget_for_inferred_type(&self) -> Option<&TypeEntry> {
        let named = || self.types.iter().filter(|entry| !entry.stack.is_empty());
        let is_inferred = |pattern: &TypePattern| {
            !named().any(|entry| pattern.matches(&entry.name))
                && !self.imports.types.names().any(|it| pattern.matches(it))
        };
        self.budgeted
            .iter()
            .find(|(_, pattern)| is_inferred(pattern))
            .map(|&(index, _)| &self.types[index])
    }

    /// Whether any site's growth may be judged apart from the rest.
    pub fn bear_on_growth(&self) -> bool {
        !self.allows.is_empty()
            || !self.imports.suppressions.is_empty()
            || self.has_type_budget(|figure| figure == Figure::Growth)
    }

    /// Whether a verdict may depend on a site's type.
    pub fn mention_types(&self) -> bool {
        !self.budgeted.is_empty() || self.allows.iter().any(|(_, pattern)| pattern.is_some())
    }

    /// Whether a verdict may depend on a site being lost.
    pub fn mention_reach(&self) -> bool {
        let is_choosy = |it: &Suppression| !it.covers(Some(true)) || !it.covers(Some(false));
        self.imports.suppressions.iter().any(|(it, _)| is_choosy(it))
    }

    pub fn has_unused_types(&self) -> bool {
        self.used_types.iter().any(|used| !used.load(Relaxed))
    }

    /// A warning for each entry that has had no effect.
    pub fn unused(&self) -> Vec<String> {
        let types = self.types.iter().zip(&self.used_types).filter(|(_, used)| !used.load(Relaxed));
        let allows =
            self.allows.iter().zip(&self.used_allows).filter(|(_, used)| !used.load(Relaxed));
        let types = types
            .map(|(entry, _)| format!("the [[type]] entry at {} matches no site", entry.place));
        let allows = allows.map(|((entry, _), _)| {
            format!("the [[allow]] entry at {} matches no growth", entry.place)
        });
        types.chain(allows).chain(self.resources.unused()).collect()
    }
}
