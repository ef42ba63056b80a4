//! Hooks for the functions that jump out of frames, among which may be those of another hook.

use super::pass_through::{HookedCall, pass_through_hooks};
use crate::preload::thread;

pass_through_hooks! {
    on_jump: longjmp, _longjmp, siglongjmp, __longjmp_chk, setcontext;
}

fn on_jump(call: HookedCall) -> usize {
    thread::note_jump();
    call.forward()
}
