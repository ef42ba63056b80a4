//! temporary
use crate::commands::cli::RecordOptions;
use crate::judge::rules::Rules;
use crate::model::harness::Harness;
use crate::observe::ledger::LedgerSink;
use crate::observe::symbols::Symbols;
use crate::recording::recorder::{Recorder, RecorderHandle, RecordingWriter};
use anyhow::Result;
use std::path::Path;
use std::rc::Rc;
pub struct Recording(Option<RecordingWriter>);
pub struct Sinks(Option<RecorderHandle>);
impl Recording {
    pub fn create(options: &RecordOptions) -> Result<Self> {
        Ok(Self(RecordingWriter::create(options)?))
    }
    pub fn during<T>(
        self,
        scratch: &Path,
        symbols: &Symbols,
        rules: &Rules,
        work: impl FnOnce(&Sinks) -> T,
    ) -> (T, Option<Result<String>>) {
        Recorder { draft: self.0, scratch, symbols, rules }.record(|tap| work(&Sinks(tap)))
    }
}
impl Sinks {
    pub fn for_check(&self, name: &str, harness: Option<Harness>) -> Option<Rc<dyn LedgerSink>> {
        Some(Rc::new(self.0.as_ref()?.feed(name, harness)))
    }
}
