//! Maps files into the command's own memory.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::SealFlags;
use rustix::mm::{MapFlags, MremapFlags, ProtFlags};

/// Maps an executable or a library for reading, until the command ends.
pub fn binary(path: &Path) -> io::Result<&'static [u8]> {
    let file = File::open(path)?;
    // SAFETY: linkers and package managers replace a binary; they do not rewrite it in place.
    let map = unsafe { memmap2::Mmap::map(&file) }?;
    Ok(Box::leak(Box::new(map)))
}

/// Returns the size of an anonymous file, or `None` if it is not sealed against shrinking.
pub fn sealed_size(file: &OwnedFd) -> io::Result<Option<usize>> {
    let size = rustix::fs::fstat(file)?.st_size as usize;
    let is_sealed = rustix::fs::fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
    Ok(is_sealed.then_some(size))
}

/// A writable mapping of the start of a file that another process writes to as well.
pub struct SharedMapping {
    start: *mut c_void,
    length: usize,
}

// SAFETY: the mapping belongs to this value alone, and any thread may move or unmap it.
unsafe impl Send for SharedMapping {}

impl SharedMapping {
    /// Maps the first `length` bytes. The mapping does not need the descriptor to stay open.
    pub fn new(file: &OwnedFd, length: usize) -> io::Result<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: the kernel chooses the address, so no memory that is in use is replaced.
        let start = unsafe {
            rustix::mm::mmap(std::ptr::null_mut(), length, access, MapFlags::SHARED, file, 0)
        }?;
        Ok(Self { start, length })
    }

    /// Returns the mapping's address, which is aligned to a page and valid until it is resized.
    pub fn start(&self) -> *const c_void {
        self.start
    }

    pub fn length(&self) -> usize {
        self.length
    }

    /// Maps the first `length` bytes instead, perhaps at another address.
    pub fn resize(&mut self, length: usize) -> io::Result<()> {
        // SAFETY: the range is exactly this mapping, and `&mut self` shows that nothing borrows it.
        self.start =
            unsafe { rustix::mm::mremap(self.start, self.length, length, MremapFlags::MAYMOVE) }?;
        self.length = length;
        Ok(())
    }
}

impl Drop for SharedMapping {
    fn drop(&mut self) {
        // SAFETY: the range is exactly this mapping, and no borrow of it outlives the value.
        let _ = unsafe { rustix::mm::munmap(self.start, self.length) };
    }
}
