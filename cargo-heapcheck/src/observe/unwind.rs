//! Walks the stack of another process's thread.

#![forbid(unsafe_code)]

use framehop::{ExplicitModuleSectionInfo, FrameAddress, Unwinder as _};
use heapcheck_tracer::ledger::MAX_FRAMES;
use object::{Object, ObjectSection};

use super::loaded::{Loaded, Modules};
use crate::os::arch::{Position, UnwindCache, UnwindTables};

/// The unwind tables of a process's modules.
pub struct Unwinder {
    tables: UnwindTables<&'static [u8]>,
    cache: UnwindCache,
}

impl Unwinder {
    pub fn new(modules: &Modules) -> Self {
        let mut tables = UnwindTables::new();
        for module in &modules.0 {
            tables.add_module(tables_of(module));
        }
        Self { tables, cache: UnwindCache::new() }
    }

    /// Lists a thread's frames, innermost first, each with an address within its current
    /// instruction. `read_word` reads from its stack.
    pub fn frames(
        &mut self,
        from: Position,
        mut read_word: impl FnMut(u64) -> Option<u64>,
    ) -> Vec<Position> {
        let mut read = |address| read_word(address).ok_or(());
        let mut registers = from.unwind_registers();
        let mut next = Some(FrameAddress::from_instruction_pointer(from.instruction));
        let mut frames = Vec::new();
        while let Some(frame) = next
            && frames.len() < MAX_FRAMES
        {
            let instruction = frame.address_for_lookup();
            frames.push(Position::unwound(instruction, &registers));
            let caller =
                self.tables.unwind_frame(frame, &mut registers, &mut self.cache, &mut read);
            next = caller.ok().flatten().and_then(FrameAddress::from_return_address);
        }
        frames
    }
}

fn tables_of(module: &Loaded) -> framehop::Module<&'static [u8]> {
    let elf = &module.binary.elf;
    let addresses = |name| {
        let section = elf.section_by_name(name)?;
        Some(section.address()..section.address().saturating_add(section.size()))
    };
    let data = |name| elf.section_by_name(name)?.data().ok();
    let sections = ExplicitModuleSectionInfo {
        text_svma: addresses(".text"),
        got_svma: addresses(".got"),
        eh_frame_svma: addresses(".eh_frame"),
        eh_frame: data(".eh_frame"),
        eh_frame_hdr_svma: addresses(".eh_frame_hdr"),
        eh_frame_hdr: data(".eh_frame_hdr"),
        ..ExplicitModuleSectionInfo::default()
    };
    framehop::Module::new(module.binary.name.clone(), module.range.clone(), module.bias, sections)
}
