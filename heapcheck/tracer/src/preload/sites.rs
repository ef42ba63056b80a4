//! Turns a thread's stacks into sites in the ledger, and counts what each allocates.
//!
//! A stack is known by a 64-bit hash of its frames, so a site that has been seen costs one look-up.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

use super::arch::{self, Caller};
use super::pages::Cursor;
use super::process::PROCESS;
use super::table::Table;
use super::unwind::{Registers, Shortcuts, Stack, Start};
use crate::ledger::{Node, Record, Site, TraceFailure, slot};

#[repr(C)]
pub struct Sites {
    shortcuts: Shortcuts<&'static Site>,
    by_stack: Table<&'static Site>,
    /// Goes into the hash, so that a stack is another site under other labels.
    salt: u64,
    /// The owner's id, and the operation's.
    labels: u64,
    /// The id of the node for each stack, and for each of its outer parts.
    nodes_by_stack: Table<u32>,
    site_page: Cursor<Site>,
    node_page: Cursor<Node>,
    prepared: bool,
}

impl Sites {
    pub fn prepare(&mut self) -> Option<()> {
        self.set_labels(0);
        if !self.prepared {
            self.shortcuts.prepare()?;
            self.by_stack.clear()?;
            self.nodes_by_stack.clear()?;
            self.prepared = true;
        }
        Some(())
    }

    /// Gives those before.
    pub fn set_labels(&mut self, labels: u64) -> u64 {
        self.salt = labels.wrapping_mul(0xa076_1d64_78bd_642f) << 1 >> 1;
        core::mem::replace(&mut self.labels, labels)
    }

    pub fn labels(&self) -> (u32, u32) {
        ((self.labels >> 32) as u32, self.labels as u32)
    }

    /// How many allocations this state has counted.
    pub fn allocations(&self) -> u64 {
        self.by_stack.values().map(|site| site.allocations.load(Relaxed)).sum()
    }

    /// Counts an allocation at the caller's stack, and gives its site's id.
    #[inline(always)]
    pub fn count(&mut self, stack: &mut Stack, caller: Caller, size: usize) -> Option<u32> {
        let at = Registers::of(caller);
        // Another thread has another stack, and after an unloading an address has another meaning.
        let unloads = u64::from(PROCESS.unloads.load(Relaxed));
        let start =
            Start::new(at, (self.salt ^ arch::thread_pointer() as u64).wrapping_add(unloads << 48));
        // SAFETY: a thread gets its state only once it is prepared.
        let site = match unsafe { self.shortcuts.find(start, at) } {
            Some(site) => site,
            None => self.unwind(stack, caller, start)?,
        };
        let add = |counter: &AtomicU64, amount| {
            counter.store(counter.load(Relaxed).wrapping_add(amount), Relaxed);
        };
        add(&site.allocations, 1);
        add(&site.allocated, size as u64);
        Some(site.id.load(Relaxed))
    }

    #[cold]
    #[inline(never)]
    fn unwind(&mut self, stack: &mut Stack, caller: Caller, start: Start) -> Option<&'static Site> {
        let hash = stack.capture(caller) ^ self.salt;
        // SAFETY: a thread gets its state only once it is prepared.
        let site = unsafe { self.by_stack.get(hash) }.or_else(|| self.add(stack, hash))?;
        if let Some((words, needs_frame_pointer)) = stack.lasting_words() {
            let stack = (start, Registers::of(caller), hash);
            // SAFETY: as above. The start has this thread's descriptor, up to which its stack is mapped.
            unsafe { self.shortcuts.remember(stack, words, needs_frame_pointer, site) };
        }
        Some(site)
    }

    #[cold]
    #[inline(never)]
    fn add(&mut self, stack: &Stack, hash: u64) -> Option<&'static Site> {
        let (node, (owner, operation)) = (self.add_nodes(stack)?, self.labels());
        let site = self.site_page.append(first_id_of_new_page, |site, place| {
            site.id.store(place.page_base as u32 + place.position, Relaxed);
            site.node.store(node, Relaxed);
            site.owner.store(owner, Relaxed);
            site.operation.store(operation, Relaxed);
        })?;
        self.by_stack.insert(hash, site).or_else(|| PROCESS.fall_short(TraceFailure::Memory))?;
        Some(site)
    }

    /// Adds the frames that the trie lacks, and gives the innermost one's id.
    pub fn add_nodes(&mut self, stack: &Stack) -> Option<u32> {
        let frames = stack.frames();
        let known = frames.iter().enumerate().rev().find_map(|(index, frame)| {
            // SAFETY: a thread gets its state only once it is prepared.
            Some((index + 1, unsafe { self.nodes_by_stack.get(frame.hash) }?))
        });
        let (first_new, mut id) = known.unwrap_or((0, 0));
        for frame in &frames[first_new..] {
            self.node_page.append(
                || Some(0),
                |node, place| {
                    node.caller.store(id, Relaxed);
                    node.module.store(frame.rule.module.into(), Relaxed);
                    node.return_address.store(frame.at.return_address as u64, Relaxed);
                    id = place.id::<Node>();
                },
            )?;
            let inserted = self.nodes_by_stack.insert(frame.hash, id);
            inserted.or_else(|| PROCESS.fall_short(TraceFailure::Memory))?;
        }
        Some(id)
    }
}

fn first_id_of_new_page() -> Option<u64> {
    let next =
        |used: u32| used.checked_add(Site::PER_PAGE as u32).filter(|&last| last <= slot::MAX_SITE);
    match PROCESS.header()?.site_ids.fetch_update(Relaxed, Relaxed, next) {
        Ok(used) => Some(u64::from(used) + 1),
        Err(_) => PROCESS.fall_short(TraceFailure::Sites),
    }
}
