//! Labels the roots that lie in statics, thread-locals and locals.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::blocks::Labeller;
use super::descent::Word;
use super::view::View;
use crate::model::graph::{Rank, UNTYPED};
use crate::model::names;
use crate::model::pointer::Step;
use crate::model::stack::Origin;
use crate::observe::dwarf::{self, Entry, FrameBases};
use crate::observe::elf;
use crate::observe::scan::address_space::AddressSpace;
use crate::observe::scan::thread_locals::{self, ThreadLocalBlock};
use crate::observe::symbols::Symbols;
use crate::observe::unwind::Unwinder;
use crate::os::arch::Position;

/// The steps that name variables. A label knows a step by its address, so none may be dropped.
#[derive(Default)]
pub struct Variables {
    steps: FxHashMap<Entry, Rc<Step>>,
}

impl Variables {
    pub fn label_statics(&mut self, labeller: &mut Labeller, space: &AddressSpace) {
        let placements = thread_locals::placements(space).unwrap_or_default();
        let thread_locals = thread_locals::blocks(space, &placements);
        for index in 0..labeller.graph.roots.len() {
            let root = &labeller.graph.roots[index];
            let (address, name) = (root.address, Arc::clone(&root.holder));
            if let Some((variable, start)) =
                static_at(address, space, &thread_locals, labeller.symbols)
                && let Some(value) = variable.type_entry()
            {
                let value = labeller.descent.types.get(value);
                let word = labeller.descent.word_in_static(&value, start, address);
                let origin = labeller.descent.types.origin(variable);
                self.label(labeller, index, word, variable, || Step::Variable { name, origin });
            }
        }
    }

    /// A word can be in several locals, as when one has been passed on. The innermost names it. A word
    /// in none may be in a value that a local refers to, such as one that is being dropped.
    pub fn label_locals(&mut self, labeller: &mut Labeller, space: &AddressSpace) {
        let roots = labeller.graph.roots.iter().map(|root| root.address);
        let mut by_address = Vec::from_iter(roots.zip(0..));
        by_address.sort_unstable();
        let mut unwinder = Unwinder::new(space.modules);
        let mut locals = Vec::new();
        for thread in space.threads {
            let frames = unwinder.frames(thread.position, |address| space.memory.word(address));
            for (frame, caller) in frames.iter().zip(frames.iter().skip(1)) {
                let call = space.modules.call(frame.instruction);
                let catalog = call.module.and_then(|module| labeller.symbols.catalog(&module));
                let Some(catalog) = catalog else { continue };
                let position = Position { instruction: call.address, ..*frame };
                let bases = FrameBases { position, cfa: caller.stack_pointer };
                let pages = &mut labeller.descent.pages;
                locals.extend(dwarf::locals_at(catalog, bases, &mut |address| pages.word(address)));
            }
        }
        for local in &locals {
            if let Some(value) = local.variable.type_entry() {
                self.label_local(labeller, local, (value, local.address), &by_address);
            }
        }
        // The outermost refers to the most whole value.
        for local in locals.iter().rev() {
            let pointer =
                local.variable.type_entry().filter(|value| value.is_rust() && value.is_pointer());
            if let Some(pointee) = pointer.and_then(Entry::type_entry) {
                let address = labeller.descent.pages.word(local.address);
                self.label_local(labeller, local, (pointee, address), &by_address);
            }
        }
    }

    /// Labels the roots in a value, which is given by its type and its address.
    fn label_local(
        &mut self,
        labeller: &mut Labeller,
        local: &dwarf::Local,
        (value, start): (Entry, u64),
        roots: &[(u64, usize)],
    ) {
        // The parameter of `drop_in_place` has no name.
        let name = local.variable.name().unwrap_or("0");
        let (first, size) = (roots.partition_point(|&(address, _)| address < start), value.size());
        for &(address, index) in
            roots[first..].iter().take_while(|(address, _)| address - start < size)
        {
            let earlier = labeller.graph.roots[index].pointer;
            if earlier != UNTYPED && !labeller.graph.kind(earlier).is_approximate() {
                continue;
            }
            let view = View::one(labeller.descent.types.get(value), start);
            let word = labeller.descent.word_in(&view, address);
            let symbol = local.function.symbol().unwrap_or_default();
            let function = names::plain_function(&elf::demangle(symbol));
            let origin = labeller.descent.types.origin(local.function);
            let step = || Step::Variable { name: format!("{function}.{name}").into(), origin };
            self.label(labeller, index, word, local.variable, step);
            let root = &mut labeller.graph.roots[index];
            if origin != Origin::Runtime {
                (root.rank, root.holder) = (Rank::Local, format!("a local of {function}").into());
            }
        }
    }

    fn label(
        &mut self,
        labeller: &mut Labeller,
        root: usize,
        word: Word,
        variable: Entry,
        step: impl FnOnce() -> Step,
    ) {
        let step = self.steps.entry(variable).or_insert_with(|| Rc::new(step()));
        labeller.descent.steps.insert(0, Rc::clone(step));
        let (address, block) =
            (labeller.graph.roots[root].address, labeller.graph.roots[root].block);
        labeller.graph.roots[root].pointer = labeller.label(word, address, block);
    }
}

/// Returns the static or the thread-local that has an address, and the address at which it starts.
fn static_at(
    address: u64,
    space: &AddressSpace,
    thread_locals: &[ThreadLocalBlock],
    symbols: &Symbols,
) -> Option<(Entry, u64)> {
    if let Some(block) = thread_locals::block_at(thread_locals, address) {
        let (symbol, start) = block.binary.thread_local_at(address - block.range.start)?;
        let variable = symbols.catalog(&block.binary.module)?.thread_local(symbol)?;
        return Some((variable, block.range.start + start));
    }
    let module = space.modules.at(address)?;
    let catalog = symbols.catalog(&module.binary.module)?;
    let (variable, start) = catalog.static_at(address.wrapping_sub(module.bias))?;
    Some((variable, start.wrapping_add(module.bias)))
}
