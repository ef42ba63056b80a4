//! Finds the functions that the hooks stand in front of.

use core::ffi::{CStr, c_void};
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicUsize};

use super::modules::Object;

/// The next definition of a function whose type is `F`.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicUsize,
    function: core::marker::PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// # Safety
    /// `F` must be the function pointer type of the symbol `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), function: core::marker::PhantomData }
    }

    /// The function, if it has been found.
    #[inline(always)]
    pub fn known(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        // SAFETY: the address is that of a function of type `F`, as `new` was promised.
        (address != 0).then(|| unsafe { core::mem::transmute_copy(&address) })
    }

    /// For a function that glibc always has. Looking up takes the loader's lock, so start-up does
    /// it, and a hook only when it is called before that.
    #[inline(always)]
    pub fn get(&self) -> F {
        loop {
            match self.known() {
                Some(function) => return function,
                None if self.look_up() => {}
                // SAFETY: `abort` has no preconditions.
                None => unsafe { libc::abort() },
            }
        }
    }

    #[cold]
    #[inline(never)]
    pub fn look_up(&self) -> bool {
        let address = symbol(libc::RTLD_NEXT, self.name);
        self.address.store(address, Relaxed);
        address != 0
    }
}

/// Declares `static`s of [`Next`], and `look_up_all` to resolve them.
macro_rules! next_functions {
    ($($static:ident = $name:literal: fn($($argument:ty),*) $(-> $result:ty)?;)*) => {
        $(
            pub static $static: $crate::preload::next::Next<unsafe extern "C" fn($($argument),*) $(-> $result)?> = {
                // SAFETY: the signature is the one in glibc's headers.
                unsafe { $crate::preload::next::Next::new($name) }
            };
        )*

        pub fn look_up_all() {
            $($static.look_up();)*
        }
    };
}
pub(super) use next_functions;

/// The symbol's address, or 0. It leaves neither `errno` nor a message for `dlerror`.
pub fn symbol(scope: *mut c_void, name: &CStr) -> usize {
    // SAFETY: the name is a C string. The second `dlerror` frees what the first returned.
    unsafe {
        let errno = *libc::__errno_location();
        let address = libc::dlsym(scope, name.as_ptr());
        if address.is_null() {
            libc::dlerror();
            libc::dlerror();
        }
        *libc::__errno_location() = errno;
        address as usize
    }
}

/// The loader's addresses, to tell its calls from others.
static LOADER_START: AtomicUsize = AtomicUsize::new(0);
static LOADER_LENGTH: AtomicUsize = AtomicUsize::new(0);

/// What start-up found out, kept so that a forked child need not ask the loader again.
static IS_GLIBC_ALLOCATOR: AtomicBool = AtomicBool::new(false);

/// Finds the loader and the next allocator, and tells whether that is glibc's.
pub fn survey() -> bool {
    if LOADER_START.load(Relaxed) == 0 {
        let module = |name| Object::at(symbol(libc::RTLD_NEXT, name)).map(|object| object.range());
        IS_GLIBC_ALLOCATOR.store(module(c"malloc") == module(c"gnu_get_libc_version"), Relaxed);
        let loader = module(c"__tls_get_addr").unwrap_or(0..0);
        LOADER_START.store(loader.start, Relaxed);
        LOADER_LENGTH.store(loader.len(), Relaxed);
    }
    IS_GLIBC_ALLOCATOR.load(Relaxed)
}

#[inline(always)]
pub fn is_in_loader(address: usize) -> bool {
    address.wrapping_sub(LOADER_START.load(Relaxed)) < LOADER_LENGTH.load(Relaxed)
}
