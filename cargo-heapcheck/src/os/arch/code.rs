//! The functions and the calls that each processor's code reads or makes.

/// A function's machine code.
#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub address: u64,
    pub size: u64,
    /// Its bytes, and all that follow them in its section.
    pub code: &'a [u8],
}

/// A call of a function with a text, or null, and a number.
pub struct Call<'a> {
    pub function: u64,
    pub text: Option<&'a [u8]>,
    pub number: u64,
    /// The address of the code for `rt_sigreturn`.
    pub restorer: u64,
}

/// The system call in which a thread has been stopped.
pub struct SystemCall {
    pub number: i64,
    pub second_argument: u64,
    /// Whether the thread makes it again when it goes on.
    pub is_repeated: bool,
}
