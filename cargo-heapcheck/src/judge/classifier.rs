//! Applies the rules to the sites of one process, and remembers what they say of each.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::baseline::{function_of, line_name};
use super::policy::Policy;
use super::rules::{BlockFacts, Classification, Matcher};
use crate::model::base::OLD_LEAK;
use crate::model::baseline::LineName;
use crate::model::measurement::Observations;
use crate::model::rules::RuleUsage;
use crate::model::sample::Group;
use crate::model::stacks::Stacks;
use crate::model::units::{Figure, SiteId};

/// A site, as the rules see it.
pub struct Classified {
    pub class: Classification,
    /// The line of a baseline that it counts towards.
    pub line: Arc<LineName>,
    /// What was known of its blocks when it was classified.
    facts: BlockFacts,
}

pub struct Classifier<'a> {
    pub policy: &'a Policy<'a>,
    pub stacks: &'a dyn Stacks,
    /// The name that the process's lines in a baseline begin with.
    role: Option<String>,
    matcher: Matcher<'a>,
    classified: FxHashMap<SiteId, Rc<Classified>>,
    /// The entries that have had an effect on this process.
    pub used: RuleUsage,
}

impl<'a> Classifier<'a> {
    pub fn new(policy: &'a Policy<'a>, stacks: &'a dyn Stacks, role: Option<String>) -> Self {
        Self {
            policy,
            stacks,
            role,
            matcher: Matcher::new(policy.rules),
            classified: FxHashMap::default(),
            used: RuleUsage::default(),
        }
    }

    /// Classifies a site. This reads debug info, so it is done only for sites that matter.
    pub fn classify(&mut self, observed: &Observations, site: SiteId) -> Rc<Classified> {
        let facts = BlockFacts {
            class: observed.classes.get(&site).cloned(),
            is_reachable: if self.policy.needs_reach() {
                observed.is_reachable(site)
            } else {
                None
            },
        };
        if let Some(known) = self.classified.get(&site).filter(|known| known.facts == facts) {
            return Rc::clone(known);
        }
        let stack = self.stacks.stack(site);
        let mut class = self.matcher.classify(&stack, &facts);
        class.allowed = class.allowed.or_else(|| self.policy.settings.allow.clone());
        let old_leaks = &self.policy.settings.old_leaks;
        if class.allowed.is_none()
            && !old_leaks.is_empty()
            && old_leaks.contains(&function_of(&stack))
        {
            class.allowed = Some(OLD_LEAK.to_owned());
        }
        self.used.types.extend(&class.type_entries);
        let line = Arc::new(line_name(self.role.as_deref(), &stack, &class.stable_type));
        let classified = Rc::new(Classified { class, line, facts });
        self.classified.insert(site, Rc::clone(&classified));
        classified
    }

    /// Returns why a site's growth is accepted, and notes that its entries have had an effect.
    pub fn allowance(&mut self, observed: &Observations, site: SiteId) -> Option<String> {
        let classified = self.classify(observed, site);
        self.used.allows.extend(&classified.class.allow_entries);
        classified.class.allowed.clone()
    }

    /// Returns the groups whose figures a site counts towards.
    pub fn groups(&mut self, observed: &Observations, site: SiteId) -> Vec<Group> {
        let policy = self.policy;
        let mut groups = vec![Group::Whole];
        if policy.has_baseline || policy.rules.has_type_budget(|figure| figure != Figure::Growth) {
            let classified = self.classify(observed, site);
            groups.extend(classified.class.budgeted_as.iter().map(|&index| Group::Type(index)));
            if policy.has_baseline {
                groups.push(Group::Line(Arc::clone(&classified.line)));
            }
        }
        groups
    }

    /// Tries the `[[type]]` entries that have matched nothing so far on some sites.
    pub fn try_unused_types(
        &mut self,
        observed: &Observations,
        sites: impl IntoIterator<Item = SiteId>,
    ) {
        self.used.types.extend(&self.policy.used_before.types);
        for site in sites {
            if self.used.types.len() == self.policy.rules.types.len() {
                break;
            }
            self.classify(observed, site);
        }
    }
}
