//! Moves the first instructions of a function elsewhere, to make room for a jump.

use heapcheck_tracer::patch::{JUMP_BYTES, MOVED_BYTES};
use iced_x86::{
    BlockEncoder, BlockEncoderOptions, Code, Decoder, DecoderOptions, Instruction,
    InstructionBlock, Mnemonic,
};

use super::super::code::Function;

impl Function<'_> {
    fn decoder(&self) -> Decoder<'_> {
        Decoder::with_ip(64, self.code, self.address, DecoderOptions::NONE)
    }

    fn instructions(&self) -> impl Iterator<Item = Instruction> {
        self.decoder()
            .into_iter()
            .take_while(|instruction| instruction.ip() < self.address + self.size)
    }

    /// Lists the addresses of the functions that it calls directly.
    pub fn callees(&self) -> impl Iterator<Item = u64> {
        let calls =
            self.instructions().filter(|instruction| instruction.code() == Code::Call_rel32_64);
        calls.map(|call| call.near_branch_target())
    }

    /// Returns the instructions that a jump at its start would overwrite. Returns `None` if there is
    /// no room for one, or if the function itself branches into the middle of them.
    fn prologue(&self) -> Option<Vec<Instruction>> {
        let overwritten = self.address..self.address + JUMP_BYTES as u64;
        let instructions = self.decoder().into_iter();
        let prologue =
            Vec::from_iter(instructions.take_while(|next| overwritten.contains(&next.ip())));
        let is_own_or_padding = |instruction: &Instruction| {
            let is_padding = matches!(instruction.mnemonic(), Mnemonic::Nop | Mnemonic::Int3);
            !instruction.is_invalid() && (instruction.ip() < self.address + self.size || is_padding)
        };
        let enters = |branch: Instruction| {
            overwritten.contains(&branch.near_branch_target())
                && branch.near_branch_target() != self.address
        };
        let fits =
            prologue.last()?.next_ip() >= overwritten.end && prologue.iter().all(is_own_or_padding);
        (fits && !self.instructions().any(enters)).then_some(prologue)
    }

    /// Returns how far into it a jump may be written.
    pub fn jump_offset(&self) -> usize {
        0
    }

    /// Returns code for the address `to` that does what a call of the function does.
    pub fn moved(&self, to: u64) -> Option<[u8; MOVED_BYTES]> {
        let mut instructions = self.prologue()?;
        let rest = instructions.last()?.next_ip();
        instructions.push(Instruction::with_branch(Code::Jmp_rel32_64, rest).ok()?);
        let block = InstructionBlock::new(&instructions, to);
        let code = BlockEncoder::encode(64, block, BlockEncoderOptions::NONE).ok()?.code_buffer;
        let mut moved = [0xcc; MOVED_BYTES];
        moved.get_mut(..code.len())?.copy_from_slice(&code);
        Some(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves a function from 0x2000 to 0x1000, and returns the code without its padding.
    fn moved(code: &[u8], size: u64) -> Option<Vec<u8>> {
        let moved = Function { address: 0x2000, size, code }.moved(0x1000)?;
        Some(moved[..=moved.iter().rposition(|&byte| byte != 0xcc)?].to_vec())
    }

    #[test]
    fn a_short_branch_keeps_its_target() {
        // test rdi, rdi; je +1; nop; ret
        let code = moved(&[0x48, 0x85, 0xff, 0x74, 1, 0x90, 0xc3], 7).unwrap();
        assert_eq!(code, [0x48, 0x85, 0xff, 0x0f, 0x84, 0xfd, 0x0f, 0, 0, 0xe9, 0xf7, 0x0f, 0, 0]);
    }

    #[test]
    fn a_tiny_function_needs_padding_after_it() {
        assert!(moved(&[0xc3, 0xcc, 0xcc, 0xcc, 0xcc], 1).is_some());
        assert!(moved(&[0xc3, 0x55, 0x55, 0x55, 0x55], 1).is_none() && moved(&[0xc3], 1).is_none());
    }

    #[test]
    fn a_loop_into_the_first_bytes_is_refused() {
        // push rbx; dec rdi; jne to the dec; pop rbx; ret
        assert!(moved(&[0x53, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5b, 0xc3], 8).is_none());
    }
}
