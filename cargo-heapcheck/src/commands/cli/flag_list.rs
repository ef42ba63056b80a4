//! Turns parsed flags back into the words of a command line.

/// The words of a command line, built flag by flag.
#[derive(Default)]
pub struct FlagList(Vec<String>);

impl FlagList {
    /// Adds a flag without a value, if it is on.
    pub fn switch(mut self, name: &str, is_on: bool) -> Self {
        if is_on {
            self.0.push(name.to_owned());
        }
        self
    }

    /// Adds the flag once for each of `values`.
    pub fn values(mut self, name: &str, values: impl IntoIterator<Item = impl ToString>) -> Self {
        for value in values {
            self.0.extend([name.to_owned(), value.to_string()]);
        }
        self
    }

    pub fn into_words(self) -> Vec<String> {
        self.0
    }
}
