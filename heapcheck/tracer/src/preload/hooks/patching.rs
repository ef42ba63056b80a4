//! Patches the allocator that a module has of its own, as the command describes it.
//!
//! Its functions are called directly, so no exported hook can stand in for them. Each gets a jump
//! to its hook, which calls the real function through a copy of the overwritten instructions.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::{allocator, malloc};
use crate::ledger::TraceFailure;
use crate::patch::{self, Answer, JUMP_BYTES, Patch, Placement, REFUSED, SOCKET_FILE};
use crate::preload::arch::{self, Caller, page_size};
use crate::preload::kernel::{self, OwnedFd};
use crate::preload::loader::{self, LoadedObject};
use crate::preload::process::PROCESS;
use crate::preload::{code, socket, thread};

/// The start of each of the latest modules that were patched, with its island and that one's size.
static ISLANDS: [[AtomicUsize; 3]; 61] = [const { [const { AtomicUsize::new(0) }; 3] }; 61];

static IS_PROGRAM_DONE: AtomicBool = AtomicBool::new(false);

// Each module's `_init` calls this function of the profiler, if there is one. That is just before
// its constructors, and unlike a hook of `dlopen` it changes nothing in how libraries are found.
entry_point!(__gmon_start__(usize) => module_starts);

extern "C" fn module_starts(_: usize, caller: Caller) {
    if loader::is_attached() {
        return;
    }
    // A library's constructor may already call the executable's `malloc`.
    patch_program();
    if let Some(module) = LoadedObject::at(caller.return_address())
        && !module.name().is_empty()
        && !loader::is_in_tracer(caller.return_address())
        && may_have_allocator(&module)
    {
        patch(&module);
    }
}

/// Returns whether a library gets memory from the kernel itself. Asking about any other would only
/// take time, and a process may have forbidden itself sockets before it loads one.
fn may_have_allocator(library: &LoadedObject) -> bool {
    let mut names = library.dynamic_names().split(|&byte| byte == 0);
    names.any(|name| [&b"mmap"[..], b"mmap64", b"sbrk"].iter().any(|import| name.ends_with(import)))
}

/// Patches the executable, unless that has been done.
pub fn patch_program() {
    if !IS_PROGRAM_DONE.swap(true, Relaxed)
        && let Some(program) = loader::program()
    {
        patch(&program);
    }
}

fn patch(module: &LoadedObject) {
    if thread::set_up() && try_to_patch(module).is_none() {
        PROCESS.ledger.fail::<()>(TraceFailure::Unpatched);
    }
}

pub fn connect() -> Option<OwnedFd> {
    let tracer = loader::tracer_path()?;
    let folder = tracer.get(..=tracer.iter().rposition(|&byte| byte == b'/')?)?;
    socket::connect(folder, SOCKET_FILE)
}

fn try_to_patch(module: &LoadedObject) -> Option<()> {
    let command = connect()?;
    module.with_path(|path| {
        socket::send(&command, &(path.len() as u32).to_ne_bytes())?;
        socket::send(&command, path)
    })??;
    let mut answer = [0; size_of::<Answer>()];
    socket::receive(&command, &mut answer)?;
    match Answer::from_ne_bytes(answer) {
        0 => Some(()),
        REFUSED => None,
        count => {
            let map = |bytes| new_island(module.range(), bytes);
            install(receive_island(&command, module, count as usize, map)?, module)
        }
    }
}

/// Maps an island for a module, and has the command fill it with so many patches.
pub fn receive_island(
    command: &OwnedFd,
    module: &LoadedObject,
    count: usize,
    map: impl FnOnce(usize) -> Option<usize>,
) -> Option<&'static [Patch]> {
    let bytes = count * size_of::<Patch>();
    let island = map(bytes)?;
    let placement: Placement = [module.bias() as u64, island as u64];
    socket::send(command, placement.map(u64::to_ne_bytes).as_flattened())?;
    // SAFETY: the island is new, has so many bytes, and is never unmapped.
    socket::receive(command, unsafe { core::slice::from_raw_parts_mut(island as *mut u8, bytes) })?;
    // SAFETY: the command has sent so many patches, and the island is aligned to a page.
    let patches = unsafe { core::slice::from_raw_parts_mut(island as *mut Patch, count) };
    for patch in patches.iter_mut() {
        patch.stub = arch::stub_for(allocator::hook_for(patch));
    }
    // SAFETY: the island is complete.
    unsafe { code::protect(island, bytes, 0) }?;
    Some(patches)
}

/// Maps an island, in place of that of an earlier module at the same address. The loader's lock is held.
fn new_island(module: Range<usize>, bytes: usize) -> Option<usize> {
    let [start, island, size] = &ISLANDS[module.start / page_size() % ISLANDS.len()];
    if start.swap(0, Relaxed) == module.start {
        // SAFETY: only that module's code led to the island, and it has been unloaded.
        unsafe { kernel::unmap(island.load(Relaxed) as *mut u8, size.load(Relaxed)) };
    }
    let new = code::map_near(module.clone(), bytes)?;
    start.store(module.start, Relaxed);
    island.store(new, Relaxed);
    size.store(bytes, Relaxed);
    Some(new)
}

/// Writes the jumps, once every function is known to be as the command has read it.
fn install(patches: &[Patch], module: &LoadedObject) -> Option<()> {
    let jump_of =
        |patch: &Patch| patch::jump(patch.function as usize, patch.stub.as_ptr() as usize);
    for patch in patches {
        let function = patch.function as usize;
        let is_mapped = [function, function + JUMP_BYTES - 1]
            .iter()
            .all(|address| module.range().contains(address) && kernel::is_readable(*address));
        // SAFETY: the kernel has just confirmed that the bytes can be read.
        if !is_mapped || unsafe { *(function as *const [u8; JUMP_BYTES]) } != patch.own_bytes {
            return None;
        }
        jump_of(patch)?;
    }
    malloc::HAS_PATCHES.store(true, Relaxed);
    // SAFETY: no code of the module has run yet, and each jump leads to what the function does.
    patches
        .iter()
        .try_for_each(|patch| unsafe { code::overwrite(patch.function as usize, &jump_of(patch)?) })
}
