//! Sets the tracer up in a process that is already running. The command has one of its threads call
//! this, at a moment when no allocator is patched and no other thread is in the tracer.

use core::ffi::{CStr, c_char};
use core::sync::atomic::Ordering::Relaxed;

use super::patching;
use crate::patch::{Attaching, MOST_MODULES};
use crate::preload::attachment::{self, ISLANDS};
use crate::preload::kernel::{self, OwnedFd};
use crate::preload::loader::LoadedObject;
use crate::preload::mapping_list::{IS_ATTACHED, MAPPINGS};
use crate::preload::process::PROCESS;
use crate::preload::{code, errno, own_pages, socket, thread};

/// The longest that the thread waits for a command that has been stopped.
const PATIENCE_SECONDS: i64 = 2;

/// Gives back all memory of the latest attachment. Unless `path` is null, it then begins another.
#[cfg_attr(preload, unsafe(no_mangle))]
unsafe extern "C" fn heapcheck_restart(path: *const c_char) {
    // SAFETY: the command has seen to it that no other thread is in the tracer, or can get there.
    unsafe {
        ISLANDS.unmap_all();
        PROCESS.close(thread::BYTES);
        MAPPINGS.list.unmap_all();
    }
    if !path.is_null() {
        // SAFETY: the command passes a C string.
        attach(unsafe { CStr::from_ptr(path) }.to_bytes());
    }
}

/// If this fails, the command sees its socket close, and patches nothing.
pub fn attach(path: &[u8]) {
    // A fork has none of the ledger, and may have something else at its addresses.
    let (start, bytes) = own_pages::of(&MAPPINGS);
    // SAFETY: the list fills whole pages of anonymous memory, and is empty when zeroed.
    let _ = unsafe { kernel::advise(start, bytes, libc::MADV_WIPEONFORK) };
    IS_ATTACHED.store(true, Relaxed);
    attachment::set_path(path);
    errno::preserve(try_to_attach);
}

fn try_to_attach() -> Option<()> {
    let command = patching::connect()?;
    socket::limit_waits(&command, PATIENCE_SECONDS)?;
    let [is_glibc, modules]: Attaching = receive_pair(&command)?;
    PROCESS.open_attached(is_glibc != 0)?;
    for _ in 0..modules.min(MOST_MODULES as u64) {
        let [address, count] = receive_pair(&command)?.map(|word| word as usize);
        let module = LoadedObject::at(address)?;
        let map = |bytes| {
            code::map_near(module.range(), bytes).inspect(|&island| ISLANDS.add(island, bytes))
        };
        patching::receive_island(&command, &module, count, map)?;
    }
    socket::send(&command, &[0])
}

fn receive_pair(command: &OwnedFd) -> Option<[u64; 2]> {
    let mut words = [[0; 8]; 2];
    socket::receive(command, words.as_flattened_mut())?;
    Some(words.map(u64::from_ne_bytes))
}
