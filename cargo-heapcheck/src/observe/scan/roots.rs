//! Finds the pointers to blocks that lie outside the heap, and says what holds each.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use heapcheck_tracer::protocol::TRACER_SUFFIX;
use rustc_hash::FxHashMap;

use super::glibc::{self, Heaps};
use super::index::Index;
use super::thread_locals;
use super::threads::Thread;
use crate::model::graph::{Rank, Root};
use crate::model::names;
use crate::observe::loaded::{Loaded, Modules};
use crate::observe::memory::{Mapping, Memory, words};
use crate::observe::symbols::Symbols;
use crate::observe::unwind::Unwinder;
use crate::observe::{elf, origin};

/// About the size of a thread's descriptor.
const DESCRIPTOR: u64 = 2432;

pub struct Process<'a> {
    pub memory: &'a Memory,
    pub mappings: &'a [Mapping],
    pub modules: &'a Modules,
    pub threads: &'a [Thread],
    pub heaps: &'a Heaps,
    pub symbols: &'a Symbols,
}

pub fn find(process: &Process, index: &Index) -> io::Result<Vec<Root>> {
    let mut finder = Finder {
        process,
        index,
        thread_locals: thread_locals::blocks(process),
        ended_thread: None,
        unwinder: None,
        frames: FxHashMap::default(),
        holders: FxHashMap::default(),
        roots: Vec::new(),
    };
    for thread in process.threads {
        for block in thread.registers.iter().filter_map(|&word| index.target(word)) {
            finder.add(block, Holder::Other(Rank::Register, "a thread's register"));
        }
    }
    for (position, mapping) in process.mappings.iter().enumerate() {
        let below = position.checked_sub(1).map(|below| &process.mappings[below]);
        if may_hold_pointers(mapping) {
            finder.search_mapping(mapping, below)?;
        }
    }
    // Those of a library that was loaded later are in a block themselves.
    for (range, _) in finder.thread_locals.clone() {
        if index.containing(range.start).is_some() {
            finder.search(range, |_| true, None)?;
        }
    }
    Ok(finder.roots)
}

fn may_hold_pointers(mapping: &Mapping) -> bool {
    let is_tracers = mapping.has_flag("wf") && mapping.has_flag("nh")
        || mapping.name.starts_with("/memfd:heapcheck-")
        || mapping.name.contains("/heapcheck-") && mapping.name.ends_with("/tracer.so")
        || mapping.name.ends_with(TRACER_SUFFIX);
    let is_device = mapping.has_flag("io") || mapping.has_flag("pf");
    let was_written = mapping.allows('w') || mapping.is_anonymous();
    mapping.is_used && mapping.allows('r') && was_written && !is_tracers && !is_device
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Holder<'a> {
    /// A symbol, or failing that the module's name.
    Static(Rank, Result<&'static str, &'a str>),
    ThreadLocal(Rank, Result<&'static str, &'a str>),
    /// In the frame that has this address of code.
    Local(u64),
    File(&'a str),
    Other(Rank, &'static str),
}

struct Finder<'a> {
    process: &'a Process<'a>,
    index: &'a Index,
    thread_locals: Vec<(Range<u64>, &'a Loaded)>,
    /// The descriptor of the latest such thread that was found.
    ended_thread: Option<u64>,
    unwinder: Option<Unwinder>,
    /// By the thread's pointer.
    frames: FxHashMap<u64, Vec<(u64, u64)>>,
    holders: FxHashMap<Holder<'a>, (Rank, Arc<str>)>,
    roots: Vec<Root>,
}

impl<'a> Finder<'a> {
    fn search_mapping(&mut self, mapping: &'a Mapping, below: Option<&Mapping>) -> io::Result<()> {
        let (index, mut start) = (self.index, self.end_of_stale_stack(mapping, below)?);
        let is_outside_blocks = |address| index.containing(address).is_none();
        let overlaps =
            |heap: &&Range<u64>| heap.start < mapping.range.end && mapping.range.start < heap.end;
        for heap in self.process.heaps.ranges().filter(overlaps) {
            self.search(start..heap.start.max(start), is_outside_blocks, Some(mapping))?;
            start = heap.end.clamp(start, mapping.range.end);
        }
        self.search(start..mapping.range.end, is_outside_blocks, Some(mapping))
    }

    /// Below a thread's stack pointer is what its earlier calls have left, and glibc keeps the whole
    /// stack of a thread that has ended.
    fn end_of_stale_stack(
        &mut self,
        mapping: &Mapping,
        below: Option<&Mapping>,
    ) -> io::Result<u64> {
        let range = &mapping.range;
        let on_it = self.process.threads.iter().filter(|thread| range.contains(&thread.live_from));
        let is_guarded = mapping.is_anonymous()
            && below.is_some_and(|below| below.range.end == range.start && !below.allows('r'));
        let top = match is_guarded {
            true => self.first_descriptor(mapping)?,
            false => (mapping.name == "[stack]").then_some(range.end),
        };
        let Some(top) = top else { return Ok(range.start) };
        let has_ended =
            is_guarded && self.process.threads.iter().all(|thread| thread.pointer != top);
        let live_from =
            on_it.map(|thread| thread.live_from / 8 * 8).filter(|&from| from < top).min();
        self.ended_thread = has_ended.then_some(top);
        Ok(live_from.unwrap_or(if has_ended { top } else { range.start }))
    }

    /// A thread's descriptor lies above its stack. It has its own address twice, and the canary that
    /// all threads share.
    fn first_descriptor(&self, mapping: &Mapping) -> io::Result<Option<u64>> {
        let Process { memory, threads, .. } = self.process;
        if let Some(thread) = threads
            .iter()
            .find(|it| mapping.range.contains(&it.live_from) && mapping.range.contains(&it.pointer))
        {
            let is_only_one = mapping.range.end - thread.pointer <= 2 * DESCRIPTOR;
            if is_only_one {
                return Ok(Some(thread.pointer));
            }
        }
        let canary = |descriptor: u64| memory.word(descriptor.wrapping_add(40));
        let mut buffer = Vec::new();
        for piece in memory.used_pieces(mapping.range.clone()) {
            if self.index.containing(piece.start).is_some() {
                break;
            }
            memory.copy(piece.clone(), &mut buffer)?;
            let mut places = (piece.start..).step_by(64).zip(buffer.chunks(64));
            let is_descriptor = |&(address, line): &(u64, &[u8])| {
                words(line).step_by(2).take(2).all(|word| word == address)
                    && threads.iter().any(|thread| canary(thread.pointer) == canary(address))
            };
            if let Some((address, _)) = places.find(is_descriptor) {
                return Ok(Some(address));
            }
        }
        Ok(None)
    }

    fn search(
        &mut self,
        range: Range<u64>,
        is_root: impl Fn(u64) -> bool,
        mapping: Option<&'a Mapping>,
    ) -> io::Result<()> {
        let (memory, index, mut buffer) = (self.process.memory, self.index, Vec::new());
        let libc = self.process.modules.named("libc.so").map_or(0..0, |libc| libc.range.clone());
        for piece in memory.used_pieces(range.start.next_multiple_of(8).min(range.end)..range.end) {
            let block = index.containing(piece.start);
            if !is_root(piece.start) && block == index.containing(piece.end - 1) {
                continue;
            }
            memory.copy(piece.clone(), &mut buffer)?;
            for (address, word) in (piece.start..).step_by(8).zip(words(&buffer)) {
                let Some(block) = index.target(word).filter(|_| is_root(address)) else { continue };
                // The main arena is one of libc's statics.
                if !(libc.contains(&address)
                    && glibc::is_next_chunk(&index.nodes[block as usize], word))
                {
                    let holder = self.holder(address, mapping);
                    self.add(block, holder);
                }
            }
        }
        Ok(())
    }

    fn holder(&mut self, address: u64, mapping: Option<&'a Mapping>) -> Holder<'a> {
        let rank = |module: &Loaded| match origin::is_runtime_module(&module.binary.name) {
            true => Rank::Runtime,
            false => Rank::Variable,
        };
        if let Some(module) = self.process.modules.at(address) {
            return Holder::Static(
                rank(module),
                module.variable(address).ok_or(&module.binary.name),
            );
        }
        let after = self.thread_locals.partition_point(|(block, _)| block.start <= address);
        if let Some((block, module)) =
            self.thread_locals[..after].last().filter(|it| it.0.contains(&address))
        {
            let symbol = module.binary.thread_local(address - block.start);
            return Holder::ThreadLocal(rank(module), symbol.ok_or(&module.binary.name));
        }
        let threads = self.process.threads;
        let mut descriptors = threads.iter().map(|thread| thread.pointer).chain(self.ended_thread);
        if descriptors.any(|descriptor| address.wrapping_sub(descriptor) < DESCRIPTOR) {
            return Holder::Other(Rank::Runtime, "a thread's descriptor");
        }
        let is_on_stack = |thread: &&Thread| {
            mapping.is_some_and(|it| it.range.contains(&thread.live_from))
                && thread.live_from <= address
                && (address < thread.pointer || thread.pointer < thread.live_from)
        };
        match (threads.iter().find(is_on_stack), mapping) {
            (Some(thread), _) => Holder::Local(self.frame(thread, address)),
            (None, Some(mapping)) if mapping.name.starts_with('/') => Holder::File(&mapping.name),
            _ => Holder::Other(Rank::Mapping, "an anonymous mapping"),
        }
    }

    /// The code of the frame that has an address, or of its nearest caller outside the runtime,
    /// whose registers that frame may have saved.
    fn frame(&mut self, thread: &Thread, address: u64) -> u64 {
        let Process { memory, modules, symbols, .. } = self.process;
        let unwinder = self.unwinder.get_or_insert_with(|| Unwinder::new(modules));
        let frames = self.frames.entry(thread.pointer).or_insert_with(|| {
            let mut frames = unwinder.frames(thread.position, |address| memory.word(address));
            let mut caller = 0;
            for (code, _) in frames.iter_mut().rev() {
                caller = if symbols.is_runtime(&modules.call(*code)) { caller } else { *code };
                *code = caller;
            }
            frames
        });
        let inside = frames.iter().take_while(|(_, lowest)| *lowest <= address).last();
        inside.or(frames.first()).map_or(0, |(code, _)| *code)
    }

    fn add(&mut self, block: u32, holder: Holder<'a>) {
        let Process { modules, symbols, .. } = self.process;
        let (rank, holder) = self.holders.entry(holder).or_insert_with(|| {
            let variable = |symbol| names::variable(&elf::demangle(symbol));
            let (rank, name) = match holder {
                Holder::Static(rank, name) => {
                    (rank, name.map_or_else(|it| format!("a static of {it}"), variable))
                }
                Holder::ThreadLocal(rank, name) => {
                    (rank, name.map_or_else(|it| format!("a thread-local of {it}"), variable))
                }
                Holder::Local(code) => match symbols.function(&modules.call(code)) {
                    Some(function) => {
                        (Rank::Local, format!("a local of {}", names::plain_function(&function)))
                    }
                    None => (Rank::Register, "a thread's stack".to_owned()),
                },
                Holder::File(path) => (Rank::Mapping, format!("a mapping of {path}")),
                Holder::Other(rank, name) => (rank, name.to_owned()),
            };
            (if names::is_standard(&name) { Rank::Runtime } else { rank }, name.into())
        });
        self.roots.push(Root { rank: *rank, holder: Arc::clone(holder), block });
    }
}
