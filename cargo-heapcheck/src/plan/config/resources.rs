//! Reads `[[resource]]`, and the presets that `[import]` can name.

use anyhow::Result;
use heapcheck_tracer::declared::{self, Declaration, MOST_FUNCTIONS, NAME_BYTES};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};

use super::located::Located;
use super::values::ResourceCount;
use crate::model::budget::Budgets;
use crate::model::resource_kinds::{BUILT_IN, DeclaredFunction, ResourceKind, ResourceKinds};
use crate::model::units::Figure;
use crate::plan::source::Source;

/// The name and the text of each set of `[[resource]]` entries that comes with heapcheck.
pub const PRESETS: [(&str, &str); 1] = [("xlib", include_str!("xlib.toml"))];

const DEFAULT_STACK_WORDS: u64 = 16;
const MOST_STACK_WORDS: u64 = 128;
const ARGUMENTS_IN_REGISTERS: u64 = 6;

/// What the schema allows as the place of a handle.
#[cfg(test)]
const HANDLE_PATTERN: &str = r"^(return|\*?arg[0-9]+)$";

/// The functions that cannot be declared. The tracer's own work depends on them, or they return
/// twice or never.
const UNHOOKABLE: &str = "\
    malloc calloc realloc reallocarray free posix_memalign aligned_alloc memalign dlsym dlvsym \
    dlopen dlclose dlerror exit _exit fork vfork clone setjmp _setjmp __sigsetjmp getcontext \
    swapcontext __libc_start_main __errno_location __tls_get_addr _dl_find_object clock_gettime \
    dl_iterate_phdr getauxval memcpy memmove memset memcmp bcmp strlen strcmp";

/// Something that one function hands out and another takes back, or budgets for one that is known.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "resource"))]
#[serde(deny_unknown_fields, expecting = "a [[resource]] entry")]
pub struct ResourceKeys {
    /// What one of them is called. `fds`, `threads`, `children` and `mappings` are built in.
    name: Located<String>,
    /// The functions that hand one out.
    #[serde(default)]
    acquire: Calls,
    /// The functions that take one back.
    #[serde(default)]
    release: Calls,
    /// The most that may be added per iteration.
    #[cfg_attr(test, schemars(extend("default" = 0)))]
    growth: Option<Located<ResourceCount>>,
    /// The most that may be held after an iteration.
    live: Option<Located<ResourceCount>>,
    /// Whether it is counted.
    #[cfg_attr(test, schemars(extend("default" = true)))]
    enabled: Option<bool>,
    /// Whether the selected checks may lack its functions.
    #[serde(default)]
    optional: bool,
}

/// A function of a shared library.
#[derive(Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema), schemars(rename = "call"))]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct Call {
    /// Its symbol, as `nm -D` shows it.
    function: Located<String>,
    /// Where the handle is: "return", an argument from "arg0", or "*arg0" for the word that one
    /// points to.
    #[cfg_attr(test, schemars(extend("pattern" = HANDLE_PATTERN)))]
    handle: Located<String>,
    /// For `acquire`: the place of a handle of the same resource, whose release also releases this
    /// one.
    #[cfg_attr(test, schemars(extend("pattern" = HANDLE_PATTERN)))]
    parent: Option<Located<String>>,
    /// For `release`: the handle stays, and those with it as their `parent` go.
    #[serde(default)]
    only_children: bool,
    /// What it returns when it has worked. Other calls are not counted.
    success: Option<i32>,
    /// How many words of stack arguments are passed on.
    #[cfg_attr(test, schemars(range(max = MOST_STACK_WORDS), extend("default" = DEFAULT_STACK_WORDS)))]
    stack_words: Option<Located<u64>>,
}

/// One call or a list of them. An untagged enum would lose the places of mistakes.
#[derive(Default)]
pub struct Calls(Vec<Call>);

impl<'de> Deserialize<'de> for Calls {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(CallsVisitor).map(Self)
    }
}

struct CallsVisitor;

impl<'de> Visitor<'de> for CallsVisitor {
    type Value = Vec<Call>;

    fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        out.write_str(
            "a table such as { function = \"open_it\", handle = \"return\" }, or a list of them",
        )
    }

    fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
        Call::deserialize(de::value::MapAccessDeserializer::new(map)).map(|call| vec![call])
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Self::Value, A::Error> {
        Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
    }
}

/// Which of a resource's two lists a call is in.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Acquire,
    Release,
}

/// Returns the built-in resources, extended by the `presets` and then by the file's own `entries`.
pub fn read(
    source: &Source,
    entries: &[ResourceKeys],
    presets: &[Located<String>],
) -> Result<ResourceKinds> {
    let mut resources = ResourceKinds::default();
    for name in presets {
        add_preset(source, name, &mut resources)?;
    }
    for entry in entries {
        add(source, entry, &source.place(entry.name.offset), &mut resources)?;
    }
    let kinds = &resources.entries;
    resources.functions.retain(|function| kinds[function.declaration.kind as usize].is_on);
    Ok(resources)
}

fn add_preset(
    source: &Source,
    name: &Located<String>,
    resources: &mut ResourceKinds,
) -> Result<()> {
    #[derive(Deserialize)]
    struct PresetKeys {
        resource: Vec<ResourceKeys>,
    }

    let Some((_, text)) = PRESETS.into_iter().find(|(known, _)| *known == name.value) else {
        let help = "there is \"xlib\"; declare others with [[resource]]";
        let message = format!("there are no ready rules `{}`\n{help}", name.value);
        return Err(source.error(name.offset, &message));
    };
    let preset = Source::new(name.value.as_str().into(), text.to_owned());
    for entry in toml::from_str::<PresetKeys>(text)?.resource {
        add(&preset, &entry, &source.place(name.offset), resources)?;
    }
    Ok(())
}

/// Adds one entry. An entry with the name of an earlier one adds to that.
fn add(
    source: &Source,
    keys: &ResourceKeys,
    place: &str,
    resources: &mut ResourceKinds,
) -> Result<()> {
    let name = keys.name.value.trim();
    let known = resources.entries.iter().position(|entry| *entry.name == *name);
    keys.validate(known).map_err(|fault| source.error(keys.name.offset, fault))?;
    let index = known.unwrap_or(resources.entries.len());
    if known.is_none() {
        resources.entries.push(ResourceKind {
            name: name.into(),
            budgets: Budgets::new(),
            is_on: true,
            place: Some(place.to_owned()),
        });
    }
    let kind = &mut resources.entries[index];
    kind.is_on = keys.enabled.unwrap_or(kind.is_on);
    for (figure, limit) in [(Figure::Growth, &keys.growth), (Figure::Live, &keys.live)] {
        if let Some(limit) = limit {
            kind.budgets.insert(figure, limit.budget(limit.value.0, source));
        }
    }
    add_functions(source, keys, index as u64, &mut resources.functions)
}

/// Adds an entry's functions, for the resource whose index is `kind`.
fn add_functions(
    source: &Source,
    keys: &ResourceKeys,
    kind: u64,
    functions: &mut Vec<DeclaredFunction>,
) -> Result<()> {
    for (operation, calls) in
        [(Operation::Acquire, &keys.acquire), (Operation::Release, &keys.release)]
    {
        for call in &calls.0 {
            if functions.len() == MOST_FUNCTIONS {
                let message =
                    format!("more than {MOST_FUNCTIONS} functions are declared\nleave some out");
                return Err(source.error(call.function.offset, &message));
            }
            functions.push(DeclaredFunction {
                name: call.function.value.clone(),
                declaration: call.declaration(source, kind, operation)?,
                is_optional: false,
            });
        }
    }
    // `optional` also covers the functions that earlier entries have given to this resource.
    for function in functions {
        if keys.optional && function.declaration.kind == kind {
            function.is_optional = true;
        }
    }
    Ok(())
}

impl ResourceKeys {
    /// Checks the name and the lists of functions. `known` is the index of an earlier resource with
    /// the same name.
    fn validate(&self, known: Option<usize>) -> Result<(), &'static str> {
        let has_acquire = !self.acquire.0.is_empty();
        let has_release = !self.release.0.is_empty();
        if self.name.value.trim().is_empty() {
            return Err("the resource's name is empty\n\
                        write what one of them is called, such as \"pixmap\"");
        }
        if known.is_some_and(|index| index < BUILT_IN.len()) && (has_acquire || has_release) {
            return Err("this resource is built in, and takes no functions\n\
                        give yours another `name`");
        }
        if known.is_none() && has_acquire != has_release {
            return Err("a resource needs both `acquire` and `release`\n\
                        add the other, as in `release = { function = \"close_it\", handle = \"arg0\" }`");
        }
        Ok(())
    }
}

impl Call {
    /// Returns the call in the form that the tracer reads.
    fn declaration(&self, source: &Source, kind: u64, operation: Operation) -> Result<Declaration> {
        self.validate(operation).map_err(|fault| source.error(self.function.offset, &fault))?;
        let function = self.function.value.as_bytes();
        let mut name = [0; NAME_BYTES];
        name[..function.len()].copy_from_slice(function);
        Ok(Declaration {
            kind,
            role: match operation {
                Operation::Acquire => declared::ACQUIRES,
                Operation::Release if self.only_children => declared::RELEASES_CHILDREN,
                Operation::Release => declared::RELEASES,
            },
            handle: self.handle_place(source, &self.handle)?,
            parent: match &self.parent {
                Some(parent) => self.handle_place(source, parent)?,
                None => declared::NOWHERE,
            },
            stack_words: self.stack_words(),
            success: self
                .success
                .map_or(declared::ALWAYS_SUCCEEDS, |result| u64::from(result as u32)),
            own_hook: 0,
            name,
        })
    }

    fn validate(&self, operation: Operation) -> Result<(), String> {
        let function = &self.function.value;
        let is_symbol = (1..NAME_BYTES).contains(&function.len())
            && function
                .chars()
                .all(|character| character.is_ascii_alphanumeric() || "_.$".contains(character));
        if !is_symbol {
            return Err(format!(
                "`{function}` is not a symbol of up to {} characters\nwrite it as `nm -D` shows it, mangled if it is C++'s",
                NAME_BYTES - 1
            ));
        }
        if UNHOOKABLE.split_whitespace().any(|name| name == function) {
            return Err(format!(
                "`{function}` cannot be declared\nheapcheck sees blocks, threads and children by itself"
            ));
        }
        if self.stack_words() > MOST_STACK_WORDS {
            return Err(format!("`stack-words` is at most {MOST_STACK_WORDS}"));
        }
        let has_misplaced_key = match operation {
            Operation::Acquire => self.only_children,
            Operation::Release => self.parent.is_some(),
        };
        if has_misplaced_key {
            return Err("`parent` is for `acquire`, and `only-children` for `release`".to_owned());
        }
        if operation == Operation::Release
            && self.success.is_some()
            && self.handle.value.starts_with('*')
        {
            let message = "a release may clear a handle that is behind a pointer, \
                           so it cannot have `success`\nleave that out";
            return Err(message.to_owned());
        }
        Ok(())
    }

    fn stack_words(&self) -> u64 {
        self.stack_words.as_ref().map_or(DEFAULT_STACK_WORDS, |words| words.value)
    }

    /// Translates "return", "argN" or "*argN" into the tracer's code for where a handle is.
    fn handle_place(&self, source: &Source, text: &Located<String>) -> Result<u64> {
        if text.value == "return" {
            return Ok(declared::RESULT);
        }
        for (prefix, first) in [("arg", declared::ARGUMENT), ("*arg", declared::BEHIND_ARGUMENT)] {
            if let Some(digits) = text.value.strip_prefix(prefix)
                && let Ok(number) = digits.parse::<u64>()
                && number < ARGUMENTS_IN_REGISTERS + self.stack_words()
            {
                return Ok(first + number);
            }
        }
        let help =
            "write \"return\", an argument from \"arg0\", or \"*arg0\" for what one points to";
        let message = format!("`{}` is not a place for a handle\n{help}", text.value);
        Err(source.error(text.offset, &message))
    }
}
