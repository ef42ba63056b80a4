//! What differs between two snapshots, of one recording or of two.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::{LIST_LENGTH, moment_words, site_cells, with_selection};
use crate::recording::file::Recording;
use crate::recording::filter::Filter;
use crate::recording::life::Totals;
use crate::recording::table::{Cell, Row, Table};

/// A recording, and the name of a snapshot unless it is the usual one.
pub type Side<'a> = (&'a Recording, Option<&'a str>);

/// A type, and for a site its function. Lines move between builds.
type Key = (String, Option<String>);

#[derive(Default)]
struct Entry {
    sides: [Totals; 2],
    place: Option<Cell>,
}

impl Entry {
    fn change(&self, figure: fn(&Totals) -> u64) -> i64 {
        (figure(&self.sides[1]) as i64).wrapping_sub(figure(&self.sides[0]) as i64)
    }

    fn add(mut self, other: &Self) -> Self {
        self.sides.iter_mut().zip(other.sides).for_each(|(sum, side)| sum.add(side));
        self
    }

    fn row(&self, by: &str, (type_name, function): &Key) -> Row {
        let changes = [
            Cell::BytesChange(self.change(|it| it.bytes)),
            Cell::CountChange(self.change(|it| it.allocations)),
        ];
        let names = [
            Cell::text(type_name),
            function.clone().into(),
            self.place.clone().unwrap_or(Cell::Empty),
        ];
        Row::new(
            [Cell::text(by)]
                .into_iter()
                .chain(changes)
                .chain(self.sides.map(|it| Cell::Bytes(it.bytes)))
                .chain(names),
        )
    }
}

pub fn table(sides: [Side; 2], filter: &Filter) -> Result<Table> {
    let (mut entries, mut words, mut notes) =
        (BTreeMap::<Key, Entry>::new(), Vec::new(), Vec::new());
    for (index, (recording, name)) in sides.into_iter().enumerate() {
        let ((), own) = with_selection(recording, filter, |selection| {
            let name = name.or(selection.snapshot_name()?);
            words.push(format!(
                "{} {}",
                recording.path.file_name().unwrap_or_default().display(),
                moment_words(name)
            ));
            for (site, totals) in selection.live_by_site(name)? {
                let [_, function, place] = site_cells(selection, site);
                entries.entry((site.type_name.to_string(), None)).or_default().sides[index]
                    .add(totals);
                let entry = entries
                    .entry((site.type_name.to_string(), Some(function.to_string())))
                    .or_default();
                entry.sides[index].add(totals);
                entry.place = Some(place);
            }
            Ok(())
        })?;
        notes.extend(own.into_iter().filter(|note| !notes.contains(note)).collect::<Vec<_>>());
    }
    let (types, sites): (Vec<_>, Vec<_>) = entries.iter().partition(|(key, _)| key.1.is_none());
    let sum = |by, name: &str, entries: &[(&Key, &Entry)]| {
        let sum = entries.iter().fold(Entry::default(), |sum, (_, entry)| sum.add(entry));
        Row { is_sum: true, ..sum.row(by, &(name.to_owned(), None)) }
    };
    let mut rows = vec![sum("", "TOTAL", &types)];
    for (by, mut entries) in [("type", types), ("site", sites)] {
        entries.retain(|(_, entry)| entry.sides[0] != entry.sides[1]);
        entries.sort_by_key(|(_, entry)| Reverse(entry.change(|it| it.bytes).unsigned_abs()));
        let (top, rest) = entries.split_at(entries.len().min(filter.length(LIST_LENGTH)));
        rows.extend(top.iter().map(|(key, entry)| entry.row(by, key)));
        rows.extend((!rest.is_empty()).then(|| sum(by, "OTHER", rest)));
    }
    let columns = ["by", "bytes", "count", "before", "after", "type", "function", "place"];
    Ok(Table {
        notes,
        ..Table::new(format!("From {} to {}", words[0], words[1]), &columns, "type", rows)
    })
}
