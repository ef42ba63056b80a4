//! Reads the argument of a call that the user has asked to count.

use crate::os::arch::calls::Arguments;
use crate::os::memory::Memory;

const MAX_TEXT_BYTES: usize = 200;

/// An argument to read. Only arguments in integer registers have an index, and the first has 0.
#[derive(Clone, Copy)]
pub enum Argument {
    Value {
        index: usize,
    },
    /// The argument points to a text. Without an argument for its length, that ends at a zero byte.
    Text {
        index: usize,
        length_index: Option<usize>,
    },
}

impl Argument {
    /// Returns the argument's value as the probe shows it.
    pub fn read(self, arguments: Arguments, memory: &Memory) -> String {
        match self {
            Self::Value { index } => match arguments[index] as i64 {
                small @ -0xffff..=0xffff => small.to_string(),
                large => format!("{large:#x}"),
            },
            Self::Text { index, length_index } => {
                read_text(memory, arguments[index], length_index.map(|index| arguments[index]))
            }
        }
    }
}

/// Reads the start of a text of the given length or, without one, of a C string.
pub fn read_text(memory: &Memory, address: u64, length: Option<u64>) -> String {
    let text = match length {
        Some(length) => {
            let mut bytes = vec![0; length.min(MAX_TEXT_BYTES as u64) as usize];
            let read = memory.read(address, &mut bytes);
            read.ok().map(|()| String::from_utf8_lossy(&bytes).into_owned())
        }
        None => memory.text(address, MAX_TEXT_BYTES),
    };
    text.unwrap_or_else(|| format!("(no text at {address:#x})"))
}
