//! What runs the tests of a binary, and which sites are its doing.

/// What calls the tests of a binary.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Harness {
    Libtest,
    /// libtest-mimic, which has a frame that tells its tests' sites from its own.
    Mimic,
    /// Any other harness that takes libtest's arguments. Its sites count as the test's.
    Other,
    /// rustdoc's, in which `main` is one doctest.
    Doctest,
}

impl Harness {
    /// Whether it has libtest's flags, its summary, and a frame around each test.
    pub fn is_like_libtest(self) -> bool {
        matches!(self, Self::Libtest | Self::Mimic)
    }
}

/// Whose code a site in a test process belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Attribution {
    Harness,
    /// The records that the loader, std or glibc keep for themselves.
    Runtime,
    /// What insta allocates to compare a value with its snapshot.
    Insta,
    Test,
    /// What the test allocates to start another thread, or on such a thread.
    Threads,
}

impl Attribution {
    /// Whether the site counts towards the test's figures.
    pub fn is_counted(self) -> bool {
        matches!(self, Self::Test | Self::Threads)
    }
}
