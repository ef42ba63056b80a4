//! What heapcheck knows by name of the allocators that programs bring with them.

use heapcheck_tracer::patch::{Action, Role};
use serde::{Deserialize, Serialize};

/// A well-known implementation of `malloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Allocator {
    Glibc,
    Jemalloc,
    Mimalloc,
    Snmalloc,
    Tcmalloc,
}

/// For each allocator, a text that its code contains even when it is stripped.
pub const MARKERS: [(&str, Allocator); 4] = [
    ("<jemalloc>: ", Allocator::Jemalloc),
    ("mimalloc: ", Allocator::Mimalloc),
    ("initialise snmalloc", Allocator::Snmalloc),
    ("tcmalloc.cc", Allocator::Tcmalloc),
];

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc",
            Self::Jemalloc => "jemalloc",
            Self::Mimalloc => "mimalloc",
            Self::Snmalloc => "snmalloc",
            Self::Tcmalloc => "tcmalloc",
        }
    }
}

/// Returns the allocator that a module must have if it defines this symbol, and a prefix of that
/// allocator's functions. A prefix alone shows nothing: MySQL has functions that begin with `mi_`.
pub fn shown_by(symbol: &str, is_function: bool) -> Option<(Allocator, &str)> {
    Some(match symbol {
        "_mi_malloc_generic" | "mi_malloc_aligned" => (Allocator::Mimalloc, "mi_"),
        "sn_rust_alloc" | "sn_malloc" => (Allocator::Snmalloc, "sn_"),
        "tc_memalign" => (Allocator::Tcmalloc, "tc_"),
        "BridgeTCMallocInternalNewAlignedNothrow" | "TCMallocInternalMalloc" => {
            (Allocator::Tcmalloc, "TCMallocInternal")
        }
        _ if symbol.starts_with("_ZN8snmalloc") => (Allocator::Snmalloc, "sn_"),
        _ if is_function => return None,
        _ => (Allocator::Jemalloc, symbol.strip_suffix("malloc_message")?),
    })
}

const NONE: u8 = u8::MAX;

const fn role(action: Action, size: u8, count: u8) -> Role {
    Role { action, size, count, unit: 1 }
}

const RELEASE: Role = role(Action::Release, NONE, NONE);

/// What each function does, by its name in lower case, without a prefix and without underscores.
const VERBS: [(Role, &[&str]); 18] = [
    (role(Action::Allocate, 0, NONE), &["malloc", "umalloc", "valloc", "pvalloc", "new"]),
    (role(Action::Allocate, 1, NONE), &["alignedalloc", "memalign", "rustalloc"]),
    (role(Action::Allocate, 0, 1), &["mallocn", "newn"]),
    (Role { unit: 8, ..role(Action::Allocate, 0, NONE) }, &["wmalloc"]),
    (Role { unit: 8, ..role(Action::AllocateWritten, 0, NONE) }, &["wzalloc"]),
    // A flag of `mallocx` may ask for zeroes.
    (role(Action::AllocateWritten, 0, NONE), &["zalloc", "uzalloc", "mallocx"]),
    (role(Action::AllocateWritten, 0, 1), &["calloc", "ucalloc"]),
    (role(Action::AllocateWritten, 1, NONE), &["rustalloczeroed"]),
    (role(Action::AllocateInto, 2, NONE), &["posixmemalign"]),
    (role(Action::Duplicate, NONE, NONE), &["strdup", "strndup"]),
    (
        role(Action::Reallocate, 1, NONE),
        &["realloc", "urealloc", "rezalloc", "rallocx", "newrealloc"],
    ),
    (
        role(Action::Reallocate, 1, 2),
        &["reallocarray", "reallocn", "recalloc", "alignedrecalloc", "newreallocn"],
    ),
    (
        role(Action::Reallocate, 2, NONE),
        &["rezallocsized", "rezallocalignedsized", "rezallocalignedatsized"],
    ),
    (role(Action::Reallocate, 2, 3), &["recallocsized", "recallocalignedsized"]),
    (role(Action::Reallocate, 3, NONE), &["rustrealloc"]),
    (role(Action::Resize, 1, NONE), &["xallocx"]),
    (
        role(Action::TellSize, NONE, NONE),
        &["usablesize", "mallocsize", "mallocusablesize", "sallocx", "nallocx"],
    ),
    (RELEASE, &["free", "ufree", "cfree", "dallocx", "sdallocx", "delete", "rustdealloc"]),
];

/// The words that may follow a verb. They add arguments at the end, or none.
const VARIANTS: [&str; 10] =
    ["aligned", "array", "at", "local", "nonnull", "nothrow", "reserve", "sized", "size", "small"];

/// Returns the role of an allocator's function, by its name without the allocator's prefix.
pub fn role_of(function: &str) -> Option<Role> {
    if function.starts_with("_Znw") || function.starts_with("_Zna") {
        return is_standard_operator(function).then_some(role(Action::Allocate, 0, NONE));
    }
    if function.starts_with("_ZdlPv") || function.starts_with("_ZdaPv") {
        return is_standard_operator(function).then_some(RELEASE);
    }
    // A name that begins with an underscore is an inner function's, with any arguments.
    if function.starts_with('_') {
        return None;
    }
    let name = function.replace('_', "").to_ascii_lowercase();
    let verbs = VERBS.iter().flat_map(|(role, verbs)| verbs.iter().map(move |verb| (*verb, *role)));
    let matching = verbs.filter(|(verb, _)| name.strip_prefix(verb).is_some_and(has_only_variants));
    matching.max_by_key(|(verb, _)| verb.len()).map(|(_, role)| role)
}

fn has_only_variants(rest: &str) -> bool {
    rest.is_empty()
        || VARIANTS.iter().any(|word| rest.strip_prefix(word).is_some_and(has_only_variants))
}

/// Whether a mangled `new` or `delete` is one of the standard's, and not one for placement.
fn is_standard_operator(symbol: &str) -> bool {
    let rest = symbol.trim_end_matches("RKSt9nothrow_t").trim_end_matches("St11align_val_t");
    ["_Znwm", "_Znam", "_ZdlPv", "_ZdaPv", "_ZdlPvm", "_ZdaPvm"].contains(&rest)
}

/// Whether a function is one of C's or C++'s own, for which the tracer exports a hook.
pub fn is_standard(function: &str) -> bool {
    const NAMES: [&str; 15] = [
        "aligned_alloc",
        "calloc",
        "free",
        "free_aligned_sized",
        "free_sized",
        "malloc",
        "malloc_usable_size",
        "memalign",
        "posix_memalign",
        "pvalloc",
        "realloc",
        "reallocarray",
        "strdup",
        "strndup",
        "valloc",
    ];
    NAMES.contains(&function) || is_standard_operator(function)
}

/// Returns the role of one of the functions that all others of C's allocate through.
pub fn role_of_basic(function: &str) -> Option<Role> {
    let role = role_of(function).filter(|_| is_standard(function))?;
    let is_wrapper = function == "reallocarray" || function.starts_with("free_");
    (!is_wrapper && !matches!(role.action, Action::Duplicate | Action::TellSize)).then_some(role)
}

/// Returns the role of a function of an allocator that has no part in the pattern of [`role_of`].
pub fn role_of_unusual(symbol: &str) -> Option<Role> {
    Some(match symbol {
        "jemalloc_constructor" | "mi_process_attach" | "_mi_process_init" => {
            role(Action::SetUp, NONE, NONE)
        }
        "mi_process_done" | "_mi_process_done" | "_mi_auto_process_done" => {
            role(Action::WindDown, NONE, NONE)
        }
        "BridgeTCMallocInternalNewAlignedNothrow" => role(Action::Allocate, 0, NONE),
        "BridgePrepareReallocAligned" => role(Action::GrowOrAllocate, 1, NONE),
        _ => return None,
    })
}

/// Whether a function may hold a lock of the allocator behind `malloc`, to judge by its name.
pub fn may_be_part_of_one(function: &str) -> bool {
    let name = function.trim_start_matches('_');
    let prefixes = [
        "mi_",
        "je_",
        "rjem_",
        "sn_",
        "snmalloc::",
        "tc_",
        "tcmalloc::",
        "TCMalloc",
        "operator new",
        "operator delete",
    ];
    prefixes.iter().any(|prefix| name.starts_with(prefix)) || role_of(name).is_some()
}

/// Returns the role of one of the four functions through which Rust code enters its global allocator.
pub fn role_of_shim(symbol: &str) -> Option<Role> {
    let (mangling, name) = symbol.rsplit_once("__rust_")?;
    if !mangling.is_empty() && !mangling.contains("___rustc") {
        return None;
    }
    Some(match name {
        "alloc" => role(Action::Allocate, 0, NONE),
        "alloc_zeroed" => role(Action::AllocateWritten, 0, NONE),
        "realloc" => role(Action::Reallocate, 3, NONE),
        "dealloc" => RELEASE,
        _ => return None,
    })
}

/// Whether a symbol is the function with which a shim makes its `Layout`. It is so trivial that only
/// a shim without optimisation calls it.
pub fn makes_layout(symbol: &str) -> bool {
    symbol.contains("from_size_align") && !symbol.contains("precondition")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn asks(function: &str) -> Option<(Action, usize)> {
        role_of(function).map(|role| (role.action, role.bytes(&[2, 3, 5, 7, 11])))
    }

    #[test]
    fn a_function_has_the_role_of_its_longest_verb() {
        assert_eq!(asks("malloc_aligned_at"), Some((Action::Allocate, 2)));
        assert_eq!(asks("NewAlignedNothrow"), Some((Action::Allocate, 2)));
        assert_eq!(asks("malloc_size"), Some((Action::TellSize, 0)));
        assert_eq!(asks("new_n"), Some((Action::Allocate, 6)));
        assert_eq!(asks("wmalloc_small"), Some((Action::Allocate, 16)));
        assert_eq!(asks("rezalloc_aligned"), Some((Action::Reallocate, 3)));
        assert_eq!(asks("rezalloc_aligned_sized"), Some((Action::Reallocate, 5)));
        assert_eq!(asks("rust_realloc"), Some((Action::Reallocate, 7)));
        assert_eq!(asks("_ZdlPvmSt11align_val_t"), Some((Action::Release, 0)));
    }

    #[test]
    fn inner_functions_have_none() {
        for function in ["free_generic", "free.part.0", "_free", "_ZnwmPv"] {
            assert_eq!(asks(function), None, "{function}");
        }
    }

    #[test]
    fn a_shim_is_known_with_and_without_mangling() {
        let action = |symbol| role_of_shim(symbol).map(|role| role.action);
        assert_eq!(action("_RNvCs1_7___rustc14___rust_dealloc"), Some(Action::Release));
        assert_eq!(action("__rust_alloc"), Some(Action::Allocate));
        assert_eq!(action("_RNvCs1_7___rustc26___rust_alloc_error_handler"), None);
    }
}
