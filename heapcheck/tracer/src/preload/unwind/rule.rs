//! Reduces a module's unwind table, at one return address, to a rule that fits a word.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::preload::arch;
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
    /// Where the caller's frame pointer is saved, as an offset from the CFA, or 0 if it is still in place.
    pub saved_frame_pointer: i16,
    /// The number of the module that holds the code, or 0.
    pub module: u16,
}

impl UnwindRule {
    /// Packs a rule, or returns `None` if an offset does not fit.
    fn new(cfa: Cfa, offset: i64, saved_frame_pointer: i64) -> Option<Self> {
        Some(Self {
            packed_cfa: i32::try_from(offset.checked_mul(8)?).ok()? | cfa as i32,
            saved_frame_pointer: saved_frame_pointer.try_into().ok()?,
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

    /// Looks up the rule for the frame that `return_address` returns into.
    #[inline(never)]
    pub fn resolve(return_address: usize) -> Self {
        let end = Self { packed_cfa: Cfa::End as i32, saved_frame_pointer: 0, module: 0 };
        let call = return_address.wrapping_sub(1);
        let Some(object) = LoadedObject::at(call) else { return end };
        let module = PROCESS.modules.number(&PROCESS.ledger, &object);
        Self { module, ..from_table(&object, call as u64).unwrap_or(end) }
    }
}

/// Fixed storage for gimli, small enough for a signal's stack.
struct Storage;

impl UnwindContextStorage<usize> for Storage {
    // The sixteen general registers and the return address.
    type Rules = [(Register, RegisterRule<usize>); 17];
    type Stack = [UnwindTableRow<usize, Self>; 3];
}

type EhFrameSection = EhFrame<EndianSlice<'static, NativeEndian>>;

/// Makes the rule for the instruction at `call` from a module's `.eh_frame`.
#[inline(never)]
fn from_table(object: &LoadedObject, call: u64) -> Option<UnwindRule> {
    // The sections' lengths are not in memory. gimli reads only what the index points it to.
    let from = |start: usize| {
        let length = (isize::MAX as usize).checked_sub(start).filter(|_| start != 0)?;
        // SAFETY: the sections are loaded, and the module stays while its code is on the stack.
        Some(unsafe { core::slice::from_raw_parts(start as *const u8, length) })
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(object.eh_frame_hdr as u64);
    let index = EhFrameHdr::new(from(object.eh_frame_hdr)?, NativeEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let section = EhFrame::new(from(start as usize)?, NativeEndian);
    let function =
        index.table()?.fde_for_address(&section, &bases, call, EhFrame::cie_from_offset).ok()?;
    if function.is_signal_trampoline() {
        return UnwindRule::new(Cfa::Signal, 0, 0);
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
    if row.register(arch::RETURN_ADDRESS)? != RegisterRule::Offset(-8) {
        return None;
    }
    let saved = match row.register(arch::FRAME_POINTER) {
        None | Some(RegisterRule::SameValue | RegisterRule::Undefined) => Some(0),
        Some(RegisterRule::Offset(offset)) => Some(offset),
        Some(_) => None,
    };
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
                ] => UnwindRule::new(Cfa::Stored, offset, 0),
                _ => None,
            }
        }
    }
}
