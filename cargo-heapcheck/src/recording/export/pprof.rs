//! A heap profile in pprof's format: a gzipped protocol buffer.

use std::collections::BTreeMap;
use std::io::Write;

use anyhow::Result;
use prost::Message;
use rustc_hash::FxHashMap;

use crate::recording::select::Selection;

#[derive(Message)]
struct Profile {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration_nanos: u64,
}

#[derive(Message)]
struct ValueType {
    #[prost(uint64, tag = "1")]
    kind: u64,
    #[prost(uint64, tag = "2")]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint32, repeated, tag = "1")]
    locations: Vec<u32>,
    #[prost(uint64, repeated, tag = "2")]
    values: Vec<u64>,
    #[prost(message, repeated, tag = "3")]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(uint64, tag = "2")]
    text: u64,
}

#[derive(Message)]
struct Location {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(message, repeated, tag = "4")]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64, tag = "1")]
    function: u64,
    #[prost(uint32, tag = "2")]
    number: u32,
}

#[derive(Message)]
struct Function {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(uint64, tag = "2")]
    name: u64,
    #[prost(uint64, tag = "4")]
    file: u64,
}

const HEAP_TYPES: [(&str, &str); 4] = [
    ("alloc_objects", "count"),
    ("alloc_space", "bytes"),
    ("inuse_objects", "count"),
    ("inuse_space", "bytes"),
];

/// The first must be the empty one.
#[derive(Default)]
struct Strings(Vec<String>, FxHashMap<String, u64>);

impl Strings {
    fn index(&mut self, text: &str) -> u64 {
        *self.1.entry(text.to_owned()).or_insert_with(|| {
            self.0.push(text.to_owned());
            self.0.len() as u64 - 1
        })
    }
}

pub fn write(selection: &Selection, out: &mut dyn Write) -> Result<()> {
    let (mut profile, mut strings) = (Profile::default(), Strings::default());
    strings.index("");
    let mut sums: BTreeMap<(u32, &str), Vec<u64>> = BTreeMap::new();
    let probed = selection.samples()?;
    let types = probed.as_ref().map_or(HEAP_TYPES.to_vec(), |it| vec![(&it.unit, "count")]);
    for &(frame, count) in probed.iter().flat_map(|it| &it.counts) {
        let value = &mut sums.entry((frame, "")).or_insert(vec![0])[0];
        *value = value.saturating_add(count);
    }
    for (first, sites) in
        [(0, selection.totals_by_site()?), (2, selection.live_by_site(selection.snapshot_name()?)?)]
    {
        for (site, totals) in sites {
            let values = sums.entry((site.frame, &site.type_name)).or_insert(vec![0; 4]);
            for (value, more) in
                values.iter_mut().skip(first).zip([totals.allocations, totals.bytes])
            {
                *value = value.saturating_add(more);
            }
        }
    }
    for (kind, unit) in types {
        profile
            .sample_types
            .push(ValueType { kind: strings.index(kind), unit: strings.index(unit) });
    }
    let frames = selection.frames()?;
    let is_shown = |&id: &u32| {
        selection.locations.get(id).is_some_and(|it| it.is_shown(selection.filter.all_frames))
    };
    for ((frame, type_name), values) in sums {
        let mut locations = Vec::from_iter(frames.locations(frame).filter(is_shown));
        if locations.is_empty() {
            locations.extend(frames.locations(frame));
        }
        let label = (!type_name.is_empty())
            .then(|| Label { key: strings.index("type"), text: strings.index(type_name) });
        profile.samples.push(Sample { locations, values, labels: Vec::from_iter(label) });
    }
    for (id, location) in (1..).zip(selection.locations.all()) {
        let frame = &location.frame;
        let (name, file) = (
            strings.index(&frame.to_string()),
            strings.index(frame.file.as_deref().unwrap_or_default()),
        );
        profile.functions.push(Function { id, name, file });
        profile.locations.push(Location {
            id,
            lines: vec![Line { function: id, number: frame.line.unwrap_or(0) }],
        });
    }
    (profile.strings, profile.duration_nanos) = (strings.0, selection.recording.duration);
    let mut packer = flate2::write::GzEncoder::new(out, flate2::Compression::fast());
    packer.write_all(&profile.encode_to_vec())?;
    Ok(packer.try_finish()?)
}
