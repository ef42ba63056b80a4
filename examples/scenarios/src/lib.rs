//! A text editor that remembers its last few states.

use std::collections::VecDeque;

const UNDO_STEPS: usize = 20;

#[derive(Default)]
pub struct Editor {
    pub text: String,
    history: VecDeque<String>,
}

impl Editor {
    pub fn replace_all(&mut self, text: &str) {
        if self.history.len() == UNDO_STEPS {
            self.history.pop_front();
        }
        self.history.push_back(std::mem::replace(&mut self.text, text.to_owned()));
    }
}
