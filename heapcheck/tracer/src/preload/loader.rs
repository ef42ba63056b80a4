//! Asks the dynamic loader about the executable and the libraries that are loaded.

use core::ffi::{CStr, c_int, c_void};
use core::ops::Range;

use super::link_maps::{self, LinkMap};
use super::{arch, attachment, kernel, memory_map};
use crate::protocol::ATTACHED_PREFIX;

/// A loaded executable or library, as glibc's `struct dl_find_object` describes it.
///
/// It is valid while the module stays loaded. The tracer asks only about code that is on the
/// calling thread's stack, its own code, and libraries that were loaded with the program.
#[repr(C)]
pub struct LoadedObject {
    flags: u64,
    start: usize,
    end: usize,
    link_map: *const LinkMap,
    /// The address of `.eh_frame_hdr`, or 0.
    pub eh_frame_hdr: usize,
    reserved: [u64; 7],
}

type FindObject = unsafe extern "C" fn(address: usize, result: *mut LoadedObject) -> c_int;

impl LoadedObject {
    /// Returns the module that holds `address`. From glibc 2.35 on, this takes no lock.
    pub fn at(address: usize) -> Option<Self> {
        // SAFETY: the fields are integers and a pointer, for which zero is valid.
        let mut object: Self = unsafe { core::mem::zeroed() };
        // SAFETY: the address is null or that of the function.
        match unsafe {
            core::mem::transmute::<usize, Option<FindObject>>(arch::find_object_function())
        } {
            // SAFETY: the result has glibc's layout, and any address may be asked about.
            Some(find) => (unsafe { find(address, &mut object) } == 0).then_some(object),
            None => object
                .described_by(link_maps::nearest_below(address)?)
                .filter(|object| object.range().contains(&address)),
        }
    }

    /// Fills in what `_dl_find_object` would, from the module's program headers.
    #[cold]
    fn described_by(mut self, link_map: &LinkMap) -> Option<Self> {
        (self.link_map, self.start) = (link_map, link_map.bias);
        let place = |header: &libc::Elf64_Phdr| {
            let start = link_map.bias.wrapping_add(header.p_vaddr as usize);
            start..start.wrapping_add(header.p_memsz as usize)
        };
        let segments = |kind| {
            self.program_headers().iter().filter(move |header| header.p_type == kind).map(place)
        };
        let start = segments(libc::PT_LOAD).next()?.start & !(arch::page_size() - 1);
        let end = segments(libc::PT_LOAD).next_back()?.end;
        let eh_frame_hdr = segments(libc::PT_GNU_EH_FRAME).next().map_or(0, |table| table.start);
        Some(Self { start, end, eh_frame_hdr, ..self })
    }

    /// Returns the addresses at which the module is mapped.
    pub fn range(&self) -> Range<usize> {
        self.start..self.end
    }

    /// Returns the address of the module's `link_map`, which identifies it while it is loaded.
    pub fn link_map_address(&self) -> usize {
        self.link_map as usize
    }

    /// Returns the difference between an address in memory and the same one in the module's file.
    pub fn bias(&self) -> usize {
        // SAFETY: the loader keeps the `link_map` while the module is loaded.
        unsafe { (*self.link_map).bias }
    }

    /// Returns the name that the loader was given: perhaps relative, and empty for the executable.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader keeps the `link_map` and its name, a C string, while the module is
        // loaded.
        unsafe { CStr::from_ptr((*self.link_map).name) }
    }

    /// Calls `use_path` with the best path that can be found for the module's file.
    pub fn with_path<T>(&self, use_path: impl Fn(&[u8]) -> T) -> Option<T> {
        let name = self.name().to_bytes();
        if name.starts_with(b"/") {
            return Some(use_path(name));
        }
        // Without a free descriptor, the memory map cannot be read.
        memory_map::with_path_at(self.start, &use_path).or_else(|| {
            if name.is_empty() {
                memory_map::with_program_path(use_path)
            } else {
                Some(use_path(name))
            }
        })
    }

    /// Returns the names of all that the module imports and exports, each with a NUL after it.
    pub fn dynamic_names(&self) -> &[u8] {
        const STRINGS: usize = 5;
        const STRINGS_LENGTH: usize = 10;
        // SAFETY: the loader keeps the `link_map` and the section, which is read only up to its end.
        let entries = || (0..).map(|index| unsafe { *(*self.link_map).dynamic.add(index) });
        let value = |wanted: usize| {
            entries()
                .take_while(|&[tag, _]| tag != 0)
                .find(|&[tag, _]| tag == wanted)
                .map(|[_, value]| value)
        };
        let Some((start, length)) = value(STRINGS).zip(value(STRINGS_LENGTH)) else { return &[] };
        // The loader adds the bias only where the section is writable.
        let start = if self.range().contains(&start) { start } else { start + self.bias() };
        // SAFETY: the loader itself reads these names, so they are mapped.
        unsafe { core::slice::from_raw_parts(start as *const u8, length) }
    }

    /// Returns the module's GNU build id, or an empty slice if it has none.
    pub fn build_id(&self) -> &[u8] {
        let notes = self.program_headers().iter().filter(|header| header.p_type == libc::PT_NOTE);
        let mut ids = notes.filter_map(|header| build_id_in(self.notes(header)?));
        ids.next().unwrap_or(&[])
    }

    /// Returns the contents of a segment of notes, if it is in memory. Notes need not be loaded.
    fn notes(&self, header: &libc::Elf64_Phdr) -> Option<&[u8]> {
        let start = self.bias().wrapping_add(header.p_vaddr as usize);
        let length = header.p_memsz as usize;
        let mut pages = (start & !(arch::SMALLEST_PAGE - 1)..start.checked_add(length)?)
            .step_by(arch::SMALLEST_PAGE);
        if length == 0 || !pages.all(kernel::is_readable) {
            return None;
        }
        // SAFETY: the kernel has just confirmed every page of the range, and nothing writes to
        // notes.
        Some(unsafe { core::slice::from_raw_parts(start as *const u8, length) })
    }

    /// Returns the program headers, or none if a library does not have them in its first page.
    fn program_headers(&self) -> &[libc::Elf64_Phdr] {
        if self.name().is_empty() {
            // SAFETY: the auxiliary vector has the address and the number of the executable's
            // headers, which stay mapped.
            return unsafe {
                let count = libc::getauxval(libc::AT_PHNUM) as usize;
                core::slice::from_raw_parts(libc::getauxval(libc::AT_PHDR) as _, count)
            };
        }
        if !kernel::is_readable(self.start) {
            return &[];
        }
        // SAFETY: a mapping starts at a page, this one is readable, and any bits are a valid
        // header.
        let file = unsafe { &*(self.start as *const libc::Elf64_Ehdr) };
        let (offset, count) = (file.e_phoff as usize, usize::from(file.e_phnum));
        let end = offset.saturating_add(count * size_of::<libc::Elf64_Phdr>());
        if !file.e_ident.starts_with(b"\x7fELF") || end > arch::SMALLEST_PAGE || offset % 8 != 0 {
            return &[];
        }
        // SAFETY: the headers have just been found to be aligned, and to lie within that page.
        unsafe { core::slice::from_raw_parts((self.start + offset) as _, count) }
    }
}

/// Finds the GNU build id in a sequence of ELF notes.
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

/// Returns the executable, also if the loader has been run as a program to start it.
pub fn program() -> Option<LoadedObject> {
    // SAFETY: `getauxval` has no preconditions.
    LoadedObject::at(unsafe { libc::getauxval(libc::AT_ENTRY) } as usize)
}

/// Returns whether an exported symbol is defined in the executable. One that is not position
/// independent also has an address for each function of a library that it points to.
pub fn is_definition_in_program(address: usize) -> bool {
    const SYMBOL_ENTRY: c_int = 1;
    if !program().is_some_and(|program| program.range().contains(&address)) {
        return false;
    }
    // SAFETY: the structure consists of pointers, for which zero is valid.
    let mut info: libc::Dl_info = unsafe { core::mem::zeroed() };
    let mut symbol: *const libc::Elf64_Sym = core::ptr::null();
    // SAFETY: both results are writable, and the symbol is null or in the executable's table.
    unsafe {
        libc::dladdr1(address as _, &mut info, (&raw mut symbol).cast(), SYMBOL_ENTRY);
        symbol.as_ref().is_some_and(|symbol| symbol.st_shndx != 0)
    }
}

pub fn tracer() -> Option<LoadedObject> {
    LoadedObject::at(tracer as *const () as usize)
}

fn tracer_link_map() -> Option<&'static LinkMap> {
    // SAFETY: the tracer is never unloaded, so the loader keeps its `link_map`.
    unsafe { tracer()?.link_map.as_ref() }
}

/// Returns whether the tracer has been loaded into a running process.
pub fn is_attached() -> bool {
    let name = tracer_path().and_then(|path| path.rsplit(|&byte| byte == b'/').next());
    name.is_some_and(|name| name.starts_with(ATTACHED_PREFIX.as_bytes()))
}

/// Returns the path by which the tracer was loaded, or has last been attached.
pub fn tracer_path() -> Option<&'static [u8]> {
    if let Some(path) = attachment::path() {
        return Some(path);
    }
    let name = tracer_link_map()?.name;
    // SAFETY: the name is a C string, which the loader keeps as long as the `link_map`.
    Some(unsafe { CStr::from_ptr(name) }.to_bytes())
}

/// Returns the tracer's own load bias.
pub fn tracer_bias() -> usize {
    tracer().map_or(0, |tracer| tracer.bias())
}

/// Returns whether `address` lies within the tracer.
pub fn is_in_tracer(address: usize) -> bool {
    tracer().is_some_and(|tracer| tracer.range().contains(&address))
}

/// An executable or a library in the loader's list, which cannot be unloaded while it is borrowed.
pub struct ListedModule<'a>(&'a libc::dl_phdr_info);

impl ListedModule<'_> {
    /// Returns the name that the loader was given: perhaps relative, and empty for the executable.
    pub fn name(&self) -> &CStr {
        // SAFETY: the loader's names are C strings, which last while their modules are listed.
        unsafe { CStr::from_ptr(self.0.dlpi_name) }
    }

    /// Returns the addresses of the loaded segments that are readable and have all these `flags`.
    pub fn segments(&self, flags: u32) -> impl Iterator<Item = Range<usize>> {
        let (module, flags) = (self.0, flags | libc::PF_R);
        // SAFETY: the loader gives the address and the number of the module's program headers.
        let headers =
            unsafe { core::slice::from_raw_parts(module.dlpi_phdr, module.dlpi_phnum.into()) };
        let wanted = headers.iter().filter(move |header| {
            header.p_type == libc::PT_LOAD && header.p_flags & flags == flags
        });
        wanted.map(move |header| {
            let start = module.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
            start..start + header.p_memsz as usize
        })
    }
}

/// Visits the loaded modules in order, while holding the lock on the loader's list. `visit` must
/// not call `dlopen` or `dlsym`, whose own lock is taken before that one.
pub fn each_module(mut visit: &mut dyn FnMut(&ListedModule)) {
    unsafe extern "C" fn call(
        module: *mut libc::dl_phdr_info,
        _: usize,
        visit: *mut c_void,
    ) -> c_int {
        // SAFETY: the data is the `visit` of `each_module`, which does not use it meanwhile.
        let visit = unsafe { &mut *visit.cast::<&mut dyn FnMut(&ListedModule)>() };
        // SAFETY: the loader's description is valid until this returns.
        visit(&ListedModule(unsafe { &*module }));
        0
    }
    // SAFETY: `call` expects this type of data, which outlives the iteration.
    unsafe { libc::dl_iterate_phdr(Some(call), (&raw mut visit).cast()) };
}

/// Visits the libraries that were loaded after the tracer, each with its position among them.
fn each_later_library(mut visit: impl FnMut(usize, &CStr)) {
    let tracer = tracer_path();
    let mut next_position = None;
    each_module(&mut |module| match next_position {
        Some(position) => {
            visit(position, module.name());
            next_position = Some(position + 1);
        }
        None if Some(module.name().to_bytes()) == tracer => next_position = Some(0),
        None => {}
    });
}

/// Returns the result of `search` for the earliest library after the tracer that has one. `search`
/// gets a copy of a name and runs outside the loader's lock, so that library may be gone by then.
pub fn search_later_libraries<T>(mut search: impl FnMut(&CStr) -> Option<T>) -> Option<T> {
    let mut count = 0;
    each_later_library(|position, _| count = position + 1);
    let mut buffer = [0; libc::PATH_MAX as usize];
    let mut earliest = None;
    // An unloading moves later libraries forwards, so going backwards misses none.
    for wanted in (0..count).rev() {
        let mut length = 0;
        each_later_library(|position, name| {
            let name = name.to_bytes_with_nul();
            if position == wanted && name.len() <= buffer.len() {
                length = name.len();
                buffer[..length].copy_from_slice(name);
            }
        });
        if let Ok(name) = CStr::from_bytes_with_nul(&buffer[..length]) {
            earliest = search(name).or(earliest);
        }
    }
    earliest
}
