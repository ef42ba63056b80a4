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
        let mut is_reached = false;
        let mut after = vec![false; frames + 1];
        for frame in 0..=frames {
            is_reached |= next[frame];
            match item {
                Item::AnyFrames => after[frame] = is_reached,
                Item::Frame(pattern) if is_reached && frame < frames => {
                    after[frame + 1] = fits(pattern, frame);
                    is_reached = is_optional(frame);
                }
                Item::Frame(_) => {}
            }
        }
        if !after.contains(&true) {
            return false;
        }
        next = after;
    }
    true
}
