//! Ties code addresses to modules, and enters each module in the ledger while it is loaded.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::ops::Range;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicU32, AtomicUsize};

use super::process::PROCESS;
use super::{arch, memory_map};
use crate::ledger::{Module, TraceFailure};

const MOST_MODULES: usize = u16::MAX as usize;

/// The public start of the loader's `link_map`.
#[repr(C)]
struct LinkMap {
    bias: usize,
    name: *const c_char,
    dynamic: usize,
    next: *const LinkMap,
}

/// glibc's `dl_find_object`.
#[repr(C)]
pub struct Object {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    /// The address of `.eh_frame_hdr`, or 0.
    pub unwind_index: usize,
    reserved: [u64; 7],
}

unsafe extern "C" {
    fn _dl_find_object(address: usize, result: *mut Object) -> c_int;
}

impl Object {
    /// The module that holds `address`. This takes no lock.
    pub fn at(address: usize) -> Option<Self> {
        // SAFETY: zeroes are valid for the structure, and any address may be asked about.
        unsafe {
            let mut object: Self = core::mem::zeroed();
            (_dl_find_object(address, &mut object) == 0).then_some(object)
        }
    }

    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    fn bias(&self) -> usize {
        // SAFETY: a module stays loaded while its code is on the stack.
        unsafe { (*self.link_map).bias }
    }

    /// As given to the loader: perhaps relative, and empty for the executable.
    pub fn c_name(&self) -> &'static CStr {
        // SAFETY: as for `bias`; the loader's names are C strings.
        unsafe { CStr::from_ptr((*self.link_map).name) }
    }

    fn name(&self) -> &'static [u8] {
        self.c_name().to_bytes()
    }

    fn program_headers(&self) -> &[libc::Elf64_Phdr] {
        // SAFETY: these are the kernel's own pointers to the executable's headers.
        unsafe {
            if self.name().is_empty() {
                let count = libc::getauxval(libc::AT_PHNUM) as usize;
                return core::slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as _, count);
            }
        }
        if !super::kernel::is_readable(self.start) {
            return &[];
        }
        // SAFETY: the first page is readable, and the headers are checked to lie within it.
        unsafe {
            let file = &*(self.start as *const libc::Elf64_Ehdr);
            let (offset, count) = (file.e_phoff as usize, usize::from(file.e_phnum));
            let end = offset.saturating_add(count * size_of::<libc::Elf64_Phdr>());
            if !file.e_ident.starts_with(b"\x7fELF") || end > arch::PAGE || offset % 8 != 0 {
                return &[];
            }
            core::slice::from_raw_parts((self.start + offset) as _, count)
        }
    }

    fn build_id(&self) -> &[u8] {
        let notes = self.program_headers().iter().filter(|header| header.p_type == libc::PT_NOTE);
        let mut ids = notes.filter_map(|header| {
            let start = self.bias().wrapping_add(header.p_vaddr as usize);
            let first = super::kernel::is_readable(start).then_some(start as *const u8)?;
            // SAFETY: the segment is loaded.
            build_id_in(unsafe { core::slice::from_raw_parts(first, header.p_memsz as usize) })
        });
        ids.next().unwrap_or(&[])
    }
}

fn build_id_in(mut notes: &[u8]) -> Option<&[u8]> {
    const BUILD_ID: usize = 3;
    loop {
        let word = |at: usize| Some(u32::from_ne_bytes(*notes.get(at..)?.first_chunk()?) as usize);
        let (name_length, length, kind) = (word(0)?, word(4)?, word(8)?);
        let start = 12 + name_length.next_multiple_of(4);
        if kind == BUILD_ID && notes.get(12..start)? == b"GNU\0" {
            return notes.get(start..start + length);
        }
        notes = notes.get(start + length.next_multiple_of(4)..)?;
    }
}

fn tracer() -> Option<Object> {
    Object::at(tracer as *const () as usize)
}

/// The path by which the tracer was preloaded.
pub fn tracer_path() -> Option<&'static [u8]> {
    Some(tracer()?.name())
}

pub fn tracer_bias() -> usize {
    tracer().map_or(0, |tracer| tracer.bias())
}

pub fn is_tracers(address: usize) -> bool {
    tracer().is_some_and(|tracer| tracer.range().contains(&address))
}

/// Those that were loaded after the tracer.
pub fn library_names() -> impl Iterator<Item = &'static CStr> {
    // SAFETY: the loader's list is sound unless a library is unloaded meanwhile, which a program that
    // is calling into one of them has no reason to do.
    unsafe {
        let maps = core::iter::successors(tracer().and_then(|it| it.link_map.as_ref()), |map| {
            map.next.as_ref()
        });
        maps.skip(1).map(|map| CStr::from_ptr(map.name))
    }
}

/// The modules in the ledger. A module's number is its position plus one.
pub struct Modules {
    count: AtomicU32,
    known: [Known; MOST_MODULES],
}

struct Known {
    /// 0 once the module is unloaded.
    link_map: AtomicUsize,
    record: AtomicPtr<Module>,
}

impl Modules {
    fn known(&self) -> &[Known] {
        &self.known[..MOST_MODULES.min(self.count.load(Acquire) as usize)]
    }

    /// The module's number, or 0 if the ledger has no room for it.
    pub fn number(&self, object: &Object) -> u16 {
        let is_it = |known: &Known| known.link_map.load(Acquire) == object.link_map as usize;
        let position = self.known().iter().position(is_it).or_else(|| {
            let enter = |path: &[u8]| self.enter(object, path);
            let absolute = match object.name() {
                name @ [b'/', ..] => Some(enter(name)),
                _ => memory_map::with_path_at(object.start, enter),
            };
            // Without a free descriptor, the name that the loader has is the best there is.
            absolute.unwrap_or_else(|| match object.name() {
                [] => memory_map::with_program_path(enter).flatten(),
                name => enter(name),
            })
        });
        position.map_or(0, |position| position as u16 + 1)
    }

    fn enter(&self, object: &Object, path: &[u8]) -> Option<usize> {
        let (bias, build_id) = (object.bias() as u64, object.build_id());
        // A plug-in that comes back to the same address keeps its number, and so its sites.
        let is_same = |known: &Known| {
            // SAFETY: ledger pages stay mapped.
            unsafe { known.record.load(Acquire).as_ref() }.is_some_and(|record| {
                record.bias.load(Relaxed) == bias
                    && record.path.bytes().eq(path.iter().copied())
                    && record.build_id.bytes().eq(build_id.iter().copied())
            })
        };
        let position = self.known().iter().position(is_same).or_else(|| {
            let position = self.count.fetch_add(1, AcqRel) as usize;
            let known =
                self.known.get(position).or_else(|| PROCESS.fall_short(TraceFailure::Modules))?;
            let (_, page) = PROCESS.pages.take::<Module>(0, 0)?;
            let record = &page.records::<Module>()[0];
            record.number.store(position as u32 + 1, Relaxed);
            record.bias.store(bias, Relaxed);
            record.build_id.set(build_id);
            record.path.set(path);
            page.count.store(1, Release);
            known.record.store((&raw const *record).cast_mut(), Release);
            Some(position)
        })?;
        self.known[position].link_map.store(object.link_map as usize, Release);
        Some(position)
    }

    /// Called for each block that the loader frees. It frees a module's `link_map` after
    /// unmapping it and before any other can take its place, also for glibc's own plug-ins,
    /// which a hook on `dlclose` would miss.
    #[cold]
    #[inline(never)]
    pub fn loader_frees(&self, block: *mut c_void) {
        for known in self.known() {
            if known.link_map.load(Acquire) == block as usize {
                known.link_map.store(0, Release);
                PROCESS.unloads.fetch_add(1, AcqRel);
            }
        }
    }
}
