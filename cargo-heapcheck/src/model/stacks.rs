//! The way from a site to its stack.

use std::collections::BTreeMap;

use super::stack::Stack;
use super::units::SiteId;

/// Maps the sites of one check to their stacks. Debug info is read only for those that are asked for.
pub trait Stacks {
    fn stack(&self, site: SiteId) -> Stack;
}

impl Stacks for BTreeMap<SiteId, Stack> {
    fn stack(&self, site: SiteId) -> Stack {
        self.get(&site).cloned().unwrap_or_default()
    }
}
