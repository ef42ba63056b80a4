//! Lists the memory mappings of another process.

#![forbid(unsafe_code)]

use std::io;
use std::ops::Range;

use heapcheck_tracer::protocol::{TRACER_FILE, TRACER_SUFFIX};

/// One range of a process's address space, as `maps` or `smaps` lists it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mapping {
    pub range: Range<u64>,
    /// The permissions, as the kernel writes them: `rw-p`.
    pub rights: String,
    /// The offset in the mapped file at which the range starts.
    pub offset: u64,
    /// A file's path, a name in brackets, or nothing.
    pub name: String,
    /// Whether any page has been touched. Only `smaps` tells.
    pub is_used: bool,
    /// The bytes that are in memory. Only `smaps` tells.
    pub resident: u64,
    /// The kernel's two-letter flags. Only `smaps` has them.
    pub flags: String,
    /// Whether some of its pages are guards (`MADV_GUARD_INSTALL`), as a thread's stack begins with
    /// from glibc 2.42 on. That takes the process's memory to tell.
    pub has_guards: bool,
    /// Whether an allocator other than glibc's has made it. That takes the ledger to tell.
    pub is_foreign_heap: bool,
}

impl Mapping {
    /// Whether it has a permission: `r`, `w` or `x`.
    pub fn allows(&self, right: char) -> bool {
        self.rights.contains(right)
    }

    /// Whether it is private memory without a file, other than the main heap and the main stack.
    pub fn is_anonymous(&self) -> bool {
        self.name.is_empty() || self.name.starts_with("[anon")
    }

    /// Whether it is the tracer's private state, a ledger, or the tracer's own file.
    pub fn is_tracers(&self) -> bool {
        let name = self.name.trim_end_matches(" (deleted)");
        // The tracer has its state wiped on a fork, and kept out of huge pages.
        (self.has_flag("wf") && self.has_flag("nh"))
            || name.starts_with("/memfd:heapcheck-")
            || (name.contains("/heapcheck-") && name.ends_with("/tracer.so"))
            || name.ends_with(TRACER_SUFFIX)
    }

    /// Whether it is the file of a tracer that the process was started with.
    pub fn is_preloaded_tracer(&self) -> bool {
        self.name.contains(TRACER_FILE)
    }

    pub fn has_flag(&self, wanted: &str) -> bool {
        self.flags.split(' ').any(|flag| flag == wanted)
    }
}

/// Lists a process's mappings from its `maps`, which needs no permission to read its memory.
pub fn of_process(pid: u32) -> io::Result<Vec<Mapping>> {
    read(&format!("/proc/{pid}/maps"))
}

/// Reads a `maps` or `smaps` file.
pub(super) fn read(path: &str) -> io::Result<Vec<Mapping>> {
    Ok(parse(&String::from_utf8_lossy(&std::fs::read(path)?)))
}

// The `procfs` crate takes 1.5 times as long over `smaps`, which is read while a process is
// stopped.
fn parse(text: &str) -> Vec<Mapping> {
    let mut mappings: Vec<Mapping> = Vec::new();
    for line in text.lines() {
        match (line.split_once(':'), mappings.last_mut()) {
            (Some(("VmFlags", flags)), Some(last)) => flags.clone_into(&mut last.flags),
            (Some(("Rss", size)), Some(last)) => {
                last.resident =
                    size.trim().trim_end_matches(" kB").parse().map_or(0, |kib: u64| kib << 10);
                last.is_used |= last.resident > 0;
            }
            (Some(("Swap" | "Private_Hugetlb" | "Shared_Hugetlb", size)), Some(last)) => {
                last.is_used |= size.trim() != "0 kB";
            }
            _ => {
                if let Some(mapping) = parse_heading(line) {
                    mappings.push(mapping);
                }
            }
        }
    }
    mappings
}

/// Parses the first line of a mapping: its range, permissions, offset, device, inode and name.
fn parse_heading(line: &str) -> Option<Mapping> {
    let hexadecimal = |digits: &str| u64::from_str_radix(digits, 16).ok();
    let mut fields = line.splitn(6, ' ');
    let (start, end) = fields.next()?.split_once('-')?;
    Some(Mapping {
        range: hexadecimal(start)?..hexadecimal(end)?,
        rights: fields.next()?.to_owned(),
        offset: hexadecimal(fields.next()?)?,
        name: fields.nth(2).unwrap_or_default().trim_start().to_owned(),
        ..Mapping::default()
    })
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
        let [code, data] = &mappings[..] else { panic!("{mappings:?}") };
        assert_eq!((code.range.clone(), code.offset), (0x1000..0x3000, 0x2000));
        assert_eq!(code.name, "/my plug-ins/a: b.so");
        assert!(code.is_used && code.resident == 4096 && !code.has_flag("wf"));
        assert_eq!((data.range.clone(), data.offset), (0x3000..0x4000, 0));
        assert!(!data.is_used && data.has_flag("wf") && data.is_anonymous());
    }

    #[test]
    fn a_deleted_file_keeps_its_marker() {
        let mappings = parse("1000-2000 r-xp 00000000 fe:00 42     /tmp/a.so (deleted)\n");
        assert_eq!(mappings[0].name, "/tmp/a.so (deleted)");
    }
}
