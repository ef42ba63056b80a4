//! Asks the debug info what each word is that points into a block, and labels the graph with that.

mod blocks;
mod descent;
mod older;
mod site_types;
mod tasks;
mod variables;
mod view;
mod wakers;

use self::blocks::{Labeller, Progress};
use self::descent::Descent;
use self::site_types::{SiteType, SiteTypes};
use self::variables::Variables;
use super::address_space::AddressSpace;
use super::pages::Pages;
use crate::model::graph::{Graph, UNTYPED};
use crate::model::reach::Reach;
use crate::observe::heap::Heap;
use crate::observe::symbols::Symbols;
use crate::observe::types::TypeReader;

/// Labels the edges and the roots. `offsets` has the number of words that come before each edge's
/// pointer in its block. Returns what it has seen of containers and tasks on the way.
pub fn label(
    graph: &mut Graph,
    offsets: &[u32],
    space: &AddressSpace,
    heap: &Heap,
    symbols: &Symbols,
    is_teardown: bool,
) -> Reach {
    let catalogs = Vec::from_iter(
        space.modules.0.iter().filter_map(|module| symbols.catalog(&module.binary.module)),
    );
    let lacks_types = !catalogs.is_empty() && !catalogs.iter().any(|catalog| catalog.has_types());
    if catalogs.is_empty() || lacks_types {
        return Reach { lacks_types, ..Reach::default() };
    }
    graph.labels = vec![UNTYPED; graph.edges.len()];
    let mut labeller = Labeller {
        progress: Progress::new(graph.nodes.len()),
        graph,
        descent: Descent {
            types: TypeReader::new(symbols),
            pages: Pages::new(space.memory),
            steps: Vec::new(),
            is_teardown,
        },
        sites: SiteTypes::new(heap, symbols),
        modules: space.modules,
        symbols,
        offsets,
    };
    // The first to give a block a type decides, so the surest sources come first. A local may have
    // been moved from, and still look whole.
    let mut variables = Variables::default();
    variables.label_statics(&mut labeller, space);
    labeller.label_pending();
    labeller.label_by_site(|site_type| matches!(site_type, SiteType::Value(_)));
    variables.label_locals(&mut labeller, space);
    labeller.label_pending();
    if heap.ledger.is_attached() {
        older::label(&mut labeller, heap);
        labeller.label_pending();
    }
    labeller.label_by_site(|site_type| !matches!(site_type, SiteType::Elements(_)));
    labeller.label_by_site(|_| true);
    let mut reach = Reach::default();
    tasks::enter(&mut labeller, &mut reach);
    Reach { used: labeller.progress.into_used(), ..reach }
}
