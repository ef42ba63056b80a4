//! Hooks for functions whose arguments reach the real function unchanged.

use crate::preload::arch::Caller;
use crate::preload::next::Next;

/// The type by which any function of up to six arguments in general registers can be called. The
/// function ignores the registers that it does not take.
pub type AnyFunction = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;

/// A call that the program has made, and that has not reached the real function yet.
pub struct HookedCall {
    real: &'static Next<AnyFunction>,
    arguments: [usize; 6],
    caller: Caller,
}

impl HookedCall {
    /// Wraps the call that a hook has received.
    ///
    /// # Safety
    /// `arguments` must be those with which the program has called the function that `real` names.
    pub unsafe fn new(
        real: &'static Next<AnyFunction>,
        arguments: [usize; 6],
        caller: Caller,
    ) -> Self {
        Self { real, arguments, caller }
    }

    /// Returns the argument `number`, from 0.
    pub fn argument(&self, number: usize) -> usize {
        self.arguments[number]
    }

    /// Returns the registers of the frame that made the call.
    pub fn caller(&self) -> Caller {
        self.caller
    }

    /// Calls the real function, and returns its result.
    #[inline(always)]
    pub fn forward(self) -> usize {
        let [a, b, c, d, e, f] = self.arguments;
        // SAFETY: these are the program's own arguments for this function. They cannot have been
        // changed, and taking `self` ensures that the call is made only once.
        unsafe { self.real.get()(a, b, c, d, e, f) }
    }
}

/// Exports a hook for each symbol, which passes a [`HookedCall`] to the handler before the colon.
/// It also declares `look_up_all`.
///
/// A handler that is unsafe must be given only the symbols that its `Safety` section names.
macro_rules! pass_through_hooks {
    ($($handler:ident: $($symbol:ident),+;)*) => {
        $($(
            mod $symbol {
                use $crate::preload::arch::Caller;
                use $crate::preload::hooks::pass_through::{AnyFunction, HookedCall};
                use $crate::preload::next::{Next, c_name};

                // SAFETY: the function takes at most six arguments, all in general registers.
                pub static NEXT: Next<AnyFunction> = unsafe { Next::new(c_name!($symbol)) };

                entry_point!($symbol(usize, usize, usize, usize, usize, usize) => hook);

                unsafe extern "C" fn hook(
                    a: usize, b: usize, c: usize, d: usize, e: usize, f: usize, caller: Caller,
                ) -> usize {
                    // SAFETY: the entry point passes on the program's arguments for this symbol.
                    let call = unsafe { HookedCall::new(&NEXT, [a, b, c, d, e, f], caller) };
                    let handler: unsafe fn(HookedCall) -> usize = super::$handler;
                    // SAFETY: a handler requires at most that the call is one of its symbols.
                    unsafe { handler(call) }
                }
            }
        )+)*

        pub fn look_up_all() {
            $($($symbol::NEXT.look_up();)+)*
        }
    };
}
pub(super) use pass_through_hooks;
