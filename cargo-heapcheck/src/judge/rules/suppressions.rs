//! Reads and applies LeakSanitizer's and valgrind's suppression files.

use wildmatch::{WildMatch, WildMatchPattern};

use super::import::{ALLOCATION_FUNCTIONS, Mistake, is_allocation_function, lines_with_offsets};
use super::sequence::{self, Item};
use crate::model::names;
use crate::model::stack::{Frame, Stack};

/// A glob in which `?` stands for itself, as in LeakSanitizer's patterns.
type StarMatch = WildMatchPattern<'*', '\0'>;

/// The kinds of entry of the other sanitizers, which can share a file with LeakSanitizer.
const OTHER_KINDS: &str = "\
    race race_top thread mutex signal deadlock called_from_lib \
    interceptor_name interceptor_via_fun interceptor_via_lib odr_violation alloc_dealloc_mismatch \
    call-stack-contains function-name-matches \
    alignment bool bounds cfi enum float-cast-overflow float-divide-by-zero function \
    implicit-bitfield-conversion implicit-integer-sign-change implicit-signed-integer-truncation \
    implicit-signed-integer-truncation-or-sign-change implicit-unsigned-integer-truncation \
    integer-divide-by-zero invalid-builtin-use invalid-objc-cast local-bounds nonnull-attribute \
    null nullability-arg nullability-assign nullability-return object-size pointer-overflow \
    return returns-nonnull-attribute shift-base shift-exponent signed-integer-overflow undefined \
    unreachable unsigned-integer-overflow unsigned-shift-base vla-bound vptr vptr_check";

/// How the file names of the C and C++ runtimes begin. Their frames have names only, and so lack
/// the inlined functions that valgrind lists.
const RUNTIME_LIBRARIES: [&str; 6] =
    ["libc.so", "libpthread.so", "libdl.so", "ld-linux", "libstdc++.so", "libc++.so"];

/// The functions of glibc that valgrind wraps. Natively they leave no frame, because they end in a
/// tail call of [`WRAPPED_CALLEE`].
const WRAPPED_FUNCTIONS: [&str; 2] = ["setenv", "putenv"];
const WRAPPED_CALLEE: &str = "__add_to_environ";

const KINDS: &str = "match-leak-kinds:";

/// One entry of a suppression file.
pub struct Suppression {
    /// LeakSanitizer's line, or valgrind's name.
    pub name: String,
    /// Where the entry starts in its file.
    pub offset: usize,
    pattern: Pattern,
    kinds: LeakKinds,
}

/// The kinds of block that a suppression is for.
#[derive(Clone, Copy, Default)]
struct LeakKinds {
    lost: bool,
    reachable: bool,
}

impl LeakKinds {
    const ALL: Self = Self { lost: true, reachable: true };
}

/// The stacks that a suppression is for.
enum Pattern {
    /// LeakSanitizer's pattern, which any one frame may match.
    AnyFrame(StarMatch),
    /// Valgrind's list of frames.
    Frames(Vec<Item<Location>>),
}

/// One of valgrind's frames: `fun:`, `obj:` or `src:`.
enum Location {
    Function {
        name: WildMatch,
        /// The name demangled, if it is a whole Rust name.
        path: Option<String>,
        /// The name without its version, if it has no wildcard.
        literal: Option<String>,
    },
    Object(WildMatch),
    Source {
        file: WildMatch,
        line: Option<u32>,
    },
}

/// Reads a file of either kind.
pub fn read(text: &str) -> Result<Vec<Suppression>, Mistake> {
    let mut lines =
        lines_with_offsets(text).filter(|(_, line)| !line.is_empty() && !line.starts_with('#'));
    let mut suppressions = Vec::new();
    while let Some((offset, line)) = lines.next() {
        match line.split_once(':') {
            _ if line == "{" => suppressions.extend(valgrind(offset, &mut lines)?),
            Some(("leak", pattern)) if !pattern.trim().is_empty() => {
                let pattern = Pattern::AnyFrame(substring(pattern.trim()));
                suppressions.push(Suppression {
                    name: line.to_owned(),
                    offset,
                    pattern,
                    kinds: LeakKinds::ALL,
                });
            }
            Some((kind, _)) if OTHER_KINDS.split(' ').any(|other| other == kind.trim_end()) => {}
            _ => {
                return Err(Mistake::new(
                    offset,
                    "this is not a suppression\nwrite `leak:PATTERN` as for LeakSanitizer, or a block in `{` and `}` as for valgrind",
                ));
            }
        }
    }
    Ok(suppressions)
}

/// Compiles one of LeakSanitizer's patterns, which matches anywhere unless `^` or `$` anchors it.
fn substring(pattern: &str) -> StarMatch {
    let opened = pattern.strip_prefix('^').map_or_else(|| format!("*{pattern}"), str::to_owned);
    StarMatch::new(&opened.strip_suffix('$').map_or_else(|| format!("{opened}*"), str::to_owned))
}

/// Reads the rest of one of valgrind's blocks. Returns `None` if it is not about leaks.
fn valgrind<'a>(
    start: usize,
    lines: &mut impl Iterator<Item = (usize, &'a str)>,
) -> Result<Option<Suppression>, Mistake> {
    let mut body = Vec::new();
    loop {
        match lines.next() {
            Some((_, "}")) => break,
            None | Some((_, "{")) => {
                return Err(Mistake::new(start, "this suppression does not end\nadd a line `}`"));
            }
            Some(line) => body.push(line),
        }
    }
    let [(_, name), (kind_offset, kind), frames @ ..] = &body[..] else {
        return Err(Mistake::new(
            start,
            "this suppression is incomplete\nit needs a name, `Memcheck:Leak`, and frames, each on a line",
        ));
    };
    match kind.split_once(':') {
        Some((tools, "Leak")) if tools.split(',').any(|tool| tool == "Memcheck") => {}
        Some((tools, _)) if !matches!(tools, "fun" | "obj" | "src") => return Ok(None),
        _ => {
            return Err(Mistake::new(
                *kind_offset,
                "this is not a kind of suppression\nthe line after the name is `Memcheck:Leak`",
            ));
        }
    }
    let listed =
        frames.iter().find_map(|&(offset, line)| Some((offset, line.strip_prefix(KINDS)?)));
    let kinds = listed.map_or(Ok(LeakKinds::ALL), |(offset, list)| kinds(offset, list))?;
    let frames = frames.iter().filter(|(_, line)| !line.starts_with(KINDS));
    // Beyond this frame is libtest, which under valgrind ran the test on another thread.
    let is_libtest = |line: &str| {
        line.contains("4test")
            && line.contains("__rust_begin_short_backtrace")
            && !line.contains("9backtrace")
    };
    let frames = frames.take_while(|(_, line)| !is_libtest(line));
    let items: Vec<Item<Location>> =
        frames.map(|&(offset, line)| item(offset, line)).collect::<Result<_, _>>()?;
    if items.iter().all(|item| matches!(item, Item::AnyFrames)) {
        return Err(Mistake::new(
            start,
            "this suppression names no frame\nadd a line such as `fun:NAME`",
        ));
    }
    Ok(Some(Suppression {
        name: (*name).to_owned(),
        offset: start,
        pattern: Pattern::Frames(items),
        kinds,
    }))
}

/// Reads a list of leak kinds. What valgrind calls possibly lost has a pointer into it, and so is
/// reachable.
fn kinds(offset: usize, list: &str) -> Result<LeakKinds, Mistake> {
    let mut kinds = LeakKinds::default();
    for kind in list.split(',') {
        match kind.trim() {
            "definite" | "indirect" => kinds.lost = true,
            "possible" | "reachable" => kinds.reachable = true,
            "all" => kinds = LeakKinds::ALL,
            "none" => {}
            other => {
                let advice = "the kinds are definite, indirect, possible, reachable and all";
                return Err(Mistake::new(
                    offset,
                    format!("`{other}` is not a kind of leak\n{advice}"),
                ));
            }
        }
    }
    Ok(kinds)
}

/// Reads one line of a block's frames.
fn item(offset: usize, line: &str) -> Result<Item<Location>, Mistake> {
    Ok(Item::Frame(match line.split_once(':') {
        _ if line == "..." => return Ok(Item::AnyFrames),
        Some(("fun", name)) => {
            let unversioned = name.split('@').next().unwrap_or(name);
            let literal = Some(unversioned.to_owned()).filter(|name| !name.contains(['*', '?']));
            Location::Function { name: WildMatch::new(name), path: rust_path(name), literal }
        }
        Some(("obj", path)) => Location::Object(WildMatch::new(path)),
        Some(("src", place)) => {
            match place.rsplit_once(':').map(|(file, line)| (file, line.parse())) {
                Some((file, Ok(line))) => {
                    Location::Source { file: WildMatch::new(file), line: Some(line) }
                }
                _ => Location::Source { file: WildMatch::new(place), line: None },
            }
        }
        _ => {
            return Err(Mistake::new(
                offset,
                "this is not a frame\nbegin it with `fun:`, `obj:` or `src:`, or write `...`",
            ));
        }
    }))
}

/// Returns the path in a mangled Rust name. Its hash changes with every build, and does not count.
fn rust_path(mangled: &str) -> Option<String> {
    let whole = match mangled.strip_suffix("*E").or(mangled.strip_suffix('*')) {
        Some(start) => format!("{}E", start.strip_suffix("17h")?),
        None => mangled.to_owned(),
    };
    Some(names::plain_function(&format!("{:#}", rustc_demangle::try_demangle(&whole).ok()?)))
}

/// Mangles a path in the legacy scheme, for patterns that were written for it.
fn legacy_symbol(plain: &str) -> String {
    let segments: String =
        plain.split("::").map(|segment| format!("{}{segment}", segment.len())).collect();
    format!("_ZN{segments}17h0000000000000000E")
}

impl Suppression {
    /// Whether the suppression is for this kind of block. Without a scan, any kind may be the one.
    pub fn covers(&self, is_reachable: Option<bool>) -> bool {
        match is_reachable {
            Some(true) => self.kinds.reachable,
            Some(false) => self.kinds.lost,
            None => self.kinds.lost || self.kinds.reachable,
        }
    }

    /// Whether the suppression is for this stack.
    pub fn matches(&self, stack: &Stack) -> bool {
        match &self.pattern {
            Pattern::AnyFrame(pattern) => stack.0.iter().any(|frame| {
                let object = frame.detail.as_ref().map(|detail| detail.object.as_str());
                let texts = [frame.function.as_deref(), frame.file.as_deref(), object];
                texts.into_iter().flatten().any(|text| pattern.matches(text))
                    || pattern.matches(&frame.plain_name())
                    || frame.file.as_ref().is_some_and(|file| pattern.matches(&format!("/{file}")))
            }),
            Pattern::Frames(items) => frames_match(items, &stack.0),
        }
    }
}

/// Whether valgrind's list of frames describes a stack.
///
/// Valgrind's first frame is the allocation function, which stacks here leave out. It has the
/// position 0, and the stack's frames follow.
fn frames_match(items: &[Item<Location>], frames: &[Frame]) -> bool {
    let frame_at = |position: usize| frames.get(position.checked_sub(1)?);
    let fits = |location: &Location, position: usize| match frame_at(position) {
        Some(frame) => location.fits(frame),
        None => location.fits_allocation_function(),
    };
    let is_optional = |position: usize| {
        frame_at(position).is_none_or(|frame| frame.is_runtime() || frame.is_inlined())
    };
    // For each number of items that have been matched, the positions at which the next may be tried.
    let mut reached = vec![vec![false; frames.len() + 2]; items.len() + 1];
    reached[0][0] = true;
    for (index, item) in items.iter().enumerate() {
        reached[index + 1] = sequence::advance(item, &reached[index], fits, is_optional)
            .into_iter()
            .zip(&reached[index + 1])
            .map(|(by_item, &earlier)| by_item || earlier)
            .collect();
        let Some(Item::Frame(previous)) = index.checked_sub(1).map(|index| &items[index]) else {
            continue;
        };
        // One allocation function may call another, as `realloc` calls `malloc`.
        if reached[index][1] && literal(item).is_some_and(is_allocation_function) {
            reached[index + 1][1] = true;
        }
        let is_wrapped = literal(item).is_some_and(|name| WRAPPED_FUNCTIONS.contains(&name));
        for (position, frame) in (1..).zip(frames) {
            if !reached[index][position] {
                continue;
            }
            if is_wrapped && previous.literal() == Some(WRAPPED_CALLEE) {
                reached[index + 1][position] = true;
            }
            if previous.literal().is_some()
                && let Some(count) = names_of_runtime_frame(&items[index..], frame)
            {
                reached[index + count][position + 1] = true;
            }
        }
    }
    reached[items.len()].contains(&true)
}

/// Returns how many of the first `items` stand for one frame of the C or C++ runtime: the names of
/// any functions that were inlined into it, and then its own.
fn names_of_runtime_frame(items: &[Item<Location>], frame: &Frame) -> Option<usize> {
    if !is_in_runtime_library(frame) {
        return None;
    }
    let mut names = items.iter().take_while(|item| literal(item).is_some());
    let own = names.position(|item| matches!(item, Item::Frame(name) if name.fits(frame)))?;
    Some(own + 1)
}

fn is_in_runtime_library(frame: &Frame) -> bool {
    let module = frame.module.as_deref().unwrap_or_default();
    RUNTIME_LIBRARIES.iter().any(|prefix| module.starts_with(prefix))
}

fn literal(item: &Item<Location>) -> Option<&str> {
    match item {
        Item::Frame(location) => location.literal(),
        Item::AnyFrames => None,
    }
}

/// Whether two names are those of one function. Valgrind does not offer `clone3`, so under it glibc
/// starts threads with `clone`.
fn is_same_function(valgrinds: &str, ours: &str) -> bool {
    let is_clone = |name: &str| matches!(name.trim_start_matches('_'), "clone" | "clone3");
    (valgrinds == ours && !ours.is_empty()) || (is_clone(valgrinds) && is_clone(ours))
}

impl Location {
    /// Returns the function's name, if this names exactly one.
    fn literal(&self) -> Option<&str> {
        match self {
            Self::Function { literal, .. } => literal.as_deref(),
            Self::Object(_) | Self::Source { .. } => None,
        }
    }

    fn fits_allocation_function(&self) -> bool {
        match self {
            Self::Function { name: pattern, .. } => {
                ALLOCATION_FUNCTIONS.iter().any(|name| pattern.matches(name))
                    || self.literal().is_some_and(is_allocation_function)
            }
            Self::Object(pattern) => {
                pattern.to_string().contains("vgpreload") || pattern.matches("")
            }
            Self::Source { file: pattern, .. } => pattern.matches("vg_replace_malloc.c"),
        }
    }

    fn fits(&self, frame: &Frame) -> bool {
        let Some(detail) = &frame.detail else { return false };
        match self {
            Self::Function { name: pattern, path, literal } => {
                let plain = frame.plain_name();
                let symbol = detail.symbol.split('@').next().unwrap_or_default();
                let unknown = if detail.is_inlined { "UnknownInlinedFun" } else { "???" };
                [&detail.symbol, &detail.instance, frame.name()]
                    .iter()
                    .any(|name| !name.is_empty() && pattern.matches(name))
                    || ((detail.is_inlined || frame.function.is_none()) && pattern.matches(unknown))
                    || literal.as_ref().is_some_and(|name| is_same_function(name, symbol))
                    || path.as_ref() == Some(&plain)
                    || (detail.symbol.starts_with("_R") && pattern.matches(&legacy_symbol(&plain)))
                    || (frame.name() == "__libc_start_call_main" && pattern.matches("(below main)"))
            }
            Self::Object(pattern) => pattern.matches(&detail.object),
            Self::Source { file: pattern, line } => {
                let file = frame.file.as_deref().unwrap_or_default();
                pattern.matches(file.rsplit('/').next().unwrap_or(file))
                    && line.is_none_or(|line| frame.line == Some(line))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::fuzz::mutants;
    use crate::model::stack::Detail;
    use crate::model::stack::tests::stack;

    fn suppresses(file: &str) -> bool {
        let mut stack = stack(&[
            "alloc::alloc::alloc@std/alloc.rs:1",
            "app::intern@src/pool.rs:7",
            "app::main@src/main.rs:2",
        ]);
        for (frame, symbol) in stack.0.iter_mut().zip([
            "",
            "_RNvCs123_3app6intern",
            "_ZN3app4main17h0123456789abcdefE",
        ]) {
            let (symbol, object) = (symbol.to_owned(), "/opt/bin/app".to_owned());
            frame.detail = Some(Arc::new(Detail { symbol, object, ..Detail::default() }));
        }
        read(file).unwrap().iter().any(|suppression| suppression.matches(&stack))
    }

    fn block(frames: &str) -> String {
        format!(
            "{{\n  name\n  Memcheck:Leak\n  match-leak-kinds: all\n  {}\n}}",
            frames.replace(' ', "\n")
        )
    }

    #[test]
    fn leak_sanitizer_patterns_are_substrings_of_any_frame() {
        for pattern in ["intern", "^app::main$", "pool.rs", "/src/pool", "bin/app", "app*ern$"] {
            assert!(suppresses(&format!("# why\nleak:{pattern}")), "{pattern}");
        }
        for pattern in ["Intern", "^intern", "app::inter$", "inter?"] {
            assert!(!suppresses(&format!("race:intern\nleak:{pattern}")), "{pattern}");
        }
    }

    #[test]
    fn valgrind_frames_match_in_either_mangling_scheme_with_any_hash() {
        let fitting = [
            "fun:malloc fun:_ZN3app6intern17hffffffffffffffffE fun:_RNvCs9_3app4main",
            "fun:*alloc ... fun:_ZN3app4main17h*E",
            "... fun:_ZN3app6inter?*",
            "fun:calloc src:pool.rs:7 obj:*/app",
        ];
        for frames in fitting {
            assert!(suppresses(&block(frames)), "{frames}");
        }
        for frames in ["fun:malloc fun:*main*", "... src:pool.rs:8", "... fun:*main* fun:*intern*"]
        {
            assert!(!suppresses(&block(frames)), "{frames}");
        }
        assert!(!suppresses("{\nname\nMemcheck:Param\nwrite(buf)\n...\nfun:*\n}"));
    }

    /// Whether a block with these frames suppresses what a thread's `worker` gets from `realpath`.
    fn suppresses_in_libc(frames: &str) -> bool {
        let mut stack = stack(&[
            "realpath@std/:0",
            "worker@src/main.c:7",
            "start_thread@std/:0",
            "clone3@std/:0",
        ]);
        for frame in &mut stack.0 {
            let symbol = frame.name().to_owned();
            frame.detail = Some(Arc::new(Detail { symbol, ..Detail::default() }));
            if frame.is_runtime() {
                frame.module = Some("libc.so.6".into());
            }
        }
        read(&block(frames)).unwrap()[0].matches(&stack)
    }

    #[test]
    fn valgrinds_own_view_of_the_c_runtime_matches() {
        for frames in [
            "fun:malloc fun:realpath fun:worker fun:start_thread fun:clone",
            "fun:malloc fun:realpath@@GLIBC_2.3 fun:worker",
            "fun:malloc fun:realpath@* fun:worker",
            "fun:malloc fun:realloc fun:worker",
            "fun:malloc fun:UnknownInlinedFun fun:realpath_stk fun:realpath@@GLIBC_2.3 fun:worker",
        ] {
            assert!(suppresses_in_libc(frames), "{frames}");
        }
    }

    #[test]
    fn another_function_is_not_taken_for_an_inlined_one() {
        for frames in [
            "fun:malloc fun:other",
            "fun:malloc fun:other fun:worker",
            "fun:malloc fun:other fun:*",
            "fun:malloc fun:realpath fun:other fun:start_thread",
            "... fun:other fun:start_thread",
            "... fun:* fun:other fun:start_thread",
            "fun:other fun:realpath",
            "fun:malloc fun:*@@GLIBC_2.3",
            "fun:malloc fun:realpath fun:realloc fun:worker",
        ] {
            assert!(!suppresses_in_libc(frames), "{frames}");
        }
    }

    #[test]
    fn the_lines_of_other_sanitizers_are_ignored() {
        let file =
            "signed-integer-overflow:foo\nvptr:libfoo.so\nalloc_dealloc_mismatch:bar\nleak:a";
        assert_eq!(read(file).unwrap().len(), 1);
    }

    #[test]
    fn mistakes_are_placed() {
        let offset = |text: &str| read(text).err().unwrap().offset;
        assert_eq!(offset("leak:a\nlaek:b"), 7);
        assert_eq!(offset("leak:"), 0);
        assert_eq!(offset("\n{\nname\nMemcheck:Leak\nfun:a"), 1);
        assert_eq!(offset("{\nname\nMemcheck:Leak\n  fn:a\n}"), 23);
    }

    #[test]
    fn a_damaged_file_is_refused_at_a_place_in_it_or_can_be_applied() {
        let valgrind =
            block("fun:malloc ... fun:_ZN3app4main17h*E fun:_RNvCs9_3app4main src:a.rs:7 obj:*");
        mutants(&["# why\nleak:^app::*ern$\nrace:a\n", &valgrind], |text| match read(text) {
            Ok(read) => assert!(!suppresses(text) || !read.is_empty()),
            Err(mistake) => assert!(text.is_char_boundary(mistake.offset)),
        });
    }
}
