//! Reduces a module's unwind table, at one return address, to a rule that fits a word.

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, EndianSlice, NativeEndian, Operation, Register,
    RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};

use crate::preload::arch;
use crate::preload::modules::Object;
use crate::preload::process::PROCESS;

/// How to find a frame's base, which is its caller's stack pointer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Base {
    StackPointer = 0,
    FramePointer = 1,
    /// Stored at an offset from the frame pointer, as gcc does when it realigns the stack.
    Stored = 2,
    /// The frame is a signal's trampoline, and the kernel has saved the registers.
    Signal = 3,
    /// There is no caller, or no way to find it.
    End = 4,
}

#[derive(Clone, Copy)]
#[repr(C, align(8))]
pub struct Rule {
    /// The offset, times eight, plus the [`Base`].
    base: i32,
    /// Where the caller's frame pointer is saved, from the base, or 0 if it is still in place.
    pub saved_frame_pointer: i16,
    pub module: u16,
}

impl Rule {
    fn new(base: Base, offset: i64, saved_frame_pointer: i64) -> Option<Self> {
        Some(Self {
            base: i32::try_from(offset.checked_mul(8)?).ok()? | base as i32,
            saved_frame_pointer: saved_frame_pointer.try_into().ok()?,
            module: 0,
        })
    }

    #[inline(always)]
    pub fn base(self) -> Base {
        match self.base & 7 {
            0 => Base::StackPointer,
            1 => Base::FramePointer,
            2 => Base::Stored,
            3 => Base::Signal,
            _ => Base::End,
        }
    }

    #[inline(always)]
    pub fn offset(self) -> isize {
        (self.base >> 3) as isize
    }

    /// The rule for the frame that `return_address` returns into.
    #[inline(never)]
    pub fn resolve(return_address: usize) -> Self {
        let end = Self { base: Base::End as i32, saved_frame_pointer: 0, module: 0 };
        let call = return_address.wrapping_sub(1);
        let Some(object) = Object::at(call) else { return end };
        let module = PROCESS.modules.number(&object);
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

type Section = EhFrame<EndianSlice<'static, NativeEndian>>;

#[inline(never)]
fn from_table(object: &Object, call: u64) -> Option<Rule> {
    // The sections' lengths are not in memory. gimli reads only what the index points it to.
    let from = |start: usize| {
        let length = (isize::MAX as usize).checked_sub(start).filter(|_| start != 0)?;
        // SAFETY: the sections are loaded, and the module stays while its code is on the stack.
        Some(unsafe { core::slice::from_raw_parts(start as *const u8, length) })
    };
    let bases = BaseAddresses::default().set_eh_frame_hdr(object.unwind_index as u64);
    let index = EhFrameHdr::new(from(object.unwind_index)?, NativeEndian).parse(&bases, 8).ok()?;
    let start = index.eh_frame_ptr().direct().ok()?;
    let bases = bases.set_eh_frame(start);
    let section = EhFrame::new(from(start as usize)?, NativeEndian);
    let function =
        index.table()?.fde_for_address(&section, &bases, call, EhFrame::cie_from_offset).ok()?;
    if function.is_signal_trampoline() {
        return Rule::new(Base::Signal, 0, 0);
    }
    let mut context = UnwindContext::<usize, Storage>::new_in();
    let row = function.unwind_info_for_address(&section, &bases, &mut context, call).ok()?;
    from_row(row, &section, function.cie().encoding())
}

fn from_row(
    row: &UnwindTableRow<usize, Storage>,
    section: &Section,
    encoding: gimli::Encoding,
) -> Option<Rule> {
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
            Rule::new(Base::StackPointer, offset, saved?)
        }
        CfaRule::RegisterAndOffset { register: arch::FRAME_POINTER, offset } => {
            Rule::new(Base::FramePointer, offset, saved?)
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
                ] => Rule::new(Base::Stored, offset, 0),
                _ => None,
            }
        }
    }
}
