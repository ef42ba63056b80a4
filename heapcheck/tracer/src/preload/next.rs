//! Finds the functions that the hooks stand in front of.

use core::ffi::{CStr, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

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

/// Exports hooks for functions of up to six arguments in general registers. Each body gets those,
/// the caller, and a closure that makes the real call. It also declares `look_up_all`.
macro_rules! passing_hooks {
    (|$arguments:ident, $caller:ident, $call:ident| $($($symbol:ident)+ => $body:block)*) => {
        $($(
            mod $symbol {
                use super::*;
                use $crate::preload::next::Next;

                type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

                // SAFETY: a function ignores the registers that it does not take.
                pub static NEXT: Next<Function> = unsafe { Next::new($crate::preload::next::c_name!($symbol)) };

                entry_point!($symbol, 6, hook);

                unsafe extern "C" fn hook(a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, $caller: Caller) -> usize {
                    // SAFETY: the program's own call, passed on, and its own arguments.
                    unsafe {
                        let ($arguments, $call) = ([a, b, c, d, e, f], || NEXT.get()(a, b, c, d, e, f));
                        let _ = ($arguments, $caller);
                        $body
                    }
                }
            }
        )+)*

        pub fn look_up_all() {
            $($($symbol::NEXT.look_up();)+)*
        }
    };
}
pub(super) use passing_hooks;

macro_rules! c_name {
    ($symbol:ident) => {
        match core::ffi::CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => panic!("an identifier holds no NUL"),
        }
    };
}
pub(super) use c_name;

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

/// Likewise for an allocator that is not glibc's.
static ALLOCATOR_START: AtomicUsize = AtomicUsize::new(0);
static ALLOCATOR_LENGTH: AtomicUsize = AtomicUsize::new(0);

/// Finds the loader and the next allocator, and tells whether that is glibc's. A forked child
/// need not ask the loader again.
pub fn survey() -> bool {
    if LOADER_START.load(Relaxed) == 0 {
        let module = |name| Object::at(symbol(libc::RTLD_NEXT, name)).map(|object| object.range());
        let other =
            module(c"malloc").filter(|it| Some(it) != module(c"gnu_get_libc_version").as_ref());
        ALLOCATOR_START.store(other.as_ref().map_or(0, |it| it.start), Relaxed);
        ALLOCATOR_LENGTH.store(other.map_or(0, |it| it.len()), Relaxed);
        let loader = module(c"__tls_get_addr").unwrap_or(0..0);
        LOADER_START.store(loader.start, Relaxed);
        LOADER_LENGTH.store(loader.len(), Relaxed);
    }
    ALLOCATOR_LENGTH.load(Relaxed) == 0
}

#[inline(always)]
pub fn is_in_loader(address: usize) -> bool {
    address.wrapping_sub(LOADER_START.load(Relaxed)) < LOADER_LENGTH.load(Relaxed)
}

pub fn is_in_allocator(address: usize) -> bool {
    address.wrapping_sub(ALLOCATOR_START.load(Relaxed)) < ALLOCATOR_LENGTH.load(Relaxed)
}
