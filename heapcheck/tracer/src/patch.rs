//! What the tracer and the command tell each other to patch a module's own allocator.
//!
//! Before a module's constructors run, the tracer sends its path, after the path's length as a
//! `u32`. The command replies with an [`Answer`]. If that has patches, the tracer maps an **island**
//! for them near the module and sends a [`Placement`], and the command sends the island's contents.
//!
//! A tracer that is attached to a running process asks nothing. The command sends an [`Attaching`],
//! and for each module an address in it and its [`Answer`] as a `u64`, after which both go on as
//! above. The tracer ends with one byte, and the command writes the jumps itself.

/// Whether only glibc's allocator is patched, as 0 or 1, and the number of modules.
pub type Attaching = [u64; 2];

/// The most modules that are patched in a running process.
pub const MOST_MODULES: usize = 8;

/// What ends each patch, so that the command can recognise an island.
pub const MARK: [u8; 20 - JUMP_BYTES] = *b"heapcheck patch.".first_chunk().unwrap();

/// The name of the command's socket, which lies beside the tracer.
pub const SOCKET_FILE: &str = "patches";

/// The number of bytes that a patch overwrites at the start of a function.
pub const JUMP_BYTES: usize = if cfg!(target_arch = "aarch64") { 4 } else { 5 };

/// The room for the instructions that those bytes were a part of, and for the jump back.
pub const MOVED_BYTES: usize = 64;

/// The room for the code that enters the tracer.
pub const STUB_BYTES: usize = 32;

/// The most arguments that a patched function may have.
pub const MOST_ARGUMENTS: usize = 5;

/// The number of patches that a module needs, or [`REFUSED`].
pub type Answer = u32;

/// The answer for a module whose allocator cannot be patched as a whole.
pub const REFUSED: Answer = Answer::MAX;

/// The module's load bias, and then the address of the island.
pub type Placement = [u64; 2];

/// Returns a jump that is to lie at `from`, unless `to` is too far away.
#[cfg(not(target_arch = "aarch64"))]
pub fn jump(from: usize, to: usize) -> Option<[u8; JUMP_BYTES]> {
    let distance = i32::try_from(to.wrapping_sub(from + JUMP_BYTES) as isize).ok()?;
    let [a, b, c, d] = distance.to_ne_bytes();
    Some([0xe9, a, b, c, d])
}

/// Returns a jump that is to lie at `from`, unless `to` is too far away.
#[cfg(target_arch = "aarch64")]
pub fn jump(from: usize, to: usize) -> Option<[u8; JUMP_BYTES]> {
    let instructions = to.wrapping_sub(from) as isize >> 2;
    let jump = 0x1400_0000 | (instructions as u32 & 0x03ff_ffff);
    (-1 << 25..1 << 25).contains(&instructions).then(|| jump.to_ne_bytes())
}

/// What a function of an allocator does. A block that it takes is its first argument.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u8)]
pub enum Action {
    Allocate,
    /// It allocates a block that has values, such as zeroes.
    AllocateWritten,
    /// It stores the block through its first argument, as `posix_memalign` does.
    AllocateInto,
    /// It returns a copy of a C string.
    Duplicate,
    Reallocate,
    /// It returns either the old block with a new size, or a new one, and leaves the old one live.
    GrowOrAllocate,
    /// It changes a block's size where that is possible in place, and returns the size it has then.
    Resize,
    Release,
    /// It tells how much of a block may be used.
    TellSize,
    /// It sets the allocator up, so the memory that it maps is the allocator's.
    SetUp,
    /// It gives the free pages back to the system as the process exits.
    WindDown,
}

/// A function's action, and which of its arguments give a new block's size.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Role {
    pub action: Action,
    /// The position of the argument with the size, from 0.
    pub size: u8,
    /// The position of an argument by which that is multiplied. Any beyond the last means none.
    pub count: u8,
    /// The number of bytes that the size counts in.
    pub unit: u8,
}

impl Role {
    /// Returns the position of the argument that has the size in bytes, if one has it by itself.
    pub fn argument_with_bytes(self) -> Option<u8> {
        (usize::from(self.count) >= MOST_ARGUMENTS && self.unit == 1).then_some(self.size)
    }

    /// Returns the size that a call asks for.
    #[inline(always)]
    pub fn bytes(self, arguments: &[usize; MOST_ARGUMENTS]) -> usize {
        let argument = |position: u8| arguments.get(usize::from(position)).copied();
        let factor = argument(self.count).unwrap_or(self.unit.into());
        argument(self.size).unwrap_or(0).saturating_mul(factor)
    }
}

/// One function's part of an island.
#[repr(C)]
pub struct Patch {
    /// The function's first instructions, and a jump to the rest. Calling this calls the function.
    pub moved: [u8; MOVED_BYTES],
    /// Where the function jumps to once it is patched. The tracer fills this in.
    pub stub: [u8; STUB_BYTES],
    /// The address in memory that gets the jump: the function's, or that just after its landing pad.
    pub function: u64,
    pub role: Role,
    /// The bytes that the function must begin with, or else the file is not the one that is loaded.
    pub own_bytes: [u8; JUMP_BYTES],
    pub mark: [u8; MARK.len()],
}

impl Patch {
    /// Returns the patch as it lies in an island.
    pub fn to_bytes(&self) -> impl Iterator<Item = u8> {
        let Role { action, size, count, unit } = self.role;
        let code = self.moved.into_iter().chain(self.stub);
        let data = self.function.to_ne_bytes().into_iter().chain([action as u8, size, count, unit]);
        code.chain(data).chain(self.own_bytes).chain(self.mark)
    }
}

const _: () = assert!(size_of::<Patch>() == 128);
