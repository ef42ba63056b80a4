//! Keeps a thread's previous stack, and walks only the frames in which the next one differs.
//!
//! The walk stops at the first frame that has the registers of a previous frame, provided that
//! every word which led outwards from there is unchanged. Comparing those words is a run of
//! independent loads, several times cheaper than unwinding, and returns the same stack.

use core::sync::atomic::Ordering::Relaxed;

use super::rule::UnwindRule;
use super::stack_reader::StackReader;
use super::step::{Registers, StackWord, UnwindInputs};
use crate::ledger::MAX_FRAMES;
use crate::preload::arch::{self, Caller};
use crate::preload::hash_table::HashTable;
use crate::preload::process::PROCESS;

/// The greatest distance from a thread's outermost frame up to its thread pointer. Its
/// thread-locals or its descriptor lie between the two.
const MOST_ABOVE_FRAMES: usize = 128 << 10;

/// One frame of a captured stack.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    pub registers: Registers,
    pub rule: UnwindRule,
    /// The hash of this frame and all its callers, which is never 0.
    pub hash: u64,
    /// The number of the stack's `words` that lead outwards from this frame.
    words: u32,
    /// Whether the frames outwards from here depend on this frame's frame pointer.
    needs_frame_pointer: bool,
}

/// The stack that a thread captured last. All zeroes is valid, and [`Stack::prepare`] must succeed
/// before any other use.
#[repr(C)]
pub struct Stack {
    /// The rules that have been resolved, by return address.
    rules: HashTable<UnwindRule>,
    reader: StackReader,
    /// The process's number of unloaded libraries when the rules were resolved.
    unloads: u32,
    /// The innermost frame's index.
    depth: usize,
    /// The depth, or 0 if the stack was cut short and the next cannot build on it.
    reusable: usize,
    /// The frames, outermost first, after a sentinel whose stack pointer is above any other.
    frames: [Frame; MAX_FRAMES + 1],
    /// The frames of the walk in progress, innermost first.
    walked: [(Registers, UnwindRule); MAX_FRAMES],
    /// The words that unwinding depended on, outermost first.
    words: [StackWord; 3 * MAX_FRAMES],
}

impl Stack {
    /// Readies a new state, or that of a thread that has ended.
    pub fn prepare(&mut self) -> Option<()> {
        self.reusable = 0;
        self.reader.forget();
        if self.frames[0].hash == 0 {
            self.rules.clear()?;
            self.frames[0].registers.stack_pointer = usize::MAX;
            self.frames[0].hash = 0x2545_f491_4f6c_dd1d;
        }
        Some(())
    }

    /// Returns the frames of the last capture, outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames[1..=self.depth]
    }

    /// Returns what the last capture depended on, if all of that lies on the thread's own stack,
    /// which stays mapped as long as the thread runs.
    pub fn cacheable_inputs(&mut self) -> Option<UnwindInputs<'_>> {
        let (outermost, innermost) = (self.frames[1], self.frames[self.reusable]);
        if self.reusable == 0 || outermost.rule.module == 0 {
            return None;
        }
        let is_just_above = |&top: &usize| {
            top.wrapping_sub(outermost.registers.stack_pointer - 8) < MOST_ABOVE_FRAMES
        };
        let top = [arch::thread_pointer(), main_stack_top()].into_iter().find(is_just_above)?;
        let range = innermost.registers.stack_pointer - 8..top;
        let words = &self.words[..innermost.words as usize];
        if !self.reader.covers(&range) || !words.iter().all(|word| range.contains(&word.address)) {
            return None;
        }
        Some(UnwindInputs { words, needs_frame_pointer: innermost.needs_frame_pointer })
    }

    /// Captures the caller's stack, and returns its hash.
    pub fn capture(&mut self, caller: Caller) -> u64 {
        if self.unloads != PROCESS.unloads.load(Relaxed) {
            self.forget_addresses();
        }
        loop {
            let (kept, walked) = self.walk(Registers::of(caller));
            if kept + walked <= MAX_FRAMES {
                return self.extend(kept, walked);
            }
            self.reusable = 0;
        }
    }

    /// Drops the rules and the previous stack, after a library has been unloaded.
    #[cold]
    #[inline(never)]
    fn forget_addresses(&mut self) {
        self.unloads = PROCESS.unloads.load(Relaxed);
        self.reusable = 0;
        self.rules.clear();
    }

    /// Unwinds until the rest is the previous stack. Returns the number of previous frames that are
    /// kept, and the number of frames walked inside them.
    #[inline(always)]
    fn walk(&mut self, mut registers: Registers) -> (usize, usize) {
        let mut candidate = self.reusable;
        for walked in 0..MAX_FRAMES {
            while self.frame(candidate).registers.stack_pointer < registers.stack_pointer {
                candidate -= 1;
            }
            let previous = *self.frame(candidate);
            let rule = if previous.registers.return_address == registers.return_address {
                if previous.registers.stack_pointer == registers.stack_pointer
                    && (previous.registers.frame_pointer == registers.frame_pointer
                        || !previous.needs_frame_pointer)
                {
                    let Some(changed) = self.first_changed_word(previous.words) else {
                        return (candidate, walked);
                    };
                    while self.frame(candidate).words > changed {
                        candidate -= 1;
                    }
                }
                previous.rule
            } else {
                self.rule(registers.return_address)
            };
            self.walked[walked] = (registers, rule);
            match registers.caller(rule, &mut self.reader) {
                Some(caller) => registers = caller,
                None => return (0, walked + 1),
            }
        }
        (0, MAX_FRAMES)
    }

    /// Returns a frame without a bounds check. `index` must not exceed the depth.
    #[inline(always)]
    fn frame(&self, index: usize) -> &Frame {
        // SAFETY: indices start at the depth, and the sentinel stops every search downwards.
        unsafe { self.frames.get_unchecked(index) }
    }

    /// Returns the index of the innermost changed word among the outermost `count`. It compares
    /// from the inside out, so it reads only what unwinding would read.
    #[inline(always)]
    fn first_changed_word(&self, count: u32) -> Option<u32> {
        // SAFETY: the count is a frame's, and so within `words`.
        let words = unsafe { self.words.get_unchecked(..count as usize) };
        let changed = words.iter().rposition(|word| {
            // SAFETY: an earlier walk read this word, and the unchanged words inside it show that
            // the same frames are still there.
            let value = unsafe { (word.address as *const usize).read_unaligned() };
            arch::plain_address(value) != word.value
        });
        changed.map(|index| index as u32)
    }

    /// Returns the rule for a return address, and resolves it if it is new.
    #[inline(always)]
    fn rule(&mut self, return_address: usize) -> UnwindRule {
        // SAFETY: a thread gets its state only once it is prepared.
        unsafe { self.rules.get(return_address as u64) }
            .unwrap_or_else(|| self.new_rule(return_address))
    }

    #[cold]
    #[inline(never)]
    fn new_rule(&mut self, return_address: usize) -> UnwindRule {
        let rule = UnwindRule::resolve(return_address);
        // A rule for generated code is not kept, because a module can replace that code without any
        // unloading. If there is no memory to keep a rule, it is merely resolved again.
        if rule.module != 0 {
            self.rules.insert(return_address as u64, rule);
        }
        rule
    }

    /// Puts the walked frames on top of the kept ones, and returns the innermost one's hash.
    #[inline(always)]
    fn extend(&mut self, kept: usize, walked: usize) -> u64 {
        let mut outer = *self.frame(kept);
        let mut depth = kept;
        // SAFETY: `walk` walks at most `MAX_FRAMES` frames.
        let new_frames = unsafe { self.walked.get_unchecked(..walked) };
        for &(registers, rule) in new_frames.iter().rev() {
            let mut words = outer.words;
            let needs_frame_pointer = depth != 0
                && registers.depends_on(rule, outer.registers, outer.needs_frame_pointer, |word| {
                    // SAFETY: there are at most `MAX_FRAMES` frames, and each notes at most three
                    // words.
                    *unsafe { self.words.get_unchecked_mut(words as usize) } = word;
                    words += 1;
                });
            let hash =
                mix(outer.hash, registers.return_address as u64 ^ u64::from(rule.module) << 48);
            outer = Frame { registers, rule, hash, words, needs_frame_pointer };
            depth += 1;
            // SAFETY: `capture` has checked that `kept + walked` is at most `MAX_FRAMES`.
            *unsafe { self.frames.get_unchecked_mut(depth) } = outer;
        }
        self.depth = depth;
        self.reusable = if depth == MAX_FRAMES { 0 } else { depth };
        outer.hash
    }
}

/// Returns the address above the main thread's outermost frame.
fn main_stack_top() -> usize {
    unsafe extern "C" {
        safe static __libc_stack_end: usize;
    }
    __libc_stack_end
}

/// Adds a frame to the hash of its callers. The result has its top bit set, so it is never 0.
#[inline(always)]
fn mix(hash: u64, frame: u64) -> u64 {
    let product = u128::from(hash ^ frame) * 0xa076_1d64_78bd_642f;
    (product as u64 ^ (product >> 64) as u64) | 1 << 63
}
