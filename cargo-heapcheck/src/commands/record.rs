//! Gives the subcommands one interface to `--record`, with or without the feature `recording`.

#[cfg(not(feature = "recording"))]
pub use self::disabled::*;
#[cfg(feature = "recording")]
pub use self::enabled::*;

#[cfg(feature = "recording")]
mod enabled {
    use std::path::Path;
    use std::rc::Rc;

    use anyhow::Result;

    use crate::commands::cli::RecordOptions;
    use crate::judge::rules::Rules;
    use crate::model::harness::Harness;
    use crate::observe::sink::LedgerSink;
    use crate::observe::sites::Call;
    use crate::observe::symbols::Symbols;
    pub use crate::recording::file::is_recording;
    use crate::recording::recorder::{self, PendingRecording, RecorderHandle, WriterOptions};

    /// The recording that `--record` asks for. Without that flag it does nothing.
    pub struct Recording(Option<PendingRecording>);

    /// Gives each check the sink for its ledgers.
    pub struct Sinks(Option<RecorderHandle>);

    impl Recording {
        /// Checks that the file can be written, if `--record` is given.
        pub fn create(options: &RecordOptions) -> Result<Self> {
            let Some(path) = &options.record else { return Ok(Self(None)) };
            let options = WriterOptions {
                path,
                threshold: options.record_threshold,
                with_contents: options.record_contents,
            };
            Ok(Self(Some(PendingRecording::new(&options)?)))
        }

        /// Makes it one that looks at the processes now and then, and follows no event.
        pub fn of_samples(self) -> Self {
            Self(self.0.map(PendingRecording::of_samples))
        }

        /// Runs `work` and records its checks. Returns its result and, with `--record`, a summary of
        /// the file. `work` must drop all its sinks before it returns, or this waits for ever.
        pub fn during<T>(
            self,
            scratch: &Path,
            symbols: &Symbols,
            rules: &Rules,
            work: impl FnOnce(&Sinks) -> T,
        ) -> (T, Option<Result<String>>) {
            let Some(pending) = self.0 else { return (work(&Sinks(None)), None) };
            let (result, summary) =
                recorder::record(pending, scratch, symbols, rules, |handle| work(&Sinks(handle)));
            (result, Some(summary))
        }

        /// Records a probe's stacks in place of checks. With `--record`, returns a summary of the file.
        pub fn write_samples<'a>(
            self,
            symbols: &Symbols,
            unit: &str,
            stacks: impl Iterator<Item = (&'a [Call], u64)>,
        ) -> Option<Result<String>> {
            self.0.map(|pending| pending.write_samples(symbols, unit, stacks))
        }
    }

    impl Sinks {
        /// Returns a new sink for the ledgers of one check, or `None` if nothing is recorded. The
        /// allocations of the `harness` itself are left out.
        pub fn for_check(
            &self,
            name: &str,
            harness: Option<Harness>,
        ) -> Option<Rc<dyn LedgerSink>> {
            Some(Rc::new(self.0.as_ref()?.sender(name, harness)))
        }
    }
}

/// This module has the same interface, but refuses `--record`.
#[cfg(not(feature = "recording"))]
mod disabled {
    use std::path::Path;
    use std::rc::Rc;

    use anyhow::Result;

    use crate::commands::cli::RecordOptions;
    use crate::commands::features::Feature;
    use crate::judge::rules::Rules;
    use crate::model::error::usage;
    use crate::model::harness::Harness;
    use crate::observe::sink::LedgerSink;
    use crate::observe::sites::Call;
    use crate::observe::symbols::Symbols;

    /// This build knows no file for a recording.
    pub fn is_recording(_path: &Path) -> bool {
        false
    }

    pub struct Recording;

    pub struct Sinks;

    impl Recording {
        pub fn create(options: &RecordOptions) -> Result<Self> {
            match options.record {
                Some(_) => Err(usage(Feature::Recording.needed_by("--record"))),
                None => Ok(Self),
            }
        }

        pub fn of_samples(self) -> Self {
            self
        }

        pub fn during<T>(
            self,
            _scratch: &Path,
            _symbols: &Symbols,
            _rules: &Rules,
            work: impl FnOnce(&Sinks) -> T,
        ) -> (T, Option<Result<String>>) {
            (work(&Sinks), None)
        }

        pub fn write_samples<'a>(
            self,
            _symbols: &Symbols,
            _unit: &str,
            _stacks: impl Iterator<Item = (&'a [Call], u64)>,
        ) -> Option<Result<String>> {
            None
        }
    }

    impl Sinks {
        pub fn for_check(
            &self,
            _name: &str,
            _harness: Option<Harness>,
        ) -> Option<Rc<dyn LedgerSink>> {
            None
        }
    }
}
