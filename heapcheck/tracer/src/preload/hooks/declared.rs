//! Hooks for the functions that `heapcheck.toml` declares. See [`crate::declared`].

use core::ffi::{CStr, c_char, c_int, c_void};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::declared_calls::{self, CallPhase};
use crate::declared::{Declaration, MOST_FUNCTIONS};
use crate::preload::arch::{ForwardTarget, OLDEST_GLIBC, SMALLEST_PAGE, SavedCall};
use crate::preload::loader::{self, LoadedObject};
use crate::preload::process::PROCESS;
use crate::preload::{errno, kernel, next, thread};

/// The declarations. They are in a section that takes space in the file, so that the command can
/// fill them in.
#[cfg_attr(preload, unsafe(export_name = "heapcheck_declarations"))]
#[unsafe(link_section = ".data")]
static mut DECLARATIONS: [u64; DECLARATION_WORDS] = [0; DECLARATION_WORDS];
const DECLARATION_WORDS: usize = MOST_FUNCTIONS * size_of::<Declaration>() / 8;

fn declarations() -> &'static [Declaration; MOST_FUNCTIONS] {
    // SAFETY: the static has the size and alignment of that array, nothing writes to it once the
    // file is loaded, and any bits are a valid declaration.
    unsafe { &*core::hint::black_box(&raw const DECLARATIONS).cast() }
}

fn name(declaration: &Declaration) -> &CStr {
    CStr::from_bytes_until_nul(&declaration.name).unwrap_or_default()
}

fn is_used(declaration: &Declaration) -> bool {
    declaration.role != 0
}

/// Exports eight hooks for each high octal digit, and makes an array of them.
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

forwarding_entry_point!(forward, before_call, after_call);

/// The hooks, by the two octal digits of their indices.
static HOOKS: [[unsafe extern "C" fn(); 8]; 8] = placeholders!(0 1 2 3 4 5 6 7);

/// The function that `dlsym` has found for a declaration. A hook that has no declaration of its own
/// is bound to it, and returned in its place.
#[derive(Clone, Copy)]
struct Binding {
    function: usize,
    declaration_index: usize,
}

/// Each hook's packed [`Binding`], or 0.
static BINDINGS: [AtomicUsize; MOST_FUNCTIONS] = [const { AtomicUsize::new(0) }; MOST_FUNCTIONS];

impl Binding {
    fn of(hook: usize) -> Option<Self> {
        match BINDINGS[hook].load(Relaxed) {
            0 => None,
            packed => Some(Self {
                function: packed / MOST_FUNCTIONS,
                declaration_index: packed % MOST_FUNCTIONS,
            }),
        }
    }

    /// Binds `hook` unless it has another binding, and returns whether it now has this one.
    fn bind(self, hook: usize) -> bool {
        let packed = self.function * MOST_FUNCTIONS + self.declaration_index;
        match BINDINGS[hook].compare_exchange(0, packed, Relaxed, Relaxed) {
            Ok(_) => true,
            Err(existing) => existing == packed,
        }
    }
}

/// Returns the index of the first declaration of the function that a hook stands for.
fn declaration_index(hook: usize) -> usize {
    Binding::of(hook).map_or(hook, |binding| binding.declaration_index)
}

/// A real function that has been looked up.
struct CachedFunction {
    function: AtomicUsize,
    /// The function's address XOR its key, so that a half-written entry matches no key.
    check: AtomicUsize,
}

/// Real functions, by a hash of the declaration, the calling library and the number of unloads.
static FUNCTION_CACHE: [CachedFunction; 256] =
    [const { CachedFunction { function: AtomicUsize::new(0), check: AtomicUsize::new(0) } }; 256];

/// Tracks what must be tracked before a call, and returns where the call goes.
extern "C" fn before_call(call: &SavedCall) -> ForwardTarget {
    let function = errno::preserve(|| real_function(call.index(), call.caller().return_address()));
    track_call(call, CallPhase::Before);
    let words = declarations()[declaration_index(call.index())].stack_words as usize;
    ForwardTarget { function, stack_words: readable_words(call.caller().stack_pointer(), words) }
}

extern "C" fn after_call(call: &SavedCall, result: usize) {
    track_call(call, CallPhase::After { result });
}

/// Applies each of a function's declarations to a call. The hook belongs to the first of them.
fn track_call(call: &SavedCall, phase: CallPhase) {
    let (all, first) = (declarations(), declaration_index(call.index()));
    let function = name(&all[first]);
    for declaration in all[first..].iter().filter(|declaration| name(declaration) == function) {
        // SAFETY: the user has declared that the function has these arguments.
        unsafe { declared_calls::track(all, declaration, call, phase) };
    }
}

/// Returns how many of `wanted` words can be read from `start` on. The caller may be the first
/// function on a coroutine's stack, with nothing mapped above it.
fn readable_words(start: usize, wanted: usize) -> usize {
    let end_of_page = start.next_multiple_of(SMALLEST_PAGE);
    let on_page = (end_of_page - start) / 8;
    if wanted <= on_page || kernel::is_readable(end_of_page) { wanted } else { on_page }
}

/// Returns the function that a call of `hook` from the address `caller` is meant for, and tells the
/// command that it has been called. Libraries that were loaded apart may each have one of that
/// name.
fn real_function(hook: usize, caller: usize) -> usize {
    let index = declaration_index(hook);
    if let Some(header) = PROCESS.ledger.header() {
        header.declared_found.fetch_or(1 << index, Relaxed);
    }
    if let Some(binding) = Binding::of(hook) {
        return binding.function;
    }
    let declaration = &declarations()[index];
    if declaration.own_hook != 0 {
        return loader::tracer_bias() + declaration.own_hook as usize;
    }
    let key = cache_key(index, caller);
    let cached = &FUNCTION_CACHE[key >> 56];
    let function = cached.function.load(Relaxed);
    if function ^ cached.check.load(Relaxed) == key {
        return function;
    }
    let name = name(declaration);
    // After a tail call, the return address is not in the library that made the call.
    let found = thread::untracked(|| look_up(name, caller).or_else(|| look_up_anywhere(name)));
    let function = found.unwrap_or_else(|| exit_for_missing(name));
    cached.function.store(function, Relaxed);
    cached.check.store(function ^ key, Relaxed);
    function
}

/// Returns the key in [`FUNCTION_CACHE`] for a declaration that is called from the address
/// `caller`.
fn cache_key(index: usize, caller: usize) -> usize {
    let library = LoadedObject::at(caller).map_or(0, |object| object.name().as_ptr() as usize);
    let unloads_and_index = (PROCESS.unloads.load(Relaxed) as usize + 1) * MOST_FUNCTIONS + index;
    (library ^ unloads_and_index.rotate_right(16)).wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

/// Looks a function up as the loader would for the code at `caller`: in the global scope, and then
/// in the caller's library and its dependencies.
fn look_up(name: &CStr, caller: usize) -> Option<usize> {
    match next::symbol(name) {
        0 => look_up_in(LoadedObject::at(caller)?.name(), name),
        function => Some(function),
    }
}

/// Looks a function up in every library that was loaded after the tracer.
fn look_up_anywhere(name: &CStr) -> Option<usize> {
    loader::search_later_libraries(|library| look_up_in(library, name))
}

/// Looks a function up in a loaded library and its dependencies. The tracer's hook does not count.
fn look_up_in(library: &CStr, name: &CStr) -> Option<usize> {
    if library.is_empty() {
        return None;
    }
    // SAFETY: the name is a C string, and with `RTLD_NOLOAD` no code is loaded or run.
    let handle = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    if handle.is_null() {
        next::clear_error();
        return None;
    }
    // SAFETY: the handle is open.
    let function = unsafe { next::symbol_in(handle, name) };
    // SAFETY: this gives back only the reference that `dlopen` has just taken.
    unsafe { libc::dlclose(handle) };
    if function == 0 || loader::is_in_tracer(function) { None } else { Some(function) }
}

/// Ends the process as the loader ends one that calls an undefined symbol.
fn exit_for_missing(name: &CStr) -> ! {
    for part in [b"heapcheck: no loaded library has the declared function ", name.to_bytes(), b"\n"]
    {
        // SAFETY: the kernel reads within the slice.
        let _ =
            unsafe { kernel::syscall(libc::SYS_write, [2, part.as_ptr() as usize, part.len()]) };
    }
    // SAFETY: `_exit` has no preconditions.
    unsafe { libc::_exit(127) }
}

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> usize;

unsafe extern "C" {
    fn dlvsym(scope: *mut c_void, name: *const c_char, version: *const c_char) -> usize;
    fn strcmp(a: *const c_char, b: *const c_char) -> c_int;
}

diverting_entry_point!("heapcheck_placeholder_for_dlsym", choose_dlsym);

/// Returns glibc's `dlsym`, which cannot be looked up with `dlsym` while that is hooked.
fn real_dlsym() -> Dlsym {
    static ADDRESS: AtomicUsize = AtomicUsize::new(0);
    if ADDRESS.load(Relaxed) == 0 {
        // SAFETY: the name and the version are C strings.
        let address = unsafe { dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), OLDEST_GLIBC.as_ptr()) };
        ADDRESS.store(address, Relaxed);
    }
    // SAFETY: the address is that of `dlsym`. Every glibc that can load the tracer has that
    // version.
    unsafe { core::mem::transmute::<usize, Dlsym>(ADDRESS.load(Relaxed)) }
}

/// Returns the index of the first declaration of the function `wanted`.
///
/// # Safety
/// `wanted` must be a C string.
unsafe fn index_of(wanted: *const c_char) -> Option<usize> {
    declarations().iter().position(|declaration| {
        // SAFETY: both are C strings.
        is_used(declaration) && unsafe { strcmp(name(declaration).as_ptr(), wanted) } == 0
    })
}

/// Returns the function that serves a call of `dlsym`. The results for `RTLD_NEXT` and
/// `RTLD_DEFAULT` depend on who asks, so those calls must reach the real one as they came.
unsafe extern "C" fn choose_dlsym(
    scope: *mut c_void,
    wanted: *const c_char,
    caller: usize,
) -> Dlsym {
    if loader::is_in_tracer(caller) || scope == libc::RTLD_NEXT {
        return real_dlsym();
    }
    // SAFETY: the program guarantees that the name is a C string.
    let Some(index) = (unsafe { index_of(wanted) }) else { return real_dlsym() };
    if scope != libc::RTLD_DEFAULT {
        return dlsym_returning_hook;
    }
    let declaration = &declarations()[index];
    let exists = declaration.own_hook != 0
        || thread::untracked(|| look_up(name(declaration), caller)).is_some();
    if exists { real_dlsym() } else { dlsym_skipping_hook }
}

/// Fails as `dlsym` would if the tracer did not export the name.
unsafe extern "C" fn dlsym_skipping_hook(_: *mut c_void, wanted: *const c_char) -> usize {
    // SAFETY: the program guarantees that the name is a C string.
    let result = unsafe { real_dlsym()(libc::RTLD_NEXT, wanted) };
    // This prevents a tail call, because `RTLD_NEXT` must see the tracer as the caller.
    core::hint::black_box(result)
}

/// Looks a declared function up in a library, and returns a hook that is bound to it. If all hooks
/// are taken, it returns the declaration's own.
unsafe extern "C" fn dlsym_returning_hook(scope: *mut c_void, wanted: *const c_char) -> usize {
    // SAFETY: the program guarantees the handle and the name.
    let function = unsafe { real_dlsym()(scope, wanted) };
    if function == 0 || loader::is_in_tracer(function) {
        return function;
    }
    // SAFETY: the program guarantees that the name is a C string.
    let Some(declaration_index) = (unsafe { index_of(wanted) }) else { return function };
    let binding = Binding { function, declaration_index };
    let hook = (0..MOST_FUNCTIONS)
        .find(|&hook| !is_used(&declarations()[hook]) && binding.bind(hook))
        .unwrap_or(declaration_index);
    HOOKS[hook / 8][hook % 8] as usize
}
