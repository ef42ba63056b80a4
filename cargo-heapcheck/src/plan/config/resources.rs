//! Reads `[[resource]]`, and the ready rules that `[import]` can name.

use anyhow::Result;
use heapcheck_tracer::declared::{self, Declaration, MOST_FUNCTIONS, NAME_BYTES};
use serde::Deserialize;
use serde::de::{self, Deserializer, Visitor};
use toml::Spanned;

use super::values::ResourceCount;
use crate::model::budget::Budget;
use crate::model::resource_kinds::{BUILT_IN, DeclaredFunction, ResourceKind, ResourceKinds};
use crate::model::units::Figure;
use crate::plan::source::Source;

pub const READY: [(&str, &str); 1] = [("xlib", include_str!("xlib.toml"))];

const DEFAULT_STACK_WORDS: u64 = 16;
const MOST_STACK_WORDS: u64 = 128;
const ARGUMENTS_IN_REGISTERS: u64 = 6;

/// The tracer's own work depends on these, or they return twice or never.
const UNHOOKABLE: &str = "malloc calloc realloc reallocarray free posix_memalign aligned_alloc memalign dlsym dlvsym dlopen dlclose \
    dlerror exit _exit fork vfork clone setjmp _setjmp __sigsetjmp getcontext swapcontext __libc_start_main __errno_location \
    __tls_get_addr _dl_find_object clock_gettime getauxval memcpy memmove memset memcmp bcmp strlen strcmp";

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a [[resource]] entry")]
pub struct Resource {
    name: Spanned<String>,
    #[serde(default, deserialize_with = "one_or_more")]
    acquire: Vec<Call>,
    #[serde(default, deserialize_with = "one_or_more")]
    release: Vec<Call>,
    growth: Option<Spanned<ResourceCount>>,
    live: Option<Spanned<ResourceCount>>,
    enabled: Option<bool>,
    #[serde(default)]
    optional: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
struct Call {
    function: Spanned<String>,
    handle: Spanned<String>,
    parent: Option<Spanned<String>>,
    #[serde(default)]
    only_children: bool,
    success: Option<i32>,
    stack_words: Option<Spanned<u64>>,
}

/// An untagged enum would lose the places of mistakes.
fn one_or_more<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<Call>, D::Error> {
    struct Calls;

    impl<'de> Visitor<'de> for Calls {
        type Value = Vec<Call>;

        fn expecting(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
            out.write_str("a table such as { function = \"open_it\", handle = \"return\" }, or a list of them")
        }

        fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Vec<Call>, A::Error> {
            Call::deserialize(de::value::MapAccessDeserializer::new(map)).map(|call| vec![call])
        }

        fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Vec<Call>, A::Error> {
            Vec::deserialize(de::value::SeqAccessDeserializer::new(list))
        }
    }

    deserializer.deserialize_any(Calls)
}

pub fn read(
    source: &Source,
    entries: &[Resource],
    imported: &[Spanned<String>],
) -> Result<ResourceKinds> {
    #[derive(Deserialize)]
    struct Ready {
        resource: Vec<Resource>,
    }

    let mut resources = ResourceKinds::default();
    for name in imported {
        let Some((_, text)) = READY.iter().find(|(known, _)| known == name.get_ref()) else {
            return Err(source.error(name.span().start, &format!("there are no ready rules `{}`\nthere is \"xlib\"; declare others with [[resource]]", name.get_ref())));
        };
        let (ready, place) = (
            Source::new(name.get_ref().into(), (*text).to_owned()),
            source.place(name.span().start),
        );
        toml::from_str::<Ready>(text)?
            .resource
            .iter()
            .try_for_each(|entry| add(&ready, entry, &place, &mut resources))?;
    }
    entries.iter().try_for_each(|entry| {
        add(source, entry, &source.place(entry.name.span().start), &mut resources)
    })?;
    let is_on: Vec<bool> = resources.entries.iter().map(|entry| entry.is_on).collect();
    resources.functions.retain(|function| is_on[function.declaration.kind as usize]);
    Ok(resources)
}

/// An entry with the name of an earlier one adds to that.
fn add(source: &Source, keys: &Resource, place: &str, resources: &mut ResourceKinds) -> Result<()> {
    let (start, name) = (keys.name.span().start, keys.name.get_ref().trim());
    let known = resources.entries.iter().position(|entry| *entry.name == *name);
    let has_functions = !keys.acquire.is_empty() || !keys.release.is_empty();
    let fault = match known {
        _ if name.is_empty() => Some(
            "the resource's name is empty\nwrite what one of them is called, such as \"pixmap\"",
        ),
        Some(index) if index < BUILT_IN.len() && has_functions => {
            Some("this resource is built in, and takes no functions\ngive yours another `name`")
        }
        None if keys.acquire.is_empty() != keys.release.is_empty() => Some(
            "a resource needs both `acquire` and `release`\nadd the other, as in `release = { function = \"close_it\", handle = \"arg0\" }`",
        ),
        _ => None,
    };
    fault.map_or(Ok(()), |fault| Err(source.error(start, fault)))?;
    let index = known.unwrap_or(resources.entries.len());
    resources.entries.extend(known.is_none().then(|| ResourceKind {
        name: name.into(),
        budgets: [].into(),
        is_on: true,
        place: Some(place.to_owned()),
    }));
    let entry = &mut resources.entries[index];
    entry.is_on = keys.enabled.unwrap_or(entry.is_on);
    for (figure, limit) in [(Figure::Growth, &keys.growth), (Figure::Live, &keys.live)] {
        entry.budgets.extend(limit.as_ref().map(|it| {
            (figure, Budget { limit: it.get_ref().0, set_at: source.place(it.span().start) })
        }));
    }
    for (call, is_acquire) in
        keys.acquire.iter().map(|it| (it, true)).chain(keys.release.iter().map(|it| (it, false)))
    {
        if resources.functions.len() == MOST_FUNCTIONS {
            return Err(source.error(
                call.function.span().start,
                &format!("more than {MOST_FUNCTIONS} functions are declared\nleave some out"),
            ));
        }
        let declaration = declaration(source, call, index as u64, is_acquire)?;
        resources.functions.push(DeclaredFunction {
            name: call.function.get_ref().clone(),
            declaration,
            is_optional: false,
        });
    }
    let own =
        resources.functions.iter_mut().filter(|function| function.declaration.kind == index as u64);
    own.for_each(|function| function.is_optional |= keys.optional);
    Ok(())
}

fn declaration(source: &Source, call: &Call, kind: u64, is_acquire: bool) -> Result<Declaration> {
    let (start, function) = (call.function.span().start, call.function.get_ref());
    let is_symbol = (1..NAME_BYTES).contains(&function.len())
        && function.chars().all(|it| it.is_ascii_alphanumeric() || "_.$".contains(it));
    let stack_words =
        call.stack_words.as_ref().map_or(DEFAULT_STACK_WORDS, |words| *words.get_ref());
    let fault = match () {
        () if !is_symbol => Some(format!(
            "`{function}` is not a symbol of up to {} characters\nwrite it as `nm -D` shows it, mangled if it is C++'s",
            NAME_BYTES - 1
        )),
        () if UNHOOKABLE.split_whitespace().any(|name| name == function) => Some(format!(
            "`{function}` cannot be declared\nheapcheck sees blocks, threads and children by itself"
        )),
        () if stack_words > MOST_STACK_WORDS => {
            Some(format!("`stack-words` is at most {MOST_STACK_WORDS}"))
        }
        () if is_acquire && call.only_children || !is_acquire && call.parent.is_some() => {
            Some("`parent` is for `acquire`, and `only-children` for `release`".to_owned())
        }
        () if !is_acquire && call.success.is_some() && call.handle.get_ref().starts_with('*') => {
            Some("a release may clear a handle that is behind a pointer, so it cannot have `success`\nleave that out".to_owned())
        }
        () => None,
    };
    fault.map_or(Ok(()), |fault| Err(source.error(start, &fault)))?;
    let place = |text: &Spanned<String>| {
        let number = |start| {
            text.get_ref()
                .strip_prefix(start)?
                .parse()
                .ok()
                .filter(|&it: &u64| it < ARGUMENTS_IN_REGISTERS + stack_words)
        };
        let place = number("arg")
            .map(|it| declared::ARGUMENT + it)
            .or(number("*arg").map(|it| declared::BEHIND_ARGUMENT + it));
        place.or((text.get_ref() == "return").then_some(declared::RESULT)).ok_or_else(|| {
            source.error(text.span().start, &format!("`{}` is not a place for a handle\nwrite \"return\", an argument from \"arg0\", or \"*arg0\" for what one points to", text.get_ref()))
        })
    };
    let mut name = [0; NAME_BYTES];
    name[..function.len()].copy_from_slice(function.as_bytes());
    Ok(Declaration {
        kind,
        role: if is_acquire {
            declared::ACQUIRES
        } else if call.only_children {
            declared::RELEASES_CHILDREN
        } else {
            declared::RELEASES
        },
        handle: place(&call.handle)?,
        parent: call.parent.as_ref().map_or(Ok(declared::NOWHERE), place)?,
        stack_words,
        success: call.success.map_or(declared::ALWAYS_SUCCEEDS, |result| u64::from(result as u32)),
        own_hook: 0,
        name,
    })
}
