//! Matches a list of frame patterns against a stack, from its innermost frame.

/// One element of a stack's pattern.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Item<P> {
    /// Any number of frames, written `...`.
    AnyFrames,
    Frame(P),
}

/// Whether `items` match the frames from one of `starts` on. Frames beyond the last item do not
/// matter, and nor do those that `is_optional` names.
pub fn matches<P>(
    items: &[Item<P>],
    frames: usize,
    starts: impl IntoIterator<Item = usize>,
    fits: impl Fn(&P, usize) -> bool,
    is_optional: impl Fn(usize) -> bool,
) -> bool {
    // The frames at which the next item may be tried.
    let mut next = vec![false; frames + 1];
    for start in starts {
        next[start] = true;
    }
    for item in items {
        next = advance(item, &next, &fits, &is_optional);
        if !next.contains(&true) {
            return false;
        }
    }
    true
}

/// Matches one item. `next` says for each frame, and for the end of the stack, whether the item may
/// be tried there. The result says the same for the item after it.
pub fn advance<P>(
    item: &Item<P>,
    next: &[bool],
    fits: impl Fn(&P, usize) -> bool,
    is_optional: impl Fn(usize) -> bool,
) -> Vec<bool> {
    let mut is_reached = false;
    let mut after = vec![false; next.len()];
    for frame in 0..next.len() {
        is_reached |= next[frame];
        match item {
            Item::AnyFrames => after[frame] = is_reached,
            Item::Frame(pattern) if is_reached && frame + 1 < next.len() => {
                after[frame + 1] = fits(pattern, frame);
                is_reached = is_optional(frame);
            }
            Item::Frame(_) => {}
        }
    }
    after
}
