//! Moves the first instruction of a function elsewhere, to make room for a jump.

use heapcheck_tracer::patch::{self, MOVED_BYTES};

use super::super::code::Function;

const JUMP: u32 = 0x1400_0000;
const CALL: u32 = 0x9400_0000;
const ADRP: u32 = 0x9000_0000;
const ADD: u32 = 0x9100_0000;

/// `bti c`, `bti jc`, `paciasp` and `pacibsp`, one of which an indirect call may have to land on.
const LANDING_PADS: [u32; 4] = [0xd503_245f, 0xd503_24df, 0xd503_233f, 0xd503_237f];

/// Reads a signed field of so many bits.
fn field(instruction: u32, lowest: u32, bits: u32) -> i64 {
    ((instruction << (32 - lowest - bits)) as i32 >> (32 - bits)).into()
}

fn jump(from: u64, to: u64) -> Option<u32> {
    patch::jump(from as usize, to as usize).map(u32::from_ne_bytes)
}

/// Returns an `adrp` at `at` for the page of an address.
fn load_page(register: u32, at: u64, address: u64) -> Option<u32> {
    let pages = (address >> 12) as i64 - (at >> 12) as i64;
    let instruction =
        ADRP | (pages as u32 & 3) << 29 | (pages as u32 >> 2 & 0x7_ffff) << 5 | register;
    (-1 << 20..1 << 20).contains(&pages).then_some(instruction)
}

/// Returns instructions for the address `to` that do what one at `from` does.
fn relocated(instruction: u32, from: u64, to: u64) -> Option<Vec<u32>> {
    let target = |lowest, bits| from.wrapping_add_signed(field(instruction, lowest, bits) * 4);
    // It skips the jump that skips the one to its real target.
    let branch = |bits: u32| {
        let near = instruction & !(((1 << bits) - 1) << 5) | 2 << 5;
        Some(vec![near, JUMP | 2, jump(to + 8, target(5, bits))?])
    };
    let (register, distance) =
        (instruction & 31, field(instruction, 5, 19) << 2 | i64::from(instruction >> 29 & 3));
    match instruction {
        // b, bl
        _ if instruction & 0x7c00_0000 == JUMP => {
            Some(vec![jump(to, target(0, 26))? | instruction & CALL])
        }
        // b.cond; cbz, cbnz
        _ if instruction >> 24 == 0x54 || instruction & 0x7e00_0000 == 0x3400_0000 => branch(19),
        // tbz, tbnz
        _ if instruction & 0x7e00_0000 == 0x3600_0000 => branch(14),
        _ if instruction & 0x9f00_0000 == ADRP => {
            Some(vec![load_page(register, to, from.wrapping_add_signed(distance << 12))?])
        }
        // adr
        _ if instruction & 0x9f00_0000 == 0x1000_0000 => {
            let address = from.wrapping_add_signed(distance);
            let add = ADD | (address as u32 & 0xfff) << 10 | register << 5 | register;
            Some(vec![load_page(register, to, address)?, add])
        }
        // A load of a literal, which compilers keep for other models of code.
        _ if instruction & 0x3b00_0000 == 0x1800_0000 => None,
        _ => Some(vec![instruction]),
    }
}

impl Function<'_> {
    fn instructions(&self) -> impl Iterator<Item = (u64, u32)> {
        let code = self.code.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes));
        (self.address..self.address + self.size).step_by(4).zip(code)
    }

    /// Lists the addresses of the functions that it calls directly.
    pub fn callees(&self) -> impl Iterator<Item = u64> {
        let calls =
            self.instructions().filter(|(_, instruction)| instruction & 0xfc00_0000 == CALL);
        calls.map(|(at, call)| at.wrapping_add_signed(field(call, 0, 26) * 4))
    }

    /// Returns how far into it a jump may be written. A landing pad stays where it is.
    pub fn jump_offset(&self) -> usize {
        let first = self.instructions().next();
        if first.is_some_and(|(_, instruction)| LANDING_PADS.contains(&instruction)) {
            4
        } else {
            0
        }
    }

    /// Returns code for the address `to` that does what a call of the function does.
    pub fn moved(&self, to: u64) -> Option<[u8; MOVED_BYTES]> {
        let kept = self.jump_offset() / 4;
        let mut code = Vec::from_iter(self.instructions().take(kept).map(|(_, pad)| pad));
        let (at, replaced) = self.instructions().nth(kept)?;
        code.extend(relocated(replaced, at, to + 4 * code.len() as u64)?);
        code.push(jump(to + 4 * code.len() as u64, at + 4)?);
        let bytes = Vec::from_iter(code.into_iter().flat_map(u32::to_ne_bytes));
        let mut moved = [0; MOVED_BYTES];
        moved[..bytes.len()].copy_from_slice(&bytes);
        Some(moved)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Moves a function from 0x2000 to 0x1000, and returns the code without its padding.
    fn moved(instructions: &[u32]) -> Option<Vec<u32>> {
        let code = Vec::from_iter(instructions.iter().flat_map(|word| word.to_ne_bytes()));
        let moved =
            Function { address: 0x2000, size: code.len() as u64, code: &code }.moved(0x1000)?;
        let words = moved.as_chunks().0.iter().map(|&bytes| u32::from_ne_bytes(bytes));
        Some(words.take_while(|&word| word != 0).collect())
    }

    #[test]
    fn a_branch_keeps_its_target() {
        // cbz x0, 0x2040
        assert_eq!(
            moved(&[0xb400_0200]).unwrap(),
            [0xb400_0040, 0x1400_0002, 0x1400_040e, 0x1400_03fe]
        );
        // b 0x1ff0
        assert_eq!(moved(&[0x17ff_fffc]).unwrap()[0], 0x1400_03fc);
    }

    #[test]
    fn a_landing_pad_is_repeated_and_a_page_is_found_again() {
        // paciasp; adrp x1, 0x5000
        assert_eq!(
            moved(&[0xd503_233f, 0xf000_0001]).unwrap(),
            [0xd503_233f, 0x9000_0021, 0x1400_0400]
        );
    }

    #[test]
    fn a_load_of_a_literal_is_refused() {
        assert_eq!(moved(&[0x5800_0041]), None);
    }
}
