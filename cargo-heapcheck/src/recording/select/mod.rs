//! Reads the parts of a recording that a filter selects.

mod allocations;
mod moment;
mod samples;
mod selection;
mod totals;

pub use self::allocations::Scope;
pub use self::moment::{Moment, MomentPart};
pub use self::samples::Samples;
pub use self::selection::{RecordedSite, Selection, with_selection};
