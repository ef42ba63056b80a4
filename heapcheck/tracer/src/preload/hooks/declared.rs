//! The hooks for functions that `heapcheck.toml` declares. See [`crate::declared`].

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use crate::declared::{
    ACQUIRES, ALWAYS_SUCCEEDS, ARGUMENT, BEHIND_ARGUMENT, Declaration, MOST_FUNCTIONS, NOWHERE,
    RELEASES, RESULT,
};
use crate::preload::arch::{Call, Onward};
use crate::preload::holdings::{self, Book, Origin};
use crate::preload::modules::{self, Object};
use crate::preload::process::PROCESS;
use crate::preload::{kernel, next, thread};

const BYTES: usize = MOST_FUNCTIONS * size_of::<Declaration>();

/// In a section that the file has, so that the command can fill it in.
#[cfg_attr(preload, unsafe(export_name = "heapcheck_declarations"))]
#[unsafe(link_section = ".data")]
static mut DECLARATIONS: [u64; BYTES / 8] = [0; _];

/// Each real function, and one more than the count of unloaded libraries when it was found.
static FOUND: [[AtomicUsize; 2]; MOST_FUNCTIONS] =
    [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; _];

fn declarations() -> &'static [Declaration; MOST_FUNCTIONS] {
    // SAFETY: nothing writes to them once the file is loaded, and any bits are valid.
    unsafe { &*core::hint::black_box(&raw const DECLARATIONS).cast() }
}

fn name(declaration: &Declaration) -> &CStr {
    CStr::from_bytes_until_nul(&declaration.name).unwrap_or_default()
}

macro_rules! placeholders {
    ($($high:literal)*) => { [$(placeholders!(@ $high, 0 1 2 3 4 5 6 7)),*] };
    (@ $high:literal, $($low:literal)*) => { [$({
        indexed_entry_point!(
            concat!(
                "heapcheck_placeholder_", $high, $low,
                "_with_room_for_the_name_of_any_function_that_a_user_may_declare_which_can_be_long",
                "_when_it_is_mangled_as_those_of_cxx_are_and_which_must_fit_with_its_final_nul_in_here",
                "_", $high, $low,
            ),
            $high * 8 + $low,
            forward
        )
    }),*] };
}

forwarding_entry_point!(forward, before, after);

static HOOKS: [[unsafe extern "C" fn(); 8]; 8] = placeholders!(0 1 2 3 4 5 6 7);

fn remember(index: usize, function: usize) {
    FOUND[index][0].store(function, Relaxed);
    FOUND[index][1].store(PROCESS.unloads.load(Relaxed) as usize + 1, Relaxed);
}

fn real(index: usize, caller: usize) -> usize {
    let declaration = &declarations()[index];
    if FOUND[index][1].load(Relaxed) != PROCESS.unloads.load(Relaxed) as usize + 1 {
        let function = match declaration.own_hook {
            0 => thread::unrecorded(|| look_up(name(declaration), caller)),
            offset => modules::tracer_bias() + offset as usize,
        };
        remember(index, function);
    }
    PROCESS.header().inspect(|header| _ = header.declared_found.fetch_or(1 << index, Relaxed));
    FOUND[index][0].load(Relaxed)
}

/// As the loader would: in the global scope, and then among what the caller has brought along.
fn look_up(name: &CStr, caller: usize) -> usize {
    let within = |library: &CStr| {
        // SAFETY: this loads nothing, and gives back the reference that it takes.
        unsafe {
            let handle = (!library.is_empty())
                .then(|| libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD));
            let handle = handle.filter(|handle| !handle.is_null())?;
            let function = next::symbol(handle, name);
            libc::dlclose(handle);
            Some(function).filter(|&it| it != 0 && !modules::is_tracers(it))
        }
    };
    let global = Some(next::symbol(libc::RTLD_NEXT, name)).filter(|&function| function != 0);
    let found = global
        .or_else(|| within(Object::at(caller)?.c_name()))
        .or_else(|| modules::library_names().find_map(within));
    found.unwrap_or_else(|| {
        for part in
            [b"heapcheck: no loaded library has the declared function ", name.to_bytes(), b"\n"]
        {
            // SAFETY: the kernel reads within the slice.
            let _ =
                unsafe { kernel::call(libc::SYS_write, [2, part.as_ptr() as usize, part.len()]) };
        }
        // SAFETY: it has no preconditions. The loader ends a program that lacks a symbol like this.
        unsafe { libc::_exit(127) }
    })
}

fn value(place: u64, call: &Call, result: usize) -> Option<u64> {
    let argument = || call.argument(place as usize & 0xff);
    let value = match place & !0xff {
        ARGUMENT => argument(),
        // SAFETY: it is readable. A narrower handle may be the last thing on its page.
        BEHIND_ARGUMENT => kernel::is_readable(argument()).then(|| unsafe {
            match kernel::is_readable(argument() + 7) {
                true => (argument() as *const usize).read_unaligned(),
                false => *(argument() as *const u8) as usize,
            }
        })?,
        _ if place == RESULT => result,
        _ => return None,
    };
    (value != 0).then_some(value as u64)
}

fn release(book: &mut Book, declaration: &Declaration, handle: u64, origin: Origin) {
    let kind = declaration.kind as u32;
    // An `int` comes with any upper half.
    let held = book.find(kind, handle).or_else(|| {
        let is_narrow = |wide: u64| wide >> 32 == 0 || (wide as i64) >> 32 == -1;
        book.search(kind, |it| {
            it.handle.load(Relaxed) as u32 == handle as u32
                && (is_narrow(handle) || is_narrow(it.handle.load(Relaxed)))
        })
    });
    held.filter(|_| declaration.role == RELEASES).inspect(|held| book.release(held, origin));
    if declarations().iter().any(|it| it.kind == declaration.kind && it.parent != NOWHERE) {
        release_children(book, kind, handle, origin, 0);
    }
}

fn release_children(book: &mut Book, kind: u32, parent: u64, origin: Origin, depth: u32) {
    const DEEPEST: u32 = 64;
    while let Some(child) =
        book.search(kind, |it| it.extent.load(Relaxed) == parent).filter(|_| depth < DEEPEST)
    {
        let handle = child.handle.load(Relaxed);
        book.release(child, origin);
        release_children(book, kind, handle, origin, depth + 1);
    }
}

/// A function may have several declarations. The first has its hook.
fn each(call: &Call, result: Option<usize>) {
    let own = name(&declarations()[call.index]);
    for declaration in declarations()[call.index..].iter().filter(|it| name(it) == own) {
        // A release is entered before the real call, and an acquisition after it.
        let is_after = declaration.role == ACQUIRES || declaration.handle == RESULT;
        let has_failed = result.is_some_and(|it| {
            ![ALWAYS_SUCCEEDS, u64::from(it as u32)].contains(&declaration.success)
        });
        if is_after == result.is_some()
            && !has_failed
            && let Some(handle) = value(declaration.handle, call, result.unwrap_or(0))
        {
            holdings::enter(call.caller(), |book, origin| match declaration.role {
                ACQUIRES => book.acquire(
                    declaration.kind as u32,
                    handle,
                    value(declaration.parent, call, 0).unwrap_or(0),
                    origin,
                ),
                _ => release(book, declaration, handle, origin),
            });
        }
    }
}

extern "C" fn before(call: &Call) -> Onward {
    // SAFETY: `errno` is this thread's.
    let function = unsafe {
        let errno = *libc::__errno_location();
        let function = real(call.index, call.caller().return_address());
        *libc::__errno_location() = errno;
        function
    };
    each(call, None);
    Onward { function, stack_words: declarations()[call.index].stack_words as usize }
}

extern "C" fn after(call: &Call, result: usize) {
    each(call, Some(result));
}

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

unsafe extern "C" {
    fn dlvsym(scope: *mut c_void, name: *const c_char, version: *const c_char) -> usize;
    fn strcmp(a: *const c_char, b: *const c_char) -> c_int;
}

diverting_entry_point!("heapcheck_placeholder_for_dlsym", divert_dlsym);

fn real_dlsym() -> usize {
    static REAL: AtomicUsize = AtomicUsize::new(0);
    if REAL.load(Relaxed) == 0 {
        // SAFETY: both are C strings.
        REAL.store(
            unsafe { dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), c"GLIBC_2.34".as_ptr()) },
            Relaxed,
        );
    }
    REAL.load(Relaxed)
}

/// # Safety
/// It must be a C string.
unsafe fn index_of(wanted: *const c_char) -> Option<usize> {
    // SAFETY: passed on to the caller.
    declarations()
        .iter()
        .position(|it| it.role != 0 && unsafe { strcmp(name(it).as_ptr(), wanted) } == 0)
}

/// The two special scopes depend on who asks, so those calls must reach `dlsym` as they came.
unsafe extern "C" fn divert_dlsym(
    scope: *mut c_void,
    wanted: *const c_char,
    caller: usize,
) -> usize {
    let is_library = scope != libc::RTLD_DEFAULT && scope != libc::RTLD_NEXT;
    // SAFETY: the name is the program's.
    let is_ours =
        is_library && !modules::is_tracers(caller) && unsafe { index_of(wanted) }.is_some();
    if is_ours { hooked_symbol as Dlsym as usize } else { real_dlsym() }
}

unsafe extern "C" fn hooked_symbol(scope: *mut c_void, wanted: *const c_char) -> usize {
    // SAFETY: the program's own call, passed on.
    let (function, index) = unsafe {
        (core::mem::transmute::<usize, Dlsym>(real_dlsym())(scope, wanted), index_of(wanted))
    };
    match index.filter(|_| function != 0 && !modules::is_tracers(function)) {
        Some(index) => {
            remember(index, function);
            HOOKS[index / 8][index % 8] as usize
        }
        None => function,
    }
}
