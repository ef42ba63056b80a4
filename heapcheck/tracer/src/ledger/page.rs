//! Pages, and the records that they hold.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU8, AtomicU32, AtomicU64};

const BODY_WORDS: usize = 518;

/// The unit in which a ledger grows. Its 65 cache lines fit a header, 1,024 block slots, and the
/// last slot's overflow.
#[repr(C, align(64))]
pub struct Page {
    /// A [`PageKind`], or 0 while the page is being set up.
    pub kind: AtomicU32,
    /// The number of finished records. For blocks, the base-2 logarithm of the bytes per slot.
    pub count: AtomicU32,
    /// For blocks, the first address covered. For sites, the first id.
    pub base: AtomicU64,
    pub body: [AtomicU64; BODY_WORDS],
}

/// The type of the records in a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum PageKind {
    /// The page holds the [`super::slot`]s of a block table.
    Blocks = 1,
    Nodes = 2,
    Sites = 3,
    Module = 4,
    Launches = 5,
    Labels = 6,
    Resources = 7,
}

/// A type that a page can hold an array of.
///
/// # Safety
/// The type consists of atomic integers alone, and is aligned to at most 8 bytes.
pub unsafe trait Record: Sized {
    const KIND: PageKind;
    const PER_PAGE: usize = BODY_WORDS * 8 / size_of::<Self>();
}

impl Page {
    /// Returns the body as records, finished or not.
    pub fn records<R: Record>(&self) -> &[R] {
        // SAFETY: the records fit the body, and any bits are valid for them (`Record`'s contract).
        unsafe { core::slice::from_raw_parts(self.body.as_ptr().cast(), R::PER_PAGE) }
    }

    /// Returns the finished records, or none if the page holds something else.
    pub fn finished<R: Record>(&self) -> &[R] {
        if self.kind.load(Acquire) != R::KIND as u32 {
            return &[];
        }
        &self.records()[..R::PER_PAGE.min(self.count.load(Acquire) as usize)]
    }
}

// SAFETY: a block slot is one atomic integer.
unsafe impl Record for AtomicU32 {
    const KIND: PageKind = PageKind::Blocks;
}

/// A frame in the trie of stacks. Its id is `page * PER_PAGE + index + 1`.
#[repr(C)]
pub struct Node {
    /// The calling frame's id, or 0.
    pub caller: AtomicU32,
    /// The number of the module that held the code when the stack was captured, or 0.
    pub module: AtomicU32,
    pub return_address: AtomicU64,
}

// SAFETY: the fields consist of atomic integers of at most 8 bytes.
unsafe impl Record for Node {
    const KIND: PageKind = PageKind::Nodes;
}

/// A stack that allocates, on one thread, which alone writes its counters.
#[repr(C)]
pub struct Site {
    /// The page's base plus the record's index. Block slots and events refer to it.
    pub id: AtomicU32,
    /// The id of the innermost frame's [`Node`].
    pub node: AtomicU32,
    pub allocations: AtomicU64,
    pub allocated: AtomicU64,
    /// The id of the owner's [`Label`], or 0.
    pub owner: AtomicU32,
    /// The id of the operation's [`Label`], or 0.
    pub operation: AtomicU32,
}

// SAFETY: the fields consist of atomic integers of at most 8 bytes.
unsafe impl Record for Site {
    const KIND: PageKind = PageKind::Sites;
}

/// An executable or a shared library, at one load address.
#[repr(C)]
pub struct Module {
    pub number: AtomicU32,
    /// The load bias: the difference between an address in memory and the same one in the file.
    pub bias: AtomicU64,
    pub build_id: Text<64>,
    /// The module's path, which is absolute if the module is a file.
    pub path: Text<4000>,
}

// SAFETY: the fields consist of atomic integers of at most 8 bytes.
unsafe impl Record for Module {
    const KIND: PageKind = PageKind::Module;
}

/// A program that was executed. If no ledger follows it, the program was not traced.
#[repr(C)]
pub struct Launch {
    /// The process that runs it, or 0 if the `exec` failed.
    pub pid: AtomicU32,
    pub program: Text<248>,
}

// SAFETY: the fields consist of atomic integers of at most 8 bytes.
unsafe impl Record for Launch {
    const KIND: PageKind = PageKind::Launches;
}

/// A name that the program has given. Its id is `page * PER_PAGE + index + 1`.
#[repr(C)]
pub struct Label {
    /// Whether the owner that the label names has gone.
    pub is_gone: AtomicU32,
    pub text: Text<120>,
}

// SAFETY: the fields consist of atomic integers of at most 8 bytes.
unsafe impl Record for Label {
    const KIND: PageKind = PageKind::Labels;
}

impl Page {
    /// Returns the index of the page that holds the record `id`, and the record's index in it.
    pub fn of_id<R: Record>(id: u32) -> Option<(usize, usize)> {
        let index = (id as usize).checked_sub(1)?;
        Some((index / R::PER_PAGE, index % R::PER_PAGE))
    }
}

/// A string of up to `N` bytes in shared memory.
#[repr(C)]
pub struct Text<const N: usize> {
    length: AtomicU32,
    bytes: [AtomicU8; N],
}

impl<const N: usize> Text<N> {
    /// Stores as much of `text` as fits.
    pub fn set(&self, text: &[u8]) {
        for (cell, &byte) in self.bytes.iter().zip(text) {
            cell.store(byte, Relaxed);
        }
        self.length.store(text.len().min(N) as u32, Release);
    }

    /// Returns the stored bytes.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        let length = self.length.load(Acquire) as usize;
        self.bytes.iter().take(length).map(|cell| cell.load(Relaxed))
    }
}

const _: () = assert!(size_of::<Page>() == 4160 && Module::PER_PAGE == 1);
