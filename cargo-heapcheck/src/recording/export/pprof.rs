//! Writes a heap profile in pprof's format, which is a gzipped protocol buffer.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use flate2::Compression;
use flate2::write::GzEncoder;
use prost::Message;
use rustc_hash::FxHashMap;

use self::proto::{Function, Label, Line, Location, Profile, Sample, ValueType};
use crate::recording::allocation::Totals;
use crate::recording::select::{Samples, Selection};

/// These are the messages of pprof's `profile.proto`, with only the fields that are written.
mod proto {
    use prost::Message;

    #[derive(Message)]
    pub struct Profile {
        #[prost(message, repeated, tag = "1")]
        pub sample_types: Vec<ValueType>,
        #[prost(message, repeated, tag = "2")]
        pub samples: Vec<Sample>,
        #[prost(message, repeated, tag = "4")]
        pub locations: Vec<Location>,
        #[prost(message, repeated, tag = "5")]
        pub functions: Vec<Function>,
        #[prost(string, repeated, tag = "6")]
        pub strings: Vec<String>,
        #[prost(uint64, tag = "10")]
        pub duration_nanos: u64,
        #[prost(uint64, repeated, tag = "13")]
        pub comments: Vec<u64>,
    }

    #[derive(Message)]
    pub struct ValueType {
        #[prost(uint64, tag = "1")]
        pub kind: u64,
        #[prost(uint64, tag = "2")]
        pub unit: u64,
    }

    #[derive(Message)]
    pub struct Sample {
        #[prost(uint32, repeated, tag = "1")]
        pub locations: Vec<u32>,
        #[prost(uint64, repeated, tag = "2")]
        pub values: Vec<u64>,
        #[prost(message, repeated, tag = "3")]
        pub labels: Vec<Label>,
    }

    #[derive(Message)]
    pub struct Label {
        #[prost(uint64, tag = "1")]
        pub key: u64,
        #[prost(uint64, tag = "2")]
        pub text: u64,
    }

    #[derive(Message)]
    pub struct Location {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(message, repeated, tag = "4")]
        pub lines: Vec<Line>,
    }

    #[derive(Message)]
    pub struct Line {
        #[prost(uint64, tag = "1")]
        pub function: u64,
        #[prost(uint32, tag = "2")]
        pub number: u32,
    }

    #[derive(Message)]
    pub struct Function {
        #[prost(uint64, tag = "1")]
        pub id: u64,
        #[prost(uint64, tag = "2")]
        pub name: u64,
        #[prost(uint64, tag = "4")]
        pub file: u64,
    }
}

/// The names and units of the values in each sample of a heap profile.
const HEAP_VALUE_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];
const ALLOC_VALUES: usize = 0;
const INUSE_VALUES: usize = 2;

/// The values of each sample, by the innermost frame of its stack and by its type.
type SampleValues<'a> = BTreeMap<(u32, &'a str), Vec<u64>>;

/// The strings of a profile, to which its messages refer by index.
struct StringTable {
    strings: Vec<String>,
    indices: FxHashMap<String, u64>,
}

impl StringTable {
    fn new() -> Self {
        let mut table = Self { strings: Vec::new(), indices: FxHashMap::default() };
        // The format demands that the first string is empty.
        table.intern("");
        table
    }

    fn intern(&mut self, text: &str) -> u64 {
        *self.indices.entry(text.to_owned()).or_insert_with(|| {
            self.strings.push(text.to_owned());
            self.strings.len() as u64 - 1
        })
    }
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let mut profile =
        Profile { duration_nanos: selection.recording.duration, ..Profile::default() };
    let mut strings = StringTable::new();
    let probed = selection.samples()?;
    let value_types = match &probed {
        Some(samples) => vec![(samples.unit.as_str(), "count")],
        None => HEAP_VALUE_TYPES.to_vec(),
    };
    for (kind, unit) in value_types {
        profile
            .sample_types
            .push(ValueType { kind: strings.intern(kind), unit: strings.intern(unit) });
    }
    for ((frame, type_name), values) in sample_values(selection, probed.as_ref())? {
        let mut labels = Vec::new();
        if !type_name.is_empty() {
            labels.push(Label { key: strings.intern("type"), text: strings.intern(type_name) });
        }
        profile.samples.push(Sample {
            locations: shown_locations(selection, frame)?,
            values,
            labels,
        });
    }
    for (id, location) in (1..).zip(selection.locations.all()) {
        let frame = &location.frame;
        let name = strings.intern(&frame.to_string());
        let file = strings.intern(frame.file.as_deref().unwrap_or_default());
        profile.functions.push(Function { id, name, file });
        let line = Line { function: id, number: frame.line.unwrap_or(0) };
        profile.locations.push(Location { id, lines: vec![line] });
    }
    profile.comments.extend(selection.filter.description().map(|text| strings.intern(&text)));
    profile.strings = strings.strings;

    let mut encoder = GzEncoder::new(out, Compression::fast());
    encoder.write_all(&profile.encode_to_vec())?;
    Ok(encoder.try_finish()?)
}

fn sample_values<'a>(
    selection: &'a Selection,
    probed: Option<&Samples>,
) -> Result<SampleValues<'a>> {
    let mut samples = SampleValues::new();
    if let Some(probed) = probed {
        for &(frame, count) in &probed.counts {
            let values = samples.entry((frame, "")).or_insert(vec![0]);
            values[0] = values[0].saturating_add(count);
        }
    }
    let allocated = selection.totals_by_site()?;
    let in_use = selection.live_by_site(&selection.parts(&selection.moment()?)?)?;
    for (first_value, sites) in [(ALLOC_VALUES, allocated), (INUSE_VALUES, in_use)] {
        for (site, Totals { allocations, bytes, .. }) in sites {
            let values = samples
                .entry((site.frame, &site.type_name))
                .or_insert(vec![0; HEAP_VALUE_TYPES.len()]);
            for (value, addend) in values.iter_mut().skip(first_value).zip([allocations, bytes]) {
                *value = value.saturating_add(addend);
            }
        }
    }
    Ok(samples)
}

/// Returns the ids of a stack's locations, without the runtime's unless there are no others.
fn shown_locations(selection: &Selection, frame: u32) -> Result<Vec<u32>> {
    let frames = selection.frames()?;
    let is_shown = |&id: &u32| {
        selection
            .locations
            .get(id)
            .is_some_and(|location| location.is_shown(selection.filter.all_frames))
    };
    let shown: Vec<u32> = frames.locations(frame).filter(is_shown).collect();
    Ok(if shown.is_empty() { frames.locations(frame).collect() } else { shown })
}
