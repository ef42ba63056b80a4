//! How the command tells the tracer of declared functions: it writes them into its copy of the
//! file.
//!
//! The tracer exports [`MOST_FUNCTIONS`] hooks under long names that mean nothing. The command
//! gives each the name of a function, and fills in the [`Declaration`] of the same index. The
//! loader then binds every caller to the hook, whenever and however that caller is loaded.

/// The number of declarations that the tracer has room for.
pub const MOST_FUNCTIONS: usize = 64;

/// The prefix of a hook's name. The hook's index follows, in two octal digits.
pub const PLACEHOLDER: &str = "heapcheck_placeholder_";

/// The export that the command renames to `dlsym`. The real `dlsym` would return a library's
/// function without its hook.
pub const DLSYM_PLACEHOLDER: &str = "heapcheck_placeholder_for_dlsym";

/// The name of the exported array of [`Declaration`]s.
pub const DECLARATIONS: &str = "heapcheck_declarations";

/// The space for a name in a placeholder, including its NUL.
pub const NAME_BYTES: usize = 192;

/// The role of a function that acquires its handle.
pub const ACQUIRES: u64 = 1;
/// The role of a function that releases its handle, and the handle's children.
pub const RELEASES: u64 = 2;
/// The role of a function that releases only the children of its handle.
pub const RELEASES_CHILDREN: u64 = 3;

/// The location of a value that the function does not have.
pub const NOWHERE: u64 = 0;
/// The location of a value that the function returns.
pub const RESULT: u64 = 1;
/// The location of a value in an argument, once the argument's number from 0 is added.
pub const ARGUMENT: u64 = 0x100;
/// The location of a value that an argument points to, once the argument's number is added.
pub const BEHIND_ARGUMENT: u64 = 0x200;

/// The [`Declaration::success`] of a function that cannot fail, or whose handle is 0 if it does.
pub const ALWAYS_SUCCEEDS: u64 = u64::MAX;

/// What one function does to one kind of resource.
#[repr(C)]
pub struct Declaration {
    /// The kind of resource, as the ledger numbers it.
    pub kind: u64,
    /// [`ACQUIRES`], [`RELEASES`] or [`RELEASES_CHILDREN`], or 0 if the declaration is unused.
    pub role: u64,
    /// The location of the resource's handle.
    pub handle: u64,
    /// The location of the parent's handle.
    pub parent: u64,
    /// The number of words of arguments on the stack that the hook passes on.
    pub stack_words: u64,
    /// The low 32 bits of the result that means success.
    pub success: u64,
    /// Where in the file the tracer has a hook of its own by that name, or 0.
    pub own_hook: u64,
    /// The function's name, followed by NULs.
    pub name: [u8; NAME_BYTES],
}

impl Declaration {
    /// Returns the declaration as it is laid out in memory.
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
