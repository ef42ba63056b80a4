//! Explains that something needs a cargo feature which this build was made without.

/// A cargo feature of this crate.
#[derive(Clone, Copy)]
pub enum Feature {
    Recording,
    Probe,
}

impl Feature {
    /// Returns the feature that a subcommand needs, if this build lacks it.
    pub fn missing_for(subcommand: &str) -> Option<Self> {
        let (feature, is_enabled) = match subcommand {
            "show" | "diff" | "serve" | "sql" | "export" | "snapshot" => {
                (Self::Recording, cfg!(feature = "recording"))
            }
            "probe" => (Self::Probe, cfg!(feature = "probe")),
            _ => return None,
        };
        if is_enabled { None } else { Some(feature) }
    }

    /// Returns the message that `subject` needs this feature, with the way to install it.
    pub fn needed_by(self, subject: &str) -> String {
        let name = match self {
            Self::Recording => "recording",
            Self::Probe => "probe",
        };
        format!(
            "{subject} needs the feature `{name}`, which this build of heapcheck lacks\nhelp: install cargo-heapcheck again with `cargo install`, and add `--features {name}`"
        )
    }
}
