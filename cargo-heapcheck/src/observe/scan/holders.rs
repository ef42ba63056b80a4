//! Says what holds a root: a static, a thread-local, a local of some function, or a mapping.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::address_space::AddressSpace;
use super::thread_locals::{self, ThreadLocalBlock};
use super::threads::Thread;
use crate::model::graph::{Rank, Root, UNTYPED};
use crate::model::names;
use crate::observe::loaded::Modules;
use crate::observe::symbols::Symbols;
use crate::observe::unwind::Unwinder;
use crate::observe::{elf, origin};
use crate::os::arch::{Position, thread_descriptor};
use crate::os::mappings::Mapping;

/// The place of a pointer outside the heap.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Holder<'a> {
    Static(Variable<'a>),
    ThreadLocal(Variable<'a>),
    /// A frame on a stack, by the address of its current instruction. That is 0 if it is unknown.
    Local {
        instruction: u64,
    },
    Register,
    ThreadDescriptor,
    FileMapping {
        path: &'a str,
    },
    AnonymousMapping,
    OlderMemory,
}

/// A static or a thread-local, by the name of its module and by its symbol, if it has one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Variable<'a> {
    module: &'a str,
    symbol: Option<&'static str>,
}

impl Variable<'_> {
    /// Returns its rank and its name. `kind` is what to call it if it has no symbol.
    fn describe(self, kind: &str) -> (Rank, String) {
        let rank =
            if origin::is_runtime_module(self.module) { Rank::Runtime } else { Rank::Variable };
        match self.symbol {
            Some(symbol) => (rank, names::variable(&elf::demangle(symbol))),
            None => (rank, format!("a {kind} of {}", self.module)),
        }
    }
}

impl Holder<'_> {
    /// Returns the rank and the name of the roots that it holds.
    fn describe(self, modules: &Modules, symbols: &Symbols) -> (Rank, Arc<str>) {
        let (rank, name) = match self {
            Self::Static(variable) => variable.describe("static"),
            Self::ThreadLocal(variable) => variable.describe("thread-local"),
            Self::Local { instruction } => match symbols.function(&modules.call(instruction)) {
                Some(function) => {
                    (Rank::Local, format!("a local of {}", names::plain_function(&function)))
                }
                None => (Rank::Register, "a thread's stack".to_owned()),
            },
            Self::Register => (Rank::Register, "a thread's register".to_owned()),
            Self::ThreadDescriptor => (Rank::Runtime, "a thread's descriptor".to_owned()),
            Self::FileMapping { path } => (Rank::Mapping, format!("a mapping of {path}")),
            Self::AnonymousMapping => (Rank::Mapping, "an anonymous mapping".to_owned()),
            Self::OlderMemory => (Rank::Mapping, "memory from before the attachment".to_owned()),
        };
        let rank = if names::is_standard(&name) { Rank::Runtime } else { rank };
        (rank, name.into())
    }
}

/// The holders in one stopped process. Each stack is unwound once, and each holder named once.
pub struct Holders<'a> {
    space: &'a AddressSpace<'a>,
    thread_locals: &'a [ThreadLocalBlock<'a>],
    symbols: &'a Symbols,
    /// The descriptor above the latest stack that was found, if that stack's thread has ended.
    pub ended_thread: Option<u64>,
    unwinder: Option<Unwinder>,
    /// The frames of each thread, by its thread pointer.
    frames: FxHashMap<u64, Vec<Position>>,
    descriptions: FxHashMap<Holder<'a>, (Rank, Arc<str>)>,
}

impl<'a> Holders<'a> {
    pub fn new(
        space: &'a AddressSpace<'a>,
        thread_locals: &'a [ThreadLocalBlock<'a>],
        symbols: &'a Symbols,
    ) -> Self {
        Self {
            space,
            thread_locals,
            symbols,
            ended_thread: None,
            unwinder: None,
            frames: FxHashMap::default(),
            descriptions: FxHashMap::default(),
        }
    }

    /// Makes the root for a holder's pointer to a block.
    pub fn root(&mut self, holder: Holder<'a>, address: u64, block: u32) -> Root {
        let describe = || holder.describe(self.space.modules, self.symbols);
        let (rank, name) = self.descriptions.entry(holder).or_insert_with(describe);
        Root { rank: *rank, holder: Arc::clone(name), address, block, pointer: UNTYPED }
    }

    /// Tells what lies at an address. `mapping` is the one that it is in, unless it is in the heap.
    pub fn at(&mut self, address: u64, mapping: Option<&'a Mapping>) -> Holder<'a> {
        if let Some(variable) = self.thread_local_at(address) {
            return Holder::ThreadLocal(variable);
        }
        if self.is_in_descriptor(address) {
            return Holder::ThreadDescriptor;
        }
        // These come later, since the loader may put the others into a gap between its segments.
        if let Some(module) = self.space.modules.at(address) {
            let symbol = module.static_at(address);
            return Holder::Static(Variable { module: &module.binary.name, symbol });
        }
        let Some(mapping) = mapping else { return Holder::AnonymousMapping };
        let mut threads = self.space.threads.iter();
        match threads.find(|thread| is_on_stack(address, mapping, thread)) {
            Some(thread) => {
                Holder::Local { instruction: self.instruction_of_frame(thread, address) }
            }
            None if mapping.name.starts_with('/') => Holder::FileMapping { path: &mapping.name },
            None if self.space.is_attached => Holder::OlderMemory,
            None => Holder::AnonymousMapping,
        }
    }

    fn thread_local_at(&self, address: u64) -> Option<Variable<'a>> {
        let block = thread_locals::block_at(self.thread_locals, address)?;
        let symbol = block.binary.thread_local_at(address - block.range.start);
        Some(Variable { module: &block.binary.name, symbol: symbol.map(|(name, _)| name) })
    }

    fn is_in_descriptor(&self, address: u64) -> bool {
        let running = self.space.threads.iter().map(|thread| thread.descriptor);
        let mut descriptors = running.chain(self.ended_thread);
        descriptors.any(|descriptor| address.wrapping_sub(descriptor) < thread_descriptor::SIZE)
    }

    /// Returns the current instruction of the frame that has an address on a thread's stack.
    fn instruction_of_frame(&mut self, thread: &Thread, address: u64) -> u64 {
        let AddressSpace { memory, modules, .. } = self.space;
        let unwinder = self.unwinder.get_or_insert_with(|| Unwinder::new(modules));
        let frames = self.frames.entry(thread.pointer).or_insert_with(|| {
            let mut frames = unwinder.frames(thread.position, |address| memory.word(address));
            attribute_runtime_frames(&mut frames, modules, self.symbols);
            frames
        });
        let containing = frames.iter().take_while(|frame| frame.stack_pointer <= address).last();
        containing.or(frames.first()).map_or(0, |frame| frame.instruction)
    }
}

/// Gives each frame of the runtime the instruction of its nearest caller outside the runtime, whose
/// registers that frame may have saved.
fn attribute_runtime_frames(frames: &mut [Position], modules: &Modules, symbols: &Symbols) {
    let mut caller = 0;
    for frame in frames.iter_mut().rev() {
        if symbols.is_runtime(&modules.call(frame.instruction)) {
            frame.instruction = caller;
        } else {
            caller = frame.instruction;
        }
    }
}

/// Whether an address in a mapping is in the live part of a thread's stack.
fn is_on_stack(address: u64, mapping: &Mapping, thread: &Thread) -> bool {
    // The descriptor ends the stack, except the main thread's, which lies elsewhere.
    let is_below_top = address < thread.descriptor || thread.descriptor < thread.live_from;
    mapping.range.contains(&thread.live_from) && thread.live_from <= address && is_below_top
}
