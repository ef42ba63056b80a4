//! Finds the real functions behind the hooks: their next definitions, as `RTLD_NEXT` has them.

use core::ffi::{CStr, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::{arch, errno};

/// The next definition of a function whose type is `F`.
pub struct Next<F> {
    name: &'static CStr,
    address: AtomicUsize,
    function: core::marker::PhantomData<F>,
}

impl<F: Copy> Next<F> {
    /// Names a function without looking it up yet.
    ///
    /// # Safety
    /// `F` must be the function pointer type of the symbol `name`.
    pub const unsafe fn new(name: &'static CStr) -> Self {
        Self { name, address: AtomicUsize::new(0), function: core::marker::PhantomData }
    }

    /// Returns the function, if it has been found.
    #[inline(always)]
    pub fn known(&self) -> Option<F> {
        let address = self.address.load(Relaxed);
        if address == 0 {
            return None;
        }
        // SAFETY: the address is that of the symbol, whose type the caller of `new` guaranteed.
        Some(unsafe { core::mem::transmute_copy(&address) })
    }

    /// Returns a function that glibc always has. Looking it up takes the loader's lock, so start-up
    /// does that, and a hook does only if it is called earlier.
    #[inline(always)]
    pub fn get(&self) -> F {
        self.known().unwrap_or_else(|| self.look_up_or_abort())
    }

    #[cold]
    #[inline(never)]
    fn look_up_or_abort(&self) -> F {
        self.look_up();
        // SAFETY: `abort` has no preconditions.
        self.known().unwrap_or_else(|| unsafe { libc::abort() })
    }

    /// Looks the function up, and returns whether it exists.
    #[cold]
    #[inline(never)]
    pub fn look_up(&self) -> bool {
        let address = symbol(self.name);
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

/// Makes a C string of an identifier.
macro_rules! c_name {
    ($symbol:ident) => {
        match core::ffi::CStr::from_bytes_with_nul(concat!(stringify!($symbol), "\0").as_bytes()) {
            Ok(name) => name,
            Err(_) => panic!("an identifier holds no NUL"),
        }
    };
}
pub(super) use c_name;

/// The thread that has most recently entered a look-up on an older glibc and is still in it, or 0.
static THREAD_IN_OLD_DLSYM: AtomicUsize = AtomicUsize::new(0);

/// Whether `calloc` is being called by a look-up. Before glibc 2.34, `dlsym` asks for a buffer that
/// it can do without, when the allocator may not have been found yet, or may hold its own lock.
#[inline(always)]
pub fn must_refuse_calloc() -> bool {
    THREAD_IN_OLD_DLSYM.load(Relaxed) == arch::thread_pointer()
}

/// Calls `dlsym`, and returns the symbol's address or 0. It preserves `errno`, and leaves no
/// message for `dlerror`.
///
/// # Safety
/// `scope` must be `RTLD_NEXT`, or the handle of an open library.
pub unsafe fn symbol_in(scope: *mut c_void, name: &CStr) -> usize {
    errno::preserve(|| {
        if arch::find_object_function() == 0 {
            THREAD_IN_OLD_DLSYM.store(arch::thread_pointer(), Relaxed);
        }
        // SAFETY: the caller guarantees the scope, and the name is a C string.
        let address = unsafe { libc::dlsym(scope, name.as_ptr()) };
        THREAD_IN_OLD_DLSYM.store(0, Relaxed);
        if address.is_null() {
            clear_error();
        }
        address as usize
    })
}

/// Discards the message that a failed call of the tracer's has left for `dlerror`.
pub fn clear_error() {
    // SAFETY: `dlerror` has no preconditions. The second call frees what the first returned.
    unsafe {
        libc::dlerror();
        libc::dlerror();
    }
}

/// Returns the address of the next definition of `name` after the tracer, or 0.
pub fn symbol(name: &CStr) -> usize {
    // SAFETY: the scope is `RTLD_NEXT`.
    unsafe { symbol_in(libc::RTLD_NEXT, name) }
}
