//! Walks the stack of another process's thread.

#![forbid(unsafe_code)]

use framehop::x86_64::{CacheX86_64, UnwindRegsX86_64, UnwinderX86_64};
use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use heapcheck_tracer::ledger::MAX_FRAMES;
use object::{Object, ObjectSection};

use super::loaded::{Loaded, Modules};
use crate::os::ptrace::Registers;

/// Where a thread stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    pub instruction: u64,
    pub stack_pointer: u64,
    pub frame_pointer: u64,
}

impl Position {
    pub fn of(registers: &Registers) -> Self {
        Self {
            instruction: registers.rip,
            stack_pointer: registers.rsp,
            frame_pointer: registers.rbp,
        }
    }
}

pub struct Unwinder {
    tables: UnwinderX86_64<&'static [u8]>,
    cache: CacheX86_64,
}

impl Unwinder {
    pub fn new(modules: &Modules) -> Self {
        let mut tables = UnwinderX86_64::new();
        modules.0.iter().for_each(|module| tables.add_module(tables_of(module)));
        Self { tables, cache: CacheX86_64::new() }
    }

    /// Innermost first: for each frame an address within its current instruction, and the lowest
    /// address of its part of the stack.
    pub fn frames(
        &mut self,
        from: Position,
        mut word: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<(u64, u64)> {
        let mut registers =
            UnwindRegsX86_64::new(from.instruction, from.stack_pointer, from.frame_pointer);
        let mut next = Some(FrameAddress::from_instruction_pointer(from.instruction));
        let mut frames = Vec::new();
        while let Some(frame) = next.filter(|_| frames.len() < MAX_FRAMES) {
            frames.push((frame.address_for_lookup(), registers.sp()));
            let mut read = |address| word(address).ok_or(());
            let caller =
                self.tables.unwind_frame(frame, &mut registers, &mut self.cache, &mut read);
            next = caller.ok().flatten().and_then(FrameAddress::from_return_address);
        }
        frames
    }
}

fn tables_of(module: &Loaded) -> framehop::Module<&'static [u8]> {
    let section = |name| module.binary.elf.section_by_name(name);
    let place = |name| section(name).map(|it| it.address()..it.address().saturating_add(it.size()));
    let data = |name| section(name)?.data().ok();
    let sections = ExplicitModuleSectionInfo {
        text_svma: place(".text"),
        got_svma: place(".got"),
        eh_frame_svma: place(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: place(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..ExplicitModuleSectionInfo::default()
    };
    framehop::Module::new(module.binary.name.clone(), module.range.clone(), module.bias, sections)
}
