//! Reads a chosen argument of a call.

use crate::os::memory::Memory;

pub const LONGEST_TEXT: usize = 200;

/// Arguments are numbered from 0, and only those in integer registers.
#[derive(Clone, Copy)]
pub enum Argument {
    Value(usize),
    /// Without an argument for its length, it ends at a zero.
    Text {
        start: usize,
        length: Option<usize>,
    },
}

impl Argument {
    pub fn read(self, arguments: [u64; 6], memory: &Memory) -> String {
        match self {
            Self::Value(index) => match arguments[index] as i64 {
                small @ -0xffff..=0xffff => small.to_string(),
                large => format!("{large:#x}"),
            },
            Self::Text { start, length } => {
                text(memory, arguments[start], length.map(|index| arguments[index]))
            }
        }
    }
}

pub fn text(memory: &Memory, address: u64, length: Option<u64>) -> String {
    let counted = |length: u64| {
        let mut bytes = vec![0; length.min(LONGEST_TEXT as u64) as usize];
        memory.read(address, &mut bytes).ok().map(|()| String::from_utf8_lossy(&bytes).into_owned())
    };
    length
        .map_or_else(|| memory.text(address, LONGEST_TEXT), counted)
        .unwrap_or_else(|| format!("(no text at {address:#x})"))
}
