//! Reduces a module's unwind table, at one return address, to a rule of one or two words.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use super::eh_frame;
use crate::preload::arch::{self, SavedAt};
use crate::preload::kernel;
use crate::preload::loader::LoadedObject;
use crate::preload::process::PROCESS;

/// How to find a frame's canonical frame address (CFA), which is its caller's stack pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Cfa {
    /// The CFA is the stack pointer plus an offset.
    StackPointer = 0,
    /// The CFA is the frame pointer plus an offset.
    FramePointer = 1,
    /// The CFA is stored at an offset from the frame pointer, as when gcc realigns the stack.
    Stored = 2,
    /// The frame is a signal's trampoline, and the kernel has saved the registers.
    Signal = 3,
    /// There is no caller, or no way to find it.
    End = 4,
}

/// How to get from a frame to its caller, at one return address.
#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct UnwindRule {
    /// The offset, times eight, plus the [`Cfa`].
    packed_cfa: i32,
    pub saved: SavedAt,
    /// The number of the module that holds the code, or 0.
    pub module: u16,
}

impl UnwindRule {
    /// Packs a rule, or returns `None` if an offset does not fit.
    fn new(cfa: Cfa, offset: i64, saved: SavedAt) -> Option<Self> {
        Some(Self {
            packed_cfa: i32::try_from(offset.checked_mul(8)?).ok()? | cfa as i32,
            saved,
            module: 0,
        })
    }

    /// Returns how the CFA is found.
    #[inline(always)]
    pub fn cfa(self) -> Cfa {
        match self.packed_cfa & 7 {
            0 => Cfa::StackPointer,
            1 => Cfa::FramePointer,
            2 => Cfa::Stored,
            3 => Cfa::Signal,
            _ => Cfa::End,
        }
    }

    /// Returns the offset from the register that [`Self::cfa`] names.
    #[inline(always)]
    pub fn offset(self) -> isize {
        (self.packed_cfa >> 3) as isize
    }

    /// Returns the address at which a frame with this CFA has saved its return address.
    #[inline(always)]
    pub fn return_slot(self, cfa: usize) -> usize {
        cfa.wrapping_add_signed(self.saved.return_address())
    }

    /// Looks up the rule for the frame that `return_address` returns into.
    #[inline(never)]
    pub fn resolve(return_address: usize) -> Self {
        let plain =
            |cfa: Cfa| Self { packed_cfa: cfa as i32, saved: SavedAt::default(), module: 0 };
        let call = return_address.wrapping_sub(1);
        let Some(object) = LoadedObject::at(call) else { return plain(Cfa::End) };
        let module = PROCESS.modules.number(&PROCESS.ledger, &object);
        if arch::is_bare_trampoline(|| kernel::read_word(return_address)) {
            return Self { module, ..plain(Cfa::Signal) };
        }
        Self { module, ..from_table(&object, call as u64).unwrap_or(plain(Cfa::End)) }
    }
}

/// Fixed storage for gimli, small enough for a signal's stack.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    type Rules = [(Register, RegisterRule<usize>); arch::MOST_SAVED];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

type EhFrameSection<'a> = EhFrame<EndianSlice<'a, NativeEndian>>;

/// Makes the rule for the instruction at `call` from a module's `.eh_frame`.
#[inline(never)]
fn from_table(object: &LoadedObject, call: u64) -> Option<UnwindRule> {
    if object.eh_frame_hdr == 0 {
        return None;
    }
    // SAFETY: the loader gave this address, and the module stays loaded while its code is on the
    // stack.
    let header = unsafe { eh_frame::header_section(object.eh_frame_hdr) }?;
    let bases = BaseAddresses::default().set_eh_frame_hdr(object.eh_frame_hdr as u64);
    let header = EhFrameHdr::new(header, NativeEndian).parse(&bases, 8).ok()?;
    let table = header.table()?;
    let start = header.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let entry = table.lookup(call, &bases).ok()?;
    // SAFETY: both addresses come from the header of that same module.
    let section =
        unsafe { eh_frame::section_through(start as usize, entry.direct().ok()? as usize) }?;
    let mut section = EhFrame::new(section, NativeEndian);
    section.set_vendor(arch::VENDOR);
    let offset = table.pointer_to_offset(entry).ok()?;
    let function = section.fde_from_offset(&bases, offset, EhFrame::cie_from_offset).ok()?;
    if !function.contains(call) {
        return None;
    }
    if function.is_signal_trampoline() {
        return UnwindRule::new(Cfa::Signal, 0, SavedAt::default());
    }
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = function.unwind_info_for_address(&section, &bases, &mut context, call).ok()?;
    from_row(row, &section, function.cie().encoding())
}

/// Reduces a row of an unwind table to a rule, if it has one of the forms that compilers produce.
fn from_row(
    row: &UnwindTableRow<usize, Storage>,
    section: &EhFrameSection,
    encoding: gimli::Encoding,
) -> Option<UnwindRule> {
    let RegisterRule::Offset(return_address) = row.register(arch::RETURN_ADDRESS)? else {
        return None;
    };
    let frame_pointer = match row.register(arch::FRAME_POINTER) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(RegisterRule::Offset(offset)) => Some(offset),
        Some(_) => None,
    };
    let saved = frame_pointer.and_then(|offset| SavedAt::new(offset, return_address));
    match *row.cfa() {
        CfaRule::RegisterAndOffset { register: arch::STACK_POINTER, offset } => {
            UnwindRule::new(Cfa::StackPointer, offset, saved?)
        }
        CfaRule::RegisterAndOffset { register: arch::FRAME_POINTER, offset } => {
            UnwindRule::new(Cfa::FramePointer, offset, saved?)
        }
        CfaRule::RegisterAndOffset { .. } => None,
        CfaRule::Expression(expression) => {
            let mut operations = expression.get(section).ok()?.operations(encoding);
            match [operations.next().ok()?, operations.next().ok()?, operations.next().ok()?] {
                [
                    Some(Operation::RegisterOffset {
                        register: arch::FRAME_POINTER, offset, ..
                    }),
                    Some(Operation::Deref { .. }),
                    None,
                ] => UnwindRule::new(Cfa::Stored, offset, SavedAt::new(0, return_address)?),
                _ => None,
            }
        }
    }
}
