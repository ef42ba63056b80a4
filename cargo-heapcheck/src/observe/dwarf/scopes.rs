//! Finds the functions that an instruction is in, and where their locals lie.

use gimli::{EvaluationResult, Expression, Location, Piece, Register, Value};

use super::catalog::Catalog;
use super::entry::Entry;
use crate::observe::debug_info::Reader;
use crate::os::arch::Position;

/// The most operations that are carried out to find one variable.
const MOST_OPERATIONS: u32 = 64;

/// The values from which the addresses of one frame's locals are reckoned.
#[derive(Clone, Copy)]
pub struct FrameBases {
    /// Its registers, with its instruction as a link-time address.
    pub position: Position,
    /// Its canonical frame address, which is its caller's stack pointer.
    pub cfa: u64,
}

/// A local variable that lies whole in memory.
pub struct Local {
    pub variable: Entry,
    /// The function that declares it, which may have been inlined.
    pub function: Entry,
    pub address: u64,
}

/// Lists the function, the inlined calls and the blocks that have an address, outermost first.
fn scopes_at(catalog: &'static Catalog, address: u64) -> Vec<Entry> {
    let inner = |scope: &Entry| scope.children().into_iter().find(|child| covers(*child, address));
    std::iter::successors(catalog.function_at(address), inner).collect()
}

fn covers(scope: Entry, address: u64) -> bool {
    let Some(Ok(mut ranges)) = scope.read().map(|entry| scope.unit().get().die_ranges(&entry))
    else {
        return false;
    };
    std::iter::from_fn(|| ranges.next().ok()?)
        .any(|range| (range.begin..range.end).contains(&address))
}

fn is_function(scope: Entry) -> bool {
    scope.tag() != gimli::DW_TAG_lexical_block
}

/// Lists the functions that have an address, innermost first. All but the last are inlined.
pub fn functions_at(catalog: &'static Catalog, address: u64) -> Vec<Entry> {
    scopes_at(catalog, address).into_iter().rev().filter(|&scope| is_function(scope)).collect()
}

impl Entry {
    pub fn parameters(self) -> Vec<Self> {
        self.with_origins()
            .flat_map(|own| own.children_with(gimli::DW_TAG_formal_parameter))
            .collect()
    }

    /// Lists all variables that a function declares, in any of its blocks.
    pub fn variables(self) -> Vec<Self> {
        let (mut variables, mut scopes) = (Vec::new(), Vec::from_iter(self.with_origins()));
        while let Some(scope) = scopes.pop() {
            variables.extend(scope.children_with(gimli::DW_TAG_variable));
            scopes.extend(scope.children_with(gimli::DW_TAG_lexical_block));
        }
        variables
    }
}

/// Lists the locals that are in scope in a frame, the last declared first.
pub fn locals_at(
    catalog: &'static Catalog,
    bases: FrameBases,
    read_word: &mut dyn FnMut(u64) -> u64,
) -> Vec<Local> {
    let scopes = scopes_at(catalog, bases.position.instruction);
    let Some(&outermost) = scopes.first() else { return Vec::new() };
    let mut frame = Frame { bases, base: None, read_word };
    frame.base = match frame.locate(outermost, gimli::DW_AT_frame_base) {
        Some(Location::Address { address }) => Some(address),
        Some(Location::Register { register }) => frame.register(register),
        _ => None,
    };
    let (mut locals, mut function) = (Vec::new(), outermost);
    for scope in scopes {
        if is_function(scope) {
            function = scope;
        }
        for variable in scope.children() {
            if let Some(Location::Address { address }) =
                frame.locate(variable, gimli::DW_AT_location)
            {
                locals.push(Local { variable, function, address });
            }
        }
    }
    locals.reverse();
    locals
}

struct Frame<'a> {
    bases: FrameBases,
    base: Option<u64>,
    read_word: &'a mut dyn FnMut(u64) -> u64,
}

impl Frame<'_> {
    fn register(&self, register: Register) -> Option<u64> {
        self.bases.position.dwarf_register(register)
    }

    /// Returns the expression that an attribute has for the frame's instruction.
    fn expression(&self, entry: Entry, name: gimli::DwAt) -> Option<Expression<Reader>> {
        let value = entry.attribute(name)?;
        value.exprloc_value().or_else(|| {
            let mut list = entry.unit().get().attr_locations(value).ok()??;
            let instruction = self.bases.position.instruction;
            let current = std::iter::from_fn(|| list.next().ok()?)
                .find(|item| (item.range.begin..item.range.end).contains(&instruction));
            Some(current?.data)
        })
    }

    /// Works out the one place that an attribute describes, if that needs no other register.
    fn locate(&mut self, entry: Entry, name: gimli::DwAt) -> Option<Location<Reader>> {
        let mut evaluation = self.expression(entry, name)?.evaluation(entry.unit().unit.encoding());
        evaluation.set_max_iterations(MOST_OPERATIONS);
        let mut result = evaluation.evaluate();
        loop {
            result = match result.ok()? {
                EvaluationResult::Complete => break,
                EvaluationResult::RequiresFrameBase => {
                    evaluation.resume_with_frame_base(self.base?)
                }
                EvaluationResult::RequiresCallFrameCfa => {
                    evaluation.resume_with_call_frame_cfa(self.bases.cfa)
                }
                EvaluationResult::RequiresRegister { register, .. } => {
                    evaluation.resume_with_register(Value::Generic(self.register(register)?))
                }
                EvaluationResult::RequiresMemory { address, size: 8, .. } => {
                    evaluation.resume_with_memory(Value::Generic((self.read_word)(address)))
                }
                _ => return None,
            };
        }
        match evaluation.as_result() {
            [Piece { size_in_bits: None, location, .. }] => Some(*location),
            _ => None,
        }
    }
}
