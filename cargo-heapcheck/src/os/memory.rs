//! Reads the memory of another process.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::mappings::{self, Mapping};
use super::process;

/// The most bytes to read at a time. So many stay in the processor's cache while they are searched.
pub const PIECE: u64 = 256 << 10;

/// The bits of a page's entry in `pagemap`.
const PRESENT: u64 = 1 << 63;
const SWAPPED: u64 = 1 << 62;

/// The address space of another process.
pub struct Memory {
    /// The folder in `/proc` of a live thread. The main thread's has nothing once that has ended.
    folder: String,
    file: File,
}

impl Memory {
    /// Opens a process's memory. This fails where the system does not let a process read its
    /// child's.
    pub fn open(pid: u32) -> io::Result<Self> {
        let thread = process::threads(pid).find(|&thread| process::thread_is_alive(pid, thread));
        let folder = format!("/proc/{pid}/task/{}", thread.ok_or_else(ended)?);
        Ok(Self { file: File::open(format!("{folder}/mem"))?, folder })
    }

    /// Opens the same memory as a writable file, in which offsets are addresses.
    pub fn open_for_writing(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("{}/mem", self.folder))
    }

    /// Lists the mappings with their flags and use, for which the kernel goes through every page.
    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        let mut mappings = mappings::read(&format!("{}/smaps", self.folder))?;
        let mut pages = PageMap::of(self);
        for mapping in &mut mappings {
            // Older kernels have guards, but not the flag.
            mapping.has_guards = mapping.is_anonymous()
                && mapping.is_used
                && (mapping.has_flag("gu") || self.is_guard(&mut pages, mapping.range.start));
        }
        Ok(mappings)
    }

    /// Makes each run of guard pages an unreadable mapping of its own, as `mprotect` would have.
    /// Without that, the stacks of neighbouring threads can be one mapping.
    pub fn split_at_guards(&self, mappings: Vec<Mapping>) -> Vec<Mapping> {
        let (mut pages, mut parts) = (PageMap::of(self), Vec::<Mapping>::new());
        for mapping in mappings {
            if !mapping.has_guards {
                parts.push(mapping);
                continue;
            }
            let mut below = None;
            for page in mapping.range.clone().step_by(page_size() as usize) {
                let is_guard = self.is_guard(&mut pages, page);
                match parts.last_mut() {
                    Some(part) if below == Some(is_guard) => part.range.end += page_size(),
                    _ => parts.push(Mapping {
                        range: page..page + page_size(),
                        rights: if is_guard { "---p".to_owned() } else { mapping.rights.clone() },
                        ..mapping.clone()
                    }),
                }
                below = Some(is_guard);
            }
        }
        parts
    }

    /// The kernel lists a guard page as swapped out, but it cannot be read.
    fn is_guard(&self, pages: &mut PageMap, page: u64) -> bool {
        pages.entry(page) & SWAPPED != 0 && self.word(page).is_none()
    }

    /// Lists the mappings without their flags and use, which is much faster.
    pub fn layout(&self) -> io::Result<Vec<Mapping>> {
        mappings::read(&format!("{}/maps", self.folder))
    }

    /// Fills `bytes` from an address, or fails if any of them is not mapped.
    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    /// Reads the word at an address.
    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok()?;
        Some(u64::from_ne_bytes(bytes))
    }

    /// Reads the C string at an address, or its first `most` bytes.
    pub fn text(&self, address: u64, most: usize) -> Option<String> {
        let mut bytes = vec![0; most];
        let length = self.file.read_at(&mut bytes, address).ok()?;
        let text = bytes[..length].split(|&byte| byte == 0).next()?;
        Some(String::from_utf8_lossy(text).into_owned())
    }

    /// Fills `buffer` with the range. Pages that are not mapped read as zeroes.
    pub fn copy(&self, range: Range<u64>, buffer: &mut Vec<u8>) -> io::Result<()> {
        buffer.resize((range.end - range.start) as usize, 0);
        let mut done = 0;
        while done < buffer.len() {
            let address = range.start + done as u64;
            match self.file.read_at(&mut buffer[done..], address) {
                Ok(0) => return Err(ended()),
                Ok(length) => done += length,
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(_) => {
                    let rest_of_page =
                        ((page_size() - address % page_size()) as usize).min(buffer.len() - done);
                    buffer[done..][..rest_of_page].fill(0);
                    done += rest_of_page;
                }
            }
        }
        Ok(())
    }

    /// Splits a range into pieces of at most [`PIECE`] bytes, and leaves out the pages that were
    /// never touched. Those hold no pointer, and may be terabytes.
    pub fn used_pieces(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const STRIDE: u64 = 16 << 20;
        // A small range is quicker to read whole than to ask about.
        let pagemap = if range.end - range.start > PIECE / 4 {
            File::open(format!("{}/pagemap", self.folder)).ok()
        } else {
            None
        };
        let mut pieces: Vec<Range<u64>> = Vec::new();
        for start in (range.start / page_size() * page_size()..range.end).step_by(STRIDE as usize) {
            let pages = (range.end - start).min(STRIDE).div_ceil(page_size());
            let entries = pagemap_entries(pagemap.as_ref(), start, pages);
            for (page, entry) in (start..).step_by(page_size() as usize).zip(words(&entries)) {
                if entry & (PRESENT | SWAPPED) == 0 {
                    continue;
                }
                let page = page.max(range.start)..(page + page_size()).min(range.end);
                match pieces.last_mut() {
                    Some(last) if last.end == page.start && page.end - last.start <= PIECE => {
                        last.end = page.end;
                    }
                    _ => pieces.push(page),
                }
            }
        }
        pieces
    }
}

/// Tells which pages of a process are in memory. It is quickest for addresses in order.
pub struct PageMap {
    file: Option<File>,
    /// The addresses whose pages `entries` describes.
    window: Range<u64>,
    /// The base-2 logarithm of the size of a page.
    page_bits: u32,
    entries: Vec<u64>,
}

impl PageMap {
    pub fn of(memory: &Memory) -> Self {
        let file = File::open(format!("{}/pagemap", memory.folder)).ok();
        Self { file, window: 0..0, page_bits: page_size().ilog2(), entries: Vec::new() }
    }

    fn entry(&mut self, address: u64) -> u64 {
        const WINDOW: u64 = 2 << 20;
        if !self.window.contains(&address) {
            let start = address / WINDOW * WINDOW;
            self.window = start..start + WINDOW;
            self.entries =
                words(&pagemap_entries(self.file.as_ref(), start, WINDOW / page_size())).collect();
        }
        self.entries[((address % WINDOW) >> self.page_bits) as usize]
    }

    /// Counts the bytes of a range that are in memory.
    pub fn resident_bytes(&mut self, range: Range<u64>) -> u64 {
        let (mut bytes, mut start) = (0, range.start);
        while start < range.end {
            let end = range.end.min(((start >> self.page_bits) + 1) << self.page_bits);
            bytes += if self.entry(start) & PRESENT != 0 { end - start } else { 0 };
            start = end;
        }
        bytes
    }
}

/// Returns the size of a page of memory, which the kernel chooses on some processors.
pub fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

/// Reads one word for each page from `start`. If it cannot, every page counts as present.
fn pagemap_entries(pagemap: Option<&File>, start: u64, pages: u64) -> Vec<u8> {
    let mut entries = vec![0; pages as usize * 8];
    if pagemap.is_none_or(|file| file.read_exact_at(&mut entries, start / page_size() * 8).is_err())
    {
        entries.fill(0xff);
    }
    entries
}

/// Reads bytes as words, and ignores any that are left over.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}

fn ended() -> io::Error {
    io::Error::new(ErrorKind::NotFound, "it has ended")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn unmapped_pages_are_copied_as_zeroes() {
        let memory = Memory::open(std::process::id()).unwrap();
        let mut buffer = vec![1; 16];
        memory.copy(page_size() - 8..page_size() + 8, &mut buffer).unwrap();
        assert_eq!(buffer, [0; 16]);
        assert_eq!(memory.word(page_size()), None);
    }
}
