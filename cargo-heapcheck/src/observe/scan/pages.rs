//! Reads single words of a stopped process, through copies of the pages around them.

use rustc_hash::FxHashMap;

use crate::os::memory::Memory;

/// The number of bytes that are copied at a time.
const CHUNK: u64 = 16 << 10;

/// The most copies that are kept.
const MOST_CHUNKS: usize = 2048;

pub struct Pages<'a> {
    memory: &'a Memory,
    chunks: FxHashMap<u64, Vec<u8>>,
    /// The number of words that have been read.
    pub reads: u64,
}

impl<'a> Pages<'a> {
    pub fn new(memory: &'a Memory) -> Self {
        Self { memory, chunks: FxHashMap::default(), reads: 0 }
    }

    /// Reads the word at an address. Memory that is not mapped reads as zeroes.
    pub fn word(&mut self, address: u64) -> u64 {
        self.reads += 1;
        let start = address / CHUNK * CHUNK;
        // A chunk has a word more, so that one which is not aligned is whole.
        let Some(end) = start.checked_add(CHUNK + 8) else { return 0 };
        if self.chunks.len() >= MOST_CHUNKS {
            self.chunks.clear();
        }
        let chunk = self.chunks.entry(start).or_insert_with(|| {
            let mut bytes = Vec::new();
            self.memory.copy(start..end, &mut bytes).map(|()| bytes).unwrap_or_default()
        });
        let bytes = chunk.get((address - start) as usize..).and_then(<[u8]>::first_chunk);
        bytes.map_or(0, |&bytes| u64::from_ne_bytes(bytes))
    }
}
