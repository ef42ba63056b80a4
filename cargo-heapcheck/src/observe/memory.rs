//! Reads the memory of another process, and the list of its mappings.

#![forbid(unsafe_code)]

use std::fs::File;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::FileExt;

use crate::os::process;

pub const PAGE: u64 = 4096;

/// Small enough to stay in the processor's cache while it is looked at.
pub const PIECE: u64 = 256 << 10;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// As the kernel writes them: `rw-p`.
    pub rights: String,
    /// Into its file.
    pub offset: u64,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
    /// Known only from [`Memory::mappings`]: whether any page has been touched.
    pub is_used: bool,
    /// Likewise: the kernel's two-letter flags.
    pub flags: String,
}

impl Mapping {
    pub fn allows(&self, right: char) -> bool {
        self.rights.contains(right)
    }

    pub fn is_anonymous(&self) -> bool {
        self.name.is_empty() || self.name.starts_with("[anon")
    }

    pub fn has_flag(&self, flag: &str) -> bool {
        self.flags.split(' ').any(|it| it == flag)
    }
}

/// Reads `maps` or `smaps`.
fn parse(text: &str) -> Vec<Mapping> {
    let mapping = |line: &str| {
        let mut fields = line.splitn(6, ' ');
        let number = |digits: &str| u64::from_str_radix(digits, 16).ok();
        let (start, end) = fields.next()?.split_once('-')?;
        Some(Mapping {
            range: number(start)?..number(end)?,
            rights: fields.next()?.to_owned(),
            offset: number(fields.next()?)?,
            name: fields.nth(2).unwrap_or_default().trim_start().to_owned(),
            ..Mapping::default()
        })
    };
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in text.lines() {
        match (line.split_once(':'), mappings.last_mut()) {
            (Some(("VmFlags", flags)), Some(last)) => flags.clone_into(&mut last.flags),
            (Some(("Rss" | "Swap" | "Private_Hugetlb" | "Shared_Hugetlb", size)), Some(last)) => {
                last.is_used |= size.trim() != "0 kB";
            }
            _ => mappings.extend(mapping(line)),
        }
    }
    mappings
}

pub struct Memory {
    /// In `/proc`. The main thread's has nothing once that thread has ended.
    folder: String,
    file: File,
}

impl Memory {
    /// Fails where the system does not let a process read its child's memory.
    pub fn open(pid: u32) -> io::Result<Self> {
        let thread = process::threads(pid).find(|&thread| process::thread_is_alive(pid, thread));
        let folder = format!("/proc/{pid}/task/{}", thread.ok_or_else(ended)?);
        Ok(Self { file: File::open(format!("{folder}/mem"))?, folder })
    }

    pub fn open_for_writing(&self) -> io::Result<File> {
        File::options().read(true).write(true).open(format!("{}/mem", self.folder))
    }

    pub fn mappings(&self) -> io::Result<Vec<Mapping>> {
        self.listing("smaps")
    }

    /// The same without flags and use, for which the kernel would go through every page.
    pub fn layout(&self) -> io::Result<Vec<Mapping>> {
        self.listing("maps")
    }

    fn listing(&self, name: &str) -> io::Result<Vec<Mapping>> {
        Ok(parse(&String::from_utf8_lossy(&std::fs::read(format!("{}/{name}", self.folder))?)))
    }

    pub fn read(&self, address: u64, bytes: &mut [u8]) -> io::Result<()> {
        self.file.read_exact_at(bytes, address)
    }

    pub fn word(&self, address: u64) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).ok().map(|()| u64::from_ne_bytes(bytes))
    }

    /// The C string at an address, or its first `most` bytes.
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
            done += match self.file.read_at(&mut buffer[done..], address) {
                Ok(0) => return Err(ended()),
                Ok(length) => length,
                Err(error) if error.kind() == ErrorKind::Interrupted => 0,
                Err(_) => {
                    let length = ((PAGE - address % PAGE) as usize).min(buffer.len() - done);
                    buffer[done..][..length].fill(0);
                    length
                }
            };
        }
        Ok(())
    }

    /// The range in pieces, without the pages that were never touched. Those hold no pointer, and
    /// may be terabytes.
    pub fn used_pieces(&self, range: Range<u64>) -> Vec<Range<u64>> {
        const PRESENT_OR_SWAPPED: u64 = 3 << 62;
        const STRIDE: u64 = 16 << 20;
        let is_large = range.end - range.start > PIECE / 4;
        let table = is_large.then(|| File::open(format!("{}/pagemap", self.folder)).ok()).flatten();
        let mut pieces: Vec<Range<u64>> = Vec::new();
        for start in (range.start / PAGE * PAGE..range.end).step_by(STRIDE as usize) {
            let mut entries = vec![0; (range.end - start).min(STRIDE).div_ceil(PAGE) as usize * 8];
            if table
                .as_ref()
                .is_none_or(|it| it.read_exact_at(&mut entries, start / PAGE * 8).is_err())
            {
                entries.fill(0xff);
            }
            let pages = (start..).step_by(PAGE as usize).zip(words(&entries));
            for (page, _) in pages.filter(|(_, entry)| entry & PRESENT_OR_SWAPPED != 0) {
                let page = page.max(range.start)..(page + PAGE).min(range.end);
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
    fn a_mapping_keeps_its_name_and_flags() {
        let mappings = parse(
            "1000-3000 r-xp 00002000 fe:00 42     /my plug-ins/a: b.so\nRss:    4 kB\nVmFlags: rd ex\n\
             3000-4000 rw-p 00000000 00:00 0 \nRss:    0 kB\nVmFlags: rd wr wf\n",
        );
        let facts = |it: &Mapping| (it.range.clone(), it.offset, it.is_used, it.has_flag("wf"));
        assert_eq!(
            Vec::from_iter(mappings.iter().map(facts)),
            [(0x1000..0x3000, 0x2000, true, false), (0x3000..0x4000, 0, false, true)]
        );
        assert_eq!(mappings[0].name, "/my plug-ins/a: b.so");
        assert!(mappings[1].is_anonymous());
    }
}
