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

/// Real functions by a key for the hook, the calling library and the count of unloaded ones. Each is
/// kept with its key mixed in, so that a torn entry matches no key.
static FOUND: [[AtomicUsize; 2]; 256] = [const { [AtomicUsize::new(0), AtomicUsize::new(0)] }; _];

/// Hooks that have no declaration are lent out by `dlsym`. Each then has a real function, and below
/// that the index of its declaration.
static LENT: [AtomicUsize; MOST_FUNCTIONS] = [const { AtomicUsize::new(0) }; _];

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

fn declaration_index(hook: usize) -> usize {
    match LENT[hook].load(Relaxed) {
        0 => hook,
        lent => lent % MOST_FUNCTIONS,
    }
}

/// Libraries that were loaded apart may each have a function of that name.
fn real(hook: usize, caller: usize) -> usize {
    let (index, lent) = (declaration_index(hook), LENT[hook].load(Relaxed));
    PROCESS.header().inspect(|header| _ = header.declared_found.fetch_or(1 << index, Relaxed));
    let declaration = &declarations()[index];
    if lent != 0 {
        return lent / MOST_FUNCTIONS;
    } else if declaration.own_hook != 0 {
        return modules::tracer_bias() + declaration.own_hook as usize;
    }
    let library = Object::at(caller).map_or(0, |it| it.c_name().as_ptr() as usize);
    let era = (PROCESS.unloads.load(Relaxed) as usize + 1) * MOST_FUNCTIONS + index;
    let key = (library ^ era.rotate_right(16)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    let [function, mixed] = &FOUND[key >> 56];
    let known = function.load(Relaxed);
    if known ^ mixed.load(Relaxed) == key {
        return known;
    }
    let found = thread::unrecorded(|| look_up(name(declaration), caller, true))
        .unwrap_or_else(|| give_up(name(declaration)));
    function.store(found, Relaxed);
    mixed.store(found ^ key, Relaxed);
    found
}

/// As the loader would: in the global scope, and then among what the caller has brought along. After
/// a tail call that is not the caller's library, so it may be `anywhere`.
fn look_up(name: &CStr, caller: usize, anywhere: bool) -> Option<usize> {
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
    global
        .or_else(|| within(Object::at(caller)?.c_name()))
        .or_else(|| modules::library_names().filter(|_| anywhere).find_map(within))
}

fn give_up(name: &CStr) -> ! {
    for part in [b"heapcheck: no loaded library has the declared function ", name.to_bytes(), b"\n"]
    {
        // SAFETY: the kernel reads within the slice.
        let _ = unsafe { kernel::call(libc::SYS_write, [2, part.as_ptr() as usize, part.len()]) };
    }
    // SAFETY: it has no preconditions. The loader ends a program that lacks a symbol like this.
    unsafe { libc::_exit(127) }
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
    // An `int` comes with any upper half, and behind a pointer that is its neighbour.
    let held = book.find(kind, handle).or_else(|| {
        let is_narrow = |wide: u64| wide >> 32 == 0 || (wide as i64) >> 32 == -1;
        book.search(kind, |it| {
            it.handle.load(Relaxed) as u32 == handle as u32
                && (declaration.handle & !0xff == BEHIND_ARGUMENT
                    || is_narrow(handle)
                    || is_narrow(it.handle.load(Relaxed)))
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
    let index = declaration_index(call.index);
    let own = name(&declarations()[index]);
    for declaration in declarations()[index..].iter().filter(|it| name(it) == own) {
        // A release is entered before the real call, unless the result decides on it.
        let is_after = declaration.role == ACQUIRES
            || declaration.handle == RESULT
            || declaration.success != ALWAYS_SUCCEEDS;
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
    let words = declarations()[declaration_index(call.index)].stack_words as usize;
    Onward { function, stack_words: readable_words(call.caller().stack_pointer(), words) }
}

/// The caller may be the first function on a coroutine's stack.
fn readable_words(start: usize, wanted: usize) -> usize {
    let end_of_page = start.next_multiple_of(4096);
    let on_page = (end_of_page - start) / 8;
    if wanted <= on_page || kernel::is_readable(end_of_page) { wanted } else { on_page }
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
    // SAFETY: the name is the program's.
    let index = (!modules::is_tracers(caller)).then(|| unsafe { index_of(wanted) }).flatten();
    let is_missing = |it: &Declaration| {
        it.own_hook == 0 && thread::unrecorded(|| look_up(name(it), caller, false)).is_none()
    };
    match index.filter(|_| scope != libc::RTLD_NEXT) {
        Some(_) if scope != libc::RTLD_DEFAULT => hooked_symbol as Dlsym as usize,
        Some(index) if is_missing(&declarations()[index]) => missing_symbol as Dlsym as usize,
        _ => real_dlsym(),
    }
}

/// Fails as `dlsym` would without the hook.
unsafe extern "C" fn missing_symbol(_: *mut c_void, wanted: *const c_char) -> usize {
    // SAFETY: the name is the program's. Its result is used, so that the tracer stays the caller.
    core::hint::black_box(unsafe {
        core::mem::transmute::<usize, Dlsym>(real_dlsym())(libc::RTLD_NEXT, wanted)
    })
}

unsafe extern "C" fn hooked_symbol(scope: *mut c_void, wanted: *const c_char) -> usize {
    // SAFETY: the program's own call, passed on.
    let (function, index) = unsafe {
        (core::mem::transmute::<usize, Dlsym>(real_dlsym())(scope, wanted), index_of(wanted))
    };
    match index.filter(|_| function != 0 && !modules::is_tracers(function)) {
        Some(index) => {
            let loan = function * MOST_FUNCTIONS + index;
            let takes = |&hook: &usize| {
                declarations()[hook].role == 0
                    && LENT[hook]
                        .compare_exchange(0, loan, Relaxed, Relaxed)
                        .map_or_else(|it| it == loan, |_| true)
            };
            let hook = (0..MOST_FUNCTIONS).find(takes).unwrap_or(index);
            HOOKS[hook / 8][hook % 8] as usize
        }
        None => function,
    }
}
