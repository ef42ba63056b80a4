//! Hooks for the functions of an allocator that have been patched, by what each does.
//!
//! Only the outermost call counts, since an allocator's functions call each other and `malloc`.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::Relaxed;

use super::command_wait;
use super::malloc::{self, ALL_WRITTEN};
use crate::ledger::{EventKind, Occasion};
use crate::patch::{Action, MOST_ARGUMENTS, Patch};
use crate::preload::arch::{self, Caller, Entered, Mover, PatchHook};
use crate::preload::mapping_list::IS_ATTACHED;
use crate::preload::process::PROCESS;
use crate::preload::{code_ranges, thread, tracking};

/// A call of a patched function that has not reached that function yet.
struct Call<'a> {
    patch: &'a Patch,
    arguments: [usize; MOST_ARGUMENTS],
    entered: Entered,
    caller: Caller,
}

impl Call<'_> {
    fn block(&self) -> *mut c_void {
        self.arguments[0] as *mut c_void
    }

    #[inline(always)]
    fn size(&self) -> usize {
        self.patch.role.bytes(&self.arguments)
    }

    /// Whether it is a call within the library behind `malloc`, whose blocks the hooks of `malloc`
    /// and its siblings track.
    #[inline(always)]
    fn is_behind_malloc(&self) -> bool {
        let from = self.caller.return_address();
        code_ranges::is_in_allocator(self.patch.function as usize)
            && (code_ranges::is_in_allocator(from) || code_ranges::is_in_tracer(from))
    }

    /// Calls the real function, and returns its result.
    #[inline(always)]
    fn real(&self) -> usize {
        type Function = unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize;
        let [a, b, c, d, e] = self.arguments;
        // SAFETY: the moved instructions begin the function, which ignores the registers that it
        // does not take. These are the program's own arguments for it.
        unsafe {
            core::mem::transmute::<*const u8, Function>(self.patch.moved.as_ptr())(a, b, c, d, e)
        }
    }

    /// Does as [`Self::real`] with the thread paused, and also tells whether the call counts.
    #[inline(always)]
    fn forward(&self) -> (usize, bool) {
        thread::in_allocator(
            self.caller,
            #[inline(always)]
            || self.real(),
        )
    }

    /// Leaves the call to another hook.
    #[inline(always)]
    fn pass_to(&self, hook: PatchHook) -> usize {
        let [a, b, c, d, e] = self.arguments;
        // SAFETY: these are the arguments that this hook has got.
        unsafe { hook(a, b, c, d, e, self.patch, self.entered) }
    }

    /// Tracks the call's new block, unless it is null, and returns it.
    ///
    /// # Safety
    /// The block must have `size` bytes, of which all but the first `written` may be overwritten.
    #[inline(never)]
    unsafe fn track(&self, block: usize, size: usize, written: usize) -> usize {
        // SAFETY: the caller guarantees the block.
        unsafe { tracking::allocated_by_patched(block as _, size, written, self.caller) as usize }
    }
}

/// Counts a block from before the attachment. What glibc frees itself may be from a thread's cache.
#[cold]
fn count_older(block: *mut c_void, caller: Caller) {
    if let Some(header) = PROCESS.ledger.header()
        && !block.is_null()
        && !code_ranges::is_in_libc(caller.return_address())
    {
        header.older_freed.fetch_add(1, Relaxed);
    }
}

/// Makes a [`PatchHook`] of an expression that uses a [`Call`].
///
/// A `usual` expression may deal with the call first. It calls nothing before the real function, so
/// it has hardly a register to save.
macro_rules! hook {
    (|$call:ident| usual: $usual:expr, otherwise: $body:expr) => {
        hook!(|$call| $usual.unwrap_or_else(|| $call.pass_to(hook!(|$call| $body))))
    };
    (|$call:ident| $body:expr) => {{
        #[inline(never)]
        unsafe extern "C" fn hook(
            a: usize,
            b: usize,
            c: usize,
            d: usize,
            e: usize,
            patch: &Patch,
            entered: Entered,
        ) -> usize {
            let $call =
                &Call { patch, arguments: [a, b, c, d, e], entered, caller: entered.caller() };
            $body
        }
        hook
    }};
    ($handle:ident) => {
        hook!(|call| if call.is_behind_malloc() { call.real() } else { $handle(call) })
    };
}

/// Returns the hook for a patched function. The commonest kinds have hooks that decide less.
pub fn hook_for(patch: &Patch) -> PatchHook {
    let is_apart = !code_ranges::is_in_allocator(patch.function as usize);
    match (patch.role.action, patch.role.argument_with_bytes().filter(|_| is_apart)) {
        (Action::Allocate, Some(0)) => {
            hook!(|call| usual: allocate_plainly(call, call.arguments[0]), otherwise: allocate(call))
        }
        (Action::Allocate, Some(1)) => {
            hook!(|call| usual: allocate_plainly(call, call.arguments[1]), otherwise: allocate(call))
        }
        (Action::Allocate | Action::AllocateWritten, _) => hook!(allocate),
        (Action::AllocateInto | Action::Duplicate, _) => hook!(allocate_otherwise),
        (Action::Reallocate, _) => hook!(reallocate),
        (Action::GrowOrAllocate | Action::Resize, _) => hook!(resize),
        (Action::Release, _) if is_apart => {
            hook!(|call| usual: release_plainly(call), otherwise: release(call))
        }
        (Action::Release, _) => hook!(release),
        (Action::TellSize, _) => hook!(tell_size),
        (Action::SetUp, _) => hook!(set_up),
        (Action::WindDown, _) => hook!(wind_down),
    }
}

#[inline(always)]
fn allocate(call: &Call) -> usize {
    let written = if call.patch.role.action == Action::Allocate { 0 } else { ALL_WRITTEN };
    let (block, counts) = call.forward();
    // SAFETY: the block is null or has that size, and has no values unless the action says so.
    if counts { unsafe { call.track(block, call.size(), written) } } else { block }
}

/// Does as [`allocate`] for a block without values, if the thread is idle.
#[inline(always)]
fn allocate_plainly(call: &Call, size: usize) -> Option<usize> {
    let block = thread::in_allocator_if_idle(call.caller, || call.real())?;
    // SAFETY: the block is null or has that size, and has no values.
    Some(unsafe { tracking::allocated_by_patched(block as _, size, 0, call.caller) as usize })
}

fn allocate_otherwise(call: &Call) -> usize {
    let (result, counts) = call.forward();
    match call.patch.role.action {
        // SAFETY: a call that succeeds has stored a block of that size, without values.
        Action::AllocateInto if counts && result as c_int == 0 => unsafe {
            call.track(*call.block().cast::<usize>(), call.size(), 0);
        },
        // SAFETY: the result is a new block with a C string.
        Action::Duplicate if counts && result != 0 => unsafe {
            call.track(result, CStr::from_ptr(result as _).count_bytes() + 1, ALL_WRITTEN);
        },
        _ => {}
    }
    result
}

fn reallocate(call: &Call) -> usize {
    // A thread's first call needs its id for the event.
    if !thread::set_up() {
        tracking::releasing(PROCESS.table_for(call.arguments[0]), call.block());
        return call.forward().0;
    }
    let (old, size) = (call.block(), call.size());
    let table = PROCESS.table_for(old as usize);
    arch::set_moving(Mover::Wrapped, true);
    let kind = if size == 0 { EventKind::Released } else { EventKind::Moving };
    let entry = tracking::remove(table, old, kind);
    if entry.is_none() && IS_ATTACHED.load(Relaxed) {
        count_older(call.block(), call.caller);
    }
    let (new, _) = call.forward();
    // Null means "freed" for a size of 0, and otherwise "failed".
    if let Some(entry) = entry.filter(|_| new == 0 && size != 0) {
        tracking::restore(table, old, entry);
    }
    // SAFETY: the block is null or has `size` bytes, none of which is overwritten.
    unsafe { call.track(new, size, ALL_WRITTEN) };
    arch::set_moving(Mover::Wrapped, false);
    new
}

fn resize(call: &Call) -> usize {
    let (old, size) = (call.block(), call.size());
    let (result, counts) = call.forward();
    let new = match call.patch.role.action {
        Action::Resize if result >= size => old as usize,
        Action::Resize => 0,
        _ => result,
    };
    if counts && new != 0 {
        arch::set_moving(Mover::Wrapped, true);
        if new == old as usize {
            tracking::remove(PROCESS.table_for(new), old, EventKind::Moving);
        }
        // SAFETY: the block has `size` bytes, none of which is overwritten.
        unsafe { call.track(new, size, ALL_WRITTEN) };
        arch::set_moving(Mover::Wrapped, false);
    }
    result
}

#[inline(always)]
fn release(call: &Call) -> usize {
    let block = call.block();
    if code_ranges::is_in_loader(call.caller.return_address()) {
        PROCESS.modules.forget_link_map(block as usize, &PROCESS.unloads);
    }
    let table = PROCESS.table_for(block as usize);
    let is_older = IS_ATTACHED.load(Relaxed) && !table.has(block as usize);
    tracking::releasing(table, block);
    let (result, counts) = call.forward();
    if counts && is_older {
        count_older(call.block(), call.caller);
    }
    result
}

/// Does as [`release`], if the thread is idle and there is only a slot to clear.
#[inline(always)]
fn release_plainly(call: &Call) -> Option<usize> {
    if code_ranges::is_in_loader(call.caller.return_address())
        || IS_ATTACHED.load(Relaxed)
        || tracking::is_observed()
    {
        return None;
    }
    thread::in_allocator_if_idle(call.caller, || {
        PROCESS.table_for(call.arguments[0]).clear(call.arguments[0]);
        call.real()
    })
}

fn tell_size(call: &Call) -> usize {
    let (size, counts) = call.forward();
    if counts {
        malloc::note_use_of_slack();
    }
    size
}

fn set_up(call: &Call) -> usize {
    call.forward().0
}

fn wind_down(call: &Call) -> usize {
    command_wait::await_look(Occasion::WindDown);
    call.forward().0
}
