//! Finds the tracer that `cargo heapcheck` preloads.

use std::ffi::CStr;
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{Acquire, Release};

use crate::interface::{Interface, OwnersInterface, VERSION};

/// Returns the tracer's main interface, if the process has a tracer.
///
/// It neither allocates through the global allocator nor blocks, so that allocator may call it.
pub fn interface() -> Option<&'static Interface> {
    // SAFETY: the tracer's function of that name returns an `Interface`.
    static INTERFACE: LazyInterface<Interface> =
        unsafe { LazyInterface::new(c"heapcheck_interface") };
    INTERFACE.get()
}

/// Returns the tracer's interface for resources and owners, if the process has a tracer.
pub fn owners_interface() -> Option<&'static OwnersInterface> {
    // SAFETY: the tracer's function of that name returns an `OwnersInterface`.
    static INTERFACE: LazyInterface<OwnersInterface> =
        unsafe { LazyInterface::new(c"heapcheck_owners_interface") };
    INTERFACE.get()
}

/// An interface of the tracer that is looked up on first use.
struct LazyInterface<T> {
    symbol: &'static CStr,
    /// The interface, null if there is none, or [`Self::NOT_LOOKED_UP`].
    address: AtomicPtr<T>,
}

impl<T> LazyInterface<T> {
    const NOT_LOOKED_UP: *mut T = ptr::dangling_mut();

    /// # Safety
    /// `symbol` must name the tracer's function that takes a version and returns a `T` or null.
    const unsafe fn new(symbol: &'static CStr) -> Self {
        Self { symbol, address: AtomicPtr::new(Self::NOT_LOOKED_UP) }
    }

    fn get(&self) -> Option<&'static T> {
        if self.address.load(Acquire) == Self::NOT_LOOKED_UP {
            self.address.store(look_up(self.symbol, VERSION).cast_mut().cast(), Release);
        }
        // SAFETY: the address is now null or that of a static `T` in the tracer, which is never
        // unloaded.
        unsafe { self.address.load(Acquire).as_ref() }
    }
}

/// Calls the tracer's function `symbol` for a version of its interface. Returns null if the process
/// has no tracer, or one that does not serve that version.
#[cfg(all(target_os = "linux", target_env = "gnu", not(target_feature = "crt-static"), not(miri)))]
fn look_up(symbol: &CStr, version: u32) -> *const () {
    use std::ffi::{c_char, c_void};

    unsafe extern "C" {
        fn dlsym(
            scope: *mut c_void,
            name: *const c_char,
        ) -> Option<extern "C" fn(u32) -> *const ()>;
        fn dlerror() -> *const c_char;
    }

    // SAFETY: a null scope is `RTLD_DEFAULT`, and the symbol has that type in every version.
    let entry = unsafe { dlsym(ptr::null_mut(), symbol.as_ptr()) };
    if entry.is_none() {
        // The program's own next call of `dlerror` must not report this failure.
        // SAFETY: `dlerror` has no preconditions.
        unsafe { dlerror() };
    }
    entry.map_or(ptr::null(), |entry| entry(version))
}

/// Returns null, because no tracer can be preloaded on this target.
#[cfg(not(all(
    target_os = "linux",
    target_env = "gnu",
    not(target_feature = "crt-static"),
    not(miri)
)))]
fn look_up(_: &CStr, _: u32) -> *const () {
    ptr::null()
}
