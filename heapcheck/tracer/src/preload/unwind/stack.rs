//! Keeps a thread's previous stack, and walks only the frames in which the next one differs.
//!
//! The walk stops at the first frame that has the registers of a previous frame, provided that
//! every word which led outwards from there is unchanged. Comparing those words is a run of
//! independent loads, several times cheaper than unwinding, and gives the same stack.

use core::sync::atomic::Ordering::Relaxed;

use super::readable::Readable;
use super::rule::Rule;
use super::step::{Registers, Word};
use crate::ledger::MAX_FRAMES;
use crate::preload::arch::{self, Caller};
use crate::preload::process::PROCESS;
use crate::preload::table::Table;

/// Between a thread's descriptor and its outermost frame lie its thread-locals.
const MOST_ABOVE_FRAMES: usize = 128 << 10;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Frame {
    pub at: Registers,
    pub rule: Rule,
    /// Of this frame and all its callers. Never 0.
    pub hash: u64,
    /// How many of the stack's `words` lead outwards from this frame.
    words: u32,
    needs_frame_pointer: bool,
}

#[repr(C)]
pub struct Stack {
    rules: Table<Rule>,
    readable: Readable,
    unloads: u32,
    /// The innermost frame's index.
    depth: usize,
    /// The same, or 0 if the stack was cut short and the next cannot build on it.
    reusable: usize,
    /// Outermost first, after a sentinel whose stack pointer is above any other.
    frames: [Frame; MAX_FRAMES + 1],
    /// The frames of the walk in progress, innermost first.
    walked: [(Registers, Rule); MAX_FRAMES],
    words: [Word; 3 * MAX_FRAMES],
}

impl Stack {
    /// Readies a new state, or that of a thread that has ended.
    pub fn prepare(&mut self) -> Option<()> {
        self.reusable = 0;
        self.readable.forget();
        if self.frames[0].hash == 0 {
            self.rules.clear()?;
            self.frames[0].at.stack_pointer = usize::MAX;
            self.frames[0].hash = 0x2545_f491_4f6c_dd1d;
        }
        Some(())
    }

    /// The last capture, outermost first.
    pub fn frames(&self) -> &[Frame] {
        &self.frames[1..=self.depth]
    }

    /// The words that the last capture depended on, and whether it did on the innermost frame
    /// pointer. `None` unless all lie on the thread's own stack, which stays while the thread does.
    pub fn lasting_words(&mut self) -> Option<(&[Word], bool)> {
        let (outermost, innermost) = (self.frames[1], self.frames[self.reusable]);
        (self.reusable != 0 && outermost.rule.module != 0).then_some(())?;
        let is_just_above =
            |&top: &usize| top.wrapping_sub(outermost.at.stack_pointer - 8) < MOST_ABOVE_FRAMES;
        let top = [arch::thread_pointer(), main_stack_top()].into_iter().find(is_just_above)?;
        let range = innermost.at.stack_pointer - 8..top;
        let words = &self.words[..innermost.words as usize];
        (self.readable.covers(&range) && words.iter().all(|word| range.contains(&word.address)))
            .then_some((words, innermost.needs_frame_pointer))
    }

    /// Captures the caller's stack, and gives its hash.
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

    #[cold]
    #[inline(never)]
    fn forget_addresses(&mut self) {
        self.unloads = PROCESS.unloads.load(Relaxed);
        self.reusable = 0;
        self.rules.clear();
    }

    /// Gives the number of previous frames that still stand, and of frames walked inside them.
    #[inline(always)]
    fn walk(&mut self, mut at: Registers) -> (usize, usize) {
        let mut candidate = self.reusable;
        for walked in 0..MAX_FRAMES {
            while self.frame(candidate).at.stack_pointer < at.stack_pointer {
                candidate -= 1;
            }
            let previous = *self.frame(candidate);
            let rule = if previous.at.return_address == at.return_address {
                if previous.at.stack_pointer == at.stack_pointer
                    && (previous.at.frame_pointer == at.frame_pointer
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
                self.rule(at.return_address)
            };
            self.walked[walked] = (at, rule);
            match at.caller(rule, &mut self.readable) {
                Some(caller) => at = caller,
                None => return (0, walked + 1),
            }
        }
        (0, MAX_FRAMES)
    }

    #[inline(always)]
    fn frame(&self, index: usize) -> &Frame {
        // SAFETY: indices start at the depth, and the sentinel stops every search downwards.
        unsafe { self.frames.get_unchecked(index) }
    }

    /// Compares from the inside out, so it reads only what unwinding would read.
    #[inline(always)]
    fn first_changed_word(&self, count: u32) -> Option<u32> {
        // SAFETY: a frame's count is within `words`. Each word was read by an earlier walk, and
        // the unchanged words before it show that the same frames are there.
        let changed = unsafe {
            let words = self.words.get_unchecked(..count as usize);
            words
                .iter()
                .rposition(|word| (word.address as *const usize).read_unaligned() != word.value)
        };
        changed.map(|index| index as u32)
    }

    #[inline(always)]
    fn rule(&mut self, return_address: usize) -> Rule {
        // SAFETY: a thread gets its state only once it is prepared.
        unsafe { self.rules.get(return_address as u64) }
            .unwrap_or_else(|| self.new_rule(return_address))
    }

    #[cold]
    #[inline(never)]
    fn new_rule(&mut self, return_address: usize) -> Rule {
        let rule = Rule::resolve(return_address);
        // Generated code can give way to a module with no unloading to tell of it. And with no
        // memory to keep the rule, it is merely resolved again.
        if rule.module != 0 {
            self.rules.insert(return_address as u64, rule);
        }
        rule
    }

    /// Puts the walked frames on top of the kept ones, and gives the innermost one's hash.
    #[inline(always)]
    fn extend(&mut self, kept: usize, walked: usize) -> u64 {
        let mut outer = *self.frame(kept);
        let mut depth = kept;
        // SAFETY: `kept + walked` is at most `MAX_FRAMES`, and a frame notes at most three words.
        unsafe {
            for &(at, rule) in self.walked.get_unchecked(..walked).iter().rev() {
                let mut words = outer.words;
                let needs_frame_pointer = depth != 0
                    && at.depends_on(rule, outer.at, outer.needs_frame_pointer, |word| {
                        *self.words.get_unchecked_mut(words as usize) = word;
                        words += 1;
                    });
                let hash = mix(outer.hash, at.return_address as u64 ^ u64::from(rule.module) << 48);
                outer = Frame { at, rule, hash, words, needs_frame_pointer };
                depth += 1;
                *self.frames.get_unchecked_mut(depth) = outer;
            }
        }
        self.depth = depth;
        self.reusable = if depth == MAX_FRAMES { 0 } else { depth };
        outer.hash
    }
}

fn main_stack_top() -> usize {
    unsafe extern "C" {
        safe static __libc_stack_end: usize;
    }
    __libc_stack_end
}

#[inline(always)]
fn mix(hash: u64, frame: u64) -> u64 {
    let product = u128::from(hash ^ frame) * 0xa076_1d64_78bd_642f;
    (product as u64 ^ (product >> 64) as u64) | 1 << 63
}
