//! Makes the views that list single allocations: `allocations`, `leaks`, `blocks` and `block`.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use anyhow::Result;

use super::cells::{DEFAULT_LIMIT, SiteLabel};
use super::view::View;
use crate::model::error::usage;
use crate::model::table::{BlockEvent, BlockEventKind, Cell, Link, Row, Table};
use crate::model::units::{Bytes, count, grouped, size};
use crate::recording::allocation::{Allocation, BlockState, Totals};
use crate::recording::filter::Order;
use crate::recording::schema::{END_SNAPSHOT, NOTABLE_COUNT};
use crate::recording::select::{Moment, RecordedSite, Scope, Selection};
use crate::report::frames::short_place;

const COLUMNS: [&str; 8] =
    ["address", "size", "allocated", "lifespan", "weight", "type", "function", "place"];

/// An allocation's place in a ranking. Of two with the same figure, the earlier ranks higher.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    /// The bits of a float that is not negative, which sort as the float does.
    figure: u64,
    id: Reverse<u64>,
}

/// Keeps the highest of the allocations that it is given.
struct Ranking {
    order: Order,
    limit: usize,
    highest: BTreeMap<Rank, (Allocation, Vec<BlockState>)>,
    /// The number of allocations that were given.
    seen: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Events {
    Shown,
    Hidden,
}

impl Ranking {
    fn new(selection: &Selection, default_order: Order) -> Self {
        Self {
            order: selection.filter.by.unwrap_or(default_order),
            limit: selection.filter.limit_or(DEFAULT_LIMIT),
            highest: BTreeMap::new(),
            seen: 0,
        }
    }

    fn add(&mut self, allocation: &Allocation, earlier: &[BlockState]) {
        let figure = match self.order {
            Order::Count => allocation.reallocations.into(),
            order => order.key(&Totals::of(allocation)),
        };
        let rank = Rank { figure: figure.to_bits(), id: Reverse(allocation.id) };
        self.seen += 1;
        if self.highest.len() < self.limit
            || self.highest.first_key_value().is_some_and(|(lowest, _)| *lowest < rank)
        {
            self.highest.insert(rank, (*allocation, earlier.to_vec()));
        }
        if self.highest.len() > self.limit {
            self.highest.pop_first();
        }
    }

    /// Tells whether the table `notable` is sure to hold all allocations that this ranking keeps.
    fn needs_only_notable(&self, selection: &Selection) -> bool {
        selection.filter.selects_whole_processes()
            && selection.filter.process.is_none()
            && self.order != Order::Count
            && self.limit <= NOTABLE_COUNT
            && selection.recording.is_complete
    }

    fn into_table(self, selection: &Selection, title: String, events: Events) -> Result<Table> {
        let mut rows = Vec::new();
        for (allocation, earlier) in self.highest.into_values().rev() {
            let site = selection.site(allocation.site)?;
            let mut row = Row::new([
                Cell::Address(allocation.address),
                Cell::Bytes(allocation.size),
                Cell::Time(allocation.allocated),
                Cell::Time(allocation.lifespan),
                Cell::Weight(allocation.weight),
            ]);
            row.cells.extend(SiteLabel::of(selection, site).into_cells());
            row.link = Some(block_link(selection, &allocation, site));
            if events == Events::Shown {
                row.events = block_events(selection, &allocation, &earlier)?;
            }
            row.stack = selection.stack(site)?;
            rows.push(row);
        }
        Ok(Table::new(title, &COLUMNS, "address", rows))
    }
}

/// Returns a link to the view `block` that singles out this allocation.
fn block_link(selection: &Selection, allocation: &Allocation, site: &RecordedSite) -> Link {
    let mut parameters = vec![("of", format!("{:#x}", allocation.address))];
    if selection.processes.len() > 1
        && let Some(process) = selection.processes.get(&site.process)
    {
        parameters.push(("pid", process.pid.to_string()));
    }
    parameters.push(("allocated", format!("{}ns", allocation.allocated)));
    View::Block.link(parameters)
}

/// Returns all events of an allocation, also those after the snapshot that the view shows.
fn block_events(
    selection: &Selection,
    allocation: &Allocation,
    earlier: &[BlockState],
) -> Result<Vec<BlockEvent>> {
    // The filter may have put an earlier state or an aligned size in place of these.
    let query = "SELECT site, address, size FROM allocations WHERE id = ?";
    let (site, address, size) =
        selection.recording.connection.query_row(query, [allocation.id], |row| row.try_into())?;
    let last = Allocation { site, address, size, ..*allocation }.last_state(earlier);

    let mut events = Vec::new();
    for state in earlier.iter().chain([&last]) {
        let lead = selection.lead(selection.site(state.site)?);
        events.push(BlockEvent {
            kind: if events.is_empty() {
                BlockEventKind::Allocated
            } else {
                BlockEventKind::Reallocated
            },
            time: state.since,
            size: state.size,
            address: state.address,
            place: lead
                .map(|lead| short_place(&lead.frame).unwrap_or_else(|| lead.frame.to_string())),
        });
    }
    if allocation.is_freed {
        let kind = BlockEventKind::Freed;
        events.push(BlockEvent { kind, time: allocation.end(), size, address, place: None });
    }
    Ok(events)
}

/// Makes the view `allocations`.
pub fn top(selection: &Selection) -> Result<Table> {
    let mut ranking = Ranking::new(selection, Order::Weight);
    let scope = Scope { only_notable: ranking.needs_only_notable(selection), ..Scope::default() };
    selection.for_each_selected(scope, |allocation, earlier| {
        ranking.add(allocation, earlier);
        Ok(())
    })?;
    selection.note_short_left_out()?;
    let title = format!("Allocations, by {}", ranking.order.name());
    ranking.into_table(selection, title, Events::Shown)
}

/// Ranks the allocations that were never freed, and returns the totals of them all.
fn rank_never_freed(selection: &Selection, ranking: &mut Ranking) -> Result<Totals> {
    let only_notable = ranking.needs_only_notable(selection);
    let scope = Scope { only_notable, condition: Some("NOT is_freed"), moment: None };
    let mut totals = Totals::default();
    selection.for_each_selected(scope, |allocation, earlier| {
        totals.add(Totals::of(allocation));
        ranking.add(allocation, earlier);
        Ok(())
    })?;
    // The sums also have the blocks that have no row yet.
    let has_sums = !selection.filter.depends_on_times() && selection.filter.snapshot.is_none();
    if has_sums { selection.live_total(END_SNAPSHOT) } else { Ok(totals) }
}

/// Makes the view `leaks`.
pub fn leaks(selection: &Selection) -> Result<Table> {
    let mut ranking = Ranking::new(selection, Order::Size);
    let totals = rank_never_freed(selection, &mut ranking)?;
    let title = format!(
        "{}: {} in {}, by {}",
        if selection.recording.is_complete { "Never freed" } else { "Not freed so far" },
        size(totals.bytes as f64),
        count(totals.allocations as usize, "block"),
        ranking.order.name()
    );
    ranking.into_table(selection, title, Events::Shown)
}

/// Makes the view `blocks`, of one size if the argument gives one.
pub fn blocks(selection: &Selection, argument: Option<&str>) -> Result<Table> {
    let wanted_size = argument.map(parse_size).transpose()?;
    let moment = selection.moment()?;
    let mut ranking = Ranking::new(selection, Order::Size);
    let is_default_end =
        moment == Moment::named(END_SNAPSHOT) && selection.filter.snapshot.is_none();
    let blocks = if wanted_size.is_none() && is_default_end {
        rank_never_freed(selection, &mut ranking)?.allocations as usize
    } else {
        rank_live(selection, &moment, wanted_size, &mut ranking)?;
        ranking.seen
    };
    let mut title = format!("Live {moment}: {}", count(blocks, "block"));
    if let Some(size) = wanted_size {
        title += &format!(" of {} B", grouped(size as i64));
    }
    ranking.into_table(selection, title, Events::Hidden)
}

fn parse_size(text: &str) -> Result<u64> {
    let Bytes(bytes) = text.parse().map_err(usage)?;
    Ok(bytes)
}

fn rank_live(
    selection: &Selection,
    moment: &Moment,
    wanted_size: Option<u64>,
    ranking: &mut Ranking,
) -> Result<()> {
    let condition = match wanted_size {
        Some(size) if selection.filter.align.is_none() => {
            Some(format!("reallocations OR size = {}", size as i64))
        }
        _ => None,
    };
    let parts = selection.parts(moment)?;
    let scope =
        Scope { only_notable: false, condition: condition.as_deref(), moment: Some(&parts) };
    selection.for_each_allocation(scope, |allocation, earlier| {
        if wanted_size.is_none_or(|size| size == allocation.size) {
            ranking.add(allocation, earlier);
        }
        Ok(())
    })
}

/// Makes the view `block`. If no live block contains the address, it lists those that ever did.
pub fn block(selection: &Selection, argument: Option<&str>) -> Result<Table> {
    let address = parse_address(argument.unwrap_or_default().trim())?;
    let contains_address = |start: u64, size: u64| address.wrapping_sub(start) < size.max(1);
    let condition = format!("reallocations OR {address} BETWEEN address AND address + size");
    let moment = selection.moment()?;
    let parts = selection.parts(&moment)?;
    let scope = Scope { only_notable: false, condition: Some(&condition), moment: Some(&parts) };

    let mut ranking = Ranking::new(selection, Order::Weight);
    selection.for_each_allocation(scope, |allocation, earlier| {
        if contains_address(allocation.address, allocation.size) {
            ranking.add(allocation, earlier);
        }
        Ok(())
    })?;
    if ranking.seen > 0 {
        let title = format!("The block at {address:#x} {moment}");
        return ranking.into_table(selection, title, Events::Shown);
    }

    selection.for_each_allocation(Scope { moment: None, ..scope }, |allocation, earlier| {
        if contains_address(allocation.address, allocation.size)
            || earlier.iter().any(|state| contains_address(state.address, state.size))
        {
            ranking.add(allocation, earlier);
        }
        Ok(())
    })?;
    let verb = if ranking.seen == 1 { "was" } else { "were" };
    let title = format!(
        "No block is at {address:#x} {moment}; {} {verb} there at other times",
        ranking.seen
    );
    ranking.into_table(selection, title, Events::Shown)
}

fn parse_address(text: &str) -> Result<u64> {
    match u64::from_str_radix(text.trim_start_matches("0x").trim_start_matches("0X"), 16) {
        Ok(address) if address < 1 << 62 => Ok(address),
        _ => Err(usage(format!(
            "`block` needs an address, and `{text}` is none\nhelp: write one as `blocks` shows it, such as 0x55d0c0de0000"
        ))),
    }
}
