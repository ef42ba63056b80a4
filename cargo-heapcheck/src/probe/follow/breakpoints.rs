//! The breakpoints in one address space.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::os::memory::Memory;

const TRAP: u8 = 0xcc;
const SYSTEM_CALL: [u8; 2] = [0x0f, 0x05];

pub struct Breakpoints {
    memory: File,
    /// The bytes that they have replaced. Those that are lifted stay, since a thread may have hit them.
    originals: RefCell<BTreeMap<u64, u8>>,
}

impl Breakpoints {
    pub fn new(memory: &Memory) -> io::Result<Self> {
        Ok(Self { memory: memory.open_for_writing()?, originals: RefCell::default() })
    }

    /// A forked child has a copy of the parent's code, from any moment of the fork.
    pub fn inherit(&self, parent: &Self) {
        self.originals.replace(parent.originals.borrow().clone());
        self.originals.borrow().keys().for_each(|&address| self.replant(address));
    }

    /// A system call gets none: it could block while the other threads are held.
    pub fn plant(&self, address: u64) -> io::Result<()> {
        let mut code = [0; 2];
        self.memory.read_exact_at(&mut code, address)?;
        if code[0] != TRAP && code != SYSTEM_CALL {
            self.memory.write_all_at(&[TRAP], address)?;
            self.originals.borrow_mut().insert(address, code[0]);
        }
        Ok(())
    }

    pub fn has(&self, address: u64) -> bool {
        self.originals.borrow().contains_key(&address)
    }

    pub fn is_empty(&self) -> bool {
        self.originals.borrow().is_empty()
    }

    /// Forgets those in libraries that were unloaded.
    pub fn prune(&self) {
        let mut code = [0];
        self.originals.borrow_mut().retain(|&address, _| {
            self.memory.read_exact_at(&mut code, address).is_ok() && code == [TRAP]
        });
    }

    /// Writing can fail only where the code has gone.
    pub fn lift(&self, address: u64) {
        if let Some(&original) = self.originals.borrow().get(&address) {
            let _ = self.memory.write_all_at(&[original], address);
        }
    }

    pub fn replant(&self, address: u64) {
        let _ = self.memory.write_all_at(&[TRAP], address);
    }

    pub fn lift_all(&self) {
        let mut code = [0];
        for &address in self.originals.borrow().keys() {
            if self.memory.read_exact_at(&mut code, address).is_ok() && code == [TRAP] {
                self.lift(address);
            }
        }
    }
}
