//! Applies the user's rules to a site, to find its type, the budgets of that type, and whether its
//! growth is accepted.

mod glob;
mod import;
mod matcher;
pub mod mozilla;
mod rule_set;
mod sequence;
mod stacks;
pub mod suppressions;
mod type_pattern;

pub use self::import::{Mistake, regex_complaint};
pub use self::matcher::{BlockFacts, Classification, Matcher, UNKNOWN_TYPE};
pub use self::rule_set::{AllowEntry, Imports, Rules, TypeEntry};
pub use self::stacks::ANY_FRAMES;
