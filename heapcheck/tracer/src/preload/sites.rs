//! Turns a thread's stacks into sites in the ledger, and counts what each allocates.
//!
//! A stack is known by a 64-bit hash of its frames, so a site that has been seen costs one look-up.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::arch::{self, Caller};
use super::hash_table::HashTable;
use super::ledger_writer::Appender;
use super::process::PROCESS;
use super::resource_table::Labels;
use super::unwind::{Registers, Stack, StackCache, StackKey};
use crate::ledger::{Node, Record, Site, TraceFailure, slot};

/// One thread's sites. All zeroes is valid, and [`Sites::prepare`] must succeed before any other
/// use.
#[repr(C)]
pub struct Sites {
    cache: StackCache<&'static Site>,
    by_stack: HashTable<&'static Site>,
    /// A hash of the labels. It is mixed into a stack's hash, so that a stack is another site under
    /// other labels.
    salt: u64,
    /// The owner and the operation for which the thread is acting.
    labels: Labels,
    /// The id of the node for each stack, and for each of its outer parts.
    nodes_by_stack: HashTable<u32>,
    site_records: Appender<Site>,
    node_records: Appender<Node>,
    is_prepared: bool,
}

impl Sites {
    /// Readies new sites, or those of a thread that has ended. `None` means that there was no
    /// memory.
    pub fn prepare(&mut self) -> Option<()> {
        self.set_labels(Labels::default());
        if !self.is_prepared {
            self.cache.prepare()?;
            self.by_stack.clear()?;
            self.nodes_by_stack.clear()?;
            self.is_prepared = true;
        }
        Some(())
    }

    /// Sets the labels for what the thread acquires from now on, and returns the previous ones.
    pub fn set_labels(&mut self, labels: Labels) -> Labels {
        // The top bit stays clear, so that it cannot cancel the one that keeps a stack's hash from
        // being 0.
        self.salt = labels.to_bits().wrapping_mul(0xa076_1d64_78bd_642f) << 1 >> 1;
        core::mem::replace(&mut self.labels, labels)
    }

    /// Returns the owner and the operation for which the thread is acting.
    pub fn labels(&self) -> Labels {
        self.labels
    }

    /// Returns the number of allocations that these sites have counted.
    pub fn allocations(&self) -> u64 {
        self.by_stack.values().map(|site| site.allocations.load(Relaxed)).sum()
    }

    /// Counts an allocation at the caller's stack, and returns its site.
    #[inline(always)]
    pub fn count(
        &mut self,
        stack: &mut Stack,
        caller: Caller,
        size: usize,
    ) -> Option<&'static Site> {
        let registers = Registers::of(caller);
        let salt = self.salt ^ PROCESS.generation_salt.load(Relaxed);
        // Another thread has another stack, and after an unloading an address has another meaning.
        let unloads = u64::from(PROCESS.unloads.load(Relaxed));
        let context = (salt ^ arch::thread_pointer() as u64).wrapping_add(unloads << 48);
        let key = StackKey::new(registers, context);
        // SAFETY: a thread gets its state only once it is prepared, and the key is that of
        // `registers`.
        let site = match unsafe { self.cache.find(key, registers) } {
            Some(site) => site,
            None => self.unwind(stack, caller, key, salt)?,
        };
        let add = |counter: &AtomicU64, amount| {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        };
        add(&site.allocations, 1);
        add(&site.allocated, size as u64);
        Some(site)
    }

    /// Finds the site of a stack that is not in the cache, and caches it if that is safe.
    #[cold]
    #[inline(never)]
    fn unwind(
        &mut self,
        stack: &mut Stack,
        caller: Caller,
        key: StackKey,
        salt: u64,
    ) -> Option<&'static Site> {
        // The command refuses an incomplete ledger, so more stacks would only slow the program.
        if PROCESS.ledger.header()?.failure.load(Relaxed) != 0 {
            return None;
        }
        let hash = stack.capture(caller) ^ salt;
        // SAFETY: a thread gets its state only once it is prepared.
        let site = unsafe { self.by_stack.get(hash) }.or_else(|| self.add(stack, hash))?;
        if let Some(inputs) = stack.cacheable_inputs() {
            // SAFETY: the cache is prepared, and the key is that of the caller. The inputs lie on
            // this thread's own stack, which stays mapped, and the key includes the thread pointer.
            unsafe { self.cache.insert(key, Registers::of(caller), hash, inputs, site) };
        }
        Some(site)
    }

    /// Adds a site for the stack that was captured last.
    #[cold]
    #[inline(never)]
    fn add(&mut self, stack: &Stack, hash: u64) -> Option<&'static Site> {
        let node = self.add_nodes(stack)?;
        let Labels { owner, operation } = self.labels;
        let site = self.site_records.append_with_base(
            &PROCESS.ledger,
            reserve_site_ids,
            |site, position| {
                site.id.store(position.page_base as u32 + position.index_in_page, Relaxed);
                site.node.store(node, Relaxed);
                site.owner.store(owner, Relaxed);
                site.operation.store(operation, Relaxed);
            },
        )?;
        self.by_stack.insert(hash, site).or_else(|| PROCESS.ledger.fail(TraceFailure::Memory))?;
        Some(site)
    }

    /// Adds the frames that the trie lacks, and returns the innermost one's id.
    pub fn add_nodes(&mut self, stack: &Stack) -> Option<u32> {
        let frames = stack.frames();
        let known = frames.iter().enumerate().rev().find_map(|(index, frame)| {
            // SAFETY: a thread gets its state only once it is prepared.
            Some((index + 1, unsafe { self.nodes_by_stack.get(frame.hash) }?))
        });
        let (first_new, mut id) = known.unwrap_or((0, 0));
        for frame in &frames[first_new..] {
            self.node_records.append(&PROCESS.ledger, |node, position| {
                node.caller.store(id, Relaxed);
                node.module.store(frame.rule.module.into(), Relaxed);
                node.return_address.store(frame.registers.return_address as u64, Relaxed);
                id = position.id::<Node>();
            })?;
            let inserted = self.nodes_by_stack.insert(frame.hash, id);
            inserted.or_else(|| PROCESS.ledger.fail(TraceFailure::Memory))?;
        }
        Some(id)
    }
}

/// Reserves the ids for a page of sites, and returns the first.
fn reserve_site_ids() -> Option<u64> {
    let next =
        |used: u32| used.checked_add(Site::PER_PAGE as u32).filter(|&last| last <= slot::MAX_SITE);
    match PROCESS.ledger.header()?.site_ids.fetch_update(Relaxed, Relaxed, next) {
        Ok(used) => Some(u64::from(used) + 1),
        Err(_) => PROCESS.ledger.fail(TraceFailure::Sites),
    }
}
