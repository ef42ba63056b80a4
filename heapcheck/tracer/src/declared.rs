//! How the command tells the tracer of declared functions: it writes them into its copy of the file.
//!
//! The tracer exports [`MOST_FUNCTIONS`] hooks under long names that mean nothing. The command gives
//! each the name of a function, and fills in the [`Declaration`] of the same index. The loader then
//! binds every caller to the hook, whenever and however that caller is loaded.

pub const MOST_FUNCTIONS: usize = 64;

/// A hook's name begins like this, and goes on with its index in two octal digits.
pub const PLACEHOLDER: &str = "heapcheck_placeholder_";

/// Renamed to `dlsym`, which would otherwise hand out a library's function without its hook.
pub const DLSYM_PLACEHOLDER: &str = "heapcheck_placeholder_for_dlsym";

pub const DECLARATIONS: &str = "heapcheck_declarations";

/// The room in a placeholder, with its NUL.
pub const NAME_BYTES: usize = 192;

/// A [`Declaration`]'s role.
pub const ACQUIRES: u64 = 1;
pub const RELEASES: u64 = 2;
pub const RELEASES_CHILDREN: u64 = 3;

/// Where a value is: nowhere, the result, an argument from 0, or behind one.
pub const NOWHERE: u64 = 0;
pub const RESULT: u64 = 1;
pub const ARGUMENT: u64 = 0x100;
pub const BEHIND_ARGUMENT: u64 = 0x200;

/// For a function that cannot fail, or whose handle tells.
pub const ALWAYS_SUCCEEDS: u64 = u64::MAX;

#[repr(C)]
pub struct Declaration {
    pub kind: u64,
    pub role: u64,
    pub handle: u64,
    pub parent: u64,
    pub stack_words: u64,
    /// The low 32 bits of the result that means success.
    pub success: u64,
    /// Where in the file the tracer has a hook of its own by that name, or 0.
    pub own_hook: u64,
    pub name: [u8; NAME_BYTES],
}

impl Declaration {
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let words = [
            self.kind,
            self.role,
            self.handle,
            self.parent,
            self.stack_words,
            self.success,
            self.own_hook,
        ];
        words.into_iter().flat_map(u64::to_ne_bytes).chain(self.name)
    }
}
