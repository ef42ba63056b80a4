//! Sets and removes the breakpoints in one address space.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::os::arch::calls::{SYSCALL, TRAP};

/// As many bytes of code as a breakpoint takes.
type Code = [u8; TRAP.len()];

/// The breakpoints in one address space.
pub struct Breakpoints {
    memory: File,
    /// The bytes that each breakpoint has replaced. A disabled breakpoint keeps its entry, since a
    /// thread may have hit it already.
    original_bytes: RefCell<BTreeMap<u64, Code>>,
}

impl Breakpoints {
    /// Takes a process's memory, which must be open for reading and writing.
    pub fn new(memory: File) -> Self {
        Self { memory, original_bytes: RefCell::default() }
    }

    /// Takes over the breakpoints of the parent of a forked process. All are enabled, since the
    /// child's copy of the code may be from a moment at which one was disabled.
    pub fn inherit(&self, parent: &Self) {
        self.original_bytes.replace(parent.original_bytes.borrow().clone());
        for &address in self.original_bytes.borrow().keys() {
            self.enable(address);
        }
    }

    /// Sets a breakpoint, unless the instruction is a system call. Stepping over one of those could
    /// block while all other threads are stopped.
    pub fn insert(&self, address: u64) -> io::Result<()> {
        let mut code = [0; SYSCALL.len()];
        self.memory.read_exact_at(&mut code, address)?;
        let original: Code = std::array::from_fn(|index| code[index]);
        if original != TRAP && code != SYSCALL {
            self.memory.write_all_at(&TRAP, address)?;
            self.original_bytes.borrow_mut().insert(address, original);
        }
        Ok(())
    }

    pub fn contains(&self, address: u64) -> bool {
        self.original_bytes.borrow().contains_key(&address)
    }

    pub fn is_empty(&self) -> bool {
        self.original_bytes.borrow().is_empty()
    }

    /// Forgets the breakpoints in libraries that have been unloaded.
    pub fn forget_unloaded(&self) {
        self.original_bytes.borrow_mut().retain(|&address, _| self.is_in_place(address));
    }

    /// Puts the original instruction back.
    pub fn disable(&self, address: u64) {
        if let Some(&original) = self.original_bytes.borrow().get(&address) {
            self.write(address, original);
        }
    }

    pub fn enable(&self, address: u64) {
        self.write(address, TRAP);
    }

    pub fn disable_all(&self) {
        for &address in self.original_bytes.borrow().keys() {
            if self.is_in_place(address) {
                self.disable(address);
            }
        }
    }

    fn is_in_place(&self, address: u64) -> bool {
        let mut code = Code::default();
        self.memory.read_exact_at(&mut code, address).is_ok() && code == TRAP
    }

    fn write(&self, address: u64, code: Code) {
        // This can fail only where the code is gone.
        let _ = self.memory.write_all_at(&code, address);
    }
}
