//! Writes the `[[allow]]` entries that accept one leak, and as little else as entries can.

use super::leaks::SiteGroup;
use super::schema::Check;
use crate::model::process_report::Site;
use crate::model::stack::{Frame, Stack};

/// The `stack` of an entry.
struct Pattern {
    function: String,
    /// Whether it begins with `...`, and so matches the function anywhere in a stack.
    is_anywhere: bool,
    /// A function further out, which tells one use of a helper from the others.
    caller: Option<String>,
}

impl Pattern {
    /// Returns the pattern for a stack's leading frame. There is none for a function of the
    /// runtime, because it would accept anything.
    fn of(stack: &Stack) -> Option<Self> {
        let lead = stack.lead().filter(|lead| !lead.is_runtime())?;
        let is_named = |frame: &&Frame| frame.function.is_some() && !frame.is_runtime();
        // A frame without a name would match its whole module, so the nearest named one stands for it.
        let named =
            [lead].into_iter().chain(stack.relevant_frames()).find(is_named).unwrap_or(lead);
        Some(Self {
            function: named.plain_name(),
            is_anywhere: Some(named) != stack.own_frame(),
            caller: None,
        })
    }

    fn matches(&self, stack: &Stack) -> bool {
        let frames = if self.is_anywhere {
            stack.relevant_frames()
        } else {
            Vec::from_iter(stack.own_frame())
        };
        frames.iter().any(|frame| frame.plain_name() == self.function)
            && self.caller.as_ref().is_none_or(|caller| has_function(stack, caller))
    }

    fn entry(&self, type_name: Option<&str>) -> String {
        let quoted = |text: &str| serde_json::Value::from(text).to_string();
        let start = if self.is_anywhere { "\"...\", " } else { "" };
        let end = self
            .caller
            .as_ref()
            .map(|caller| format!(", \"...\", {}", quoted(caller)))
            .unwrap_or_default();
        let mut entry = format!("[[allow]]\nstack = [{start}{}{end}]\n", quoted(&self.function));
        if let Some(name) = type_name {
            entry += &format!("type = {}\n", quoted(name));
        }
        entry + "reason = \"TODO: say why\""
    }
}

/// Returns the entry for a stack alone, if there can be one.
pub fn for_stack(stack: &Stack) -> Option<String> {
    Some(Pattern::of(stack)?.entry(None))
}

/// Returns the entries that accept a whole group, if there can be such entries. One also names its
/// type if its function is a test's, or has another of the check's leaks.
pub fn for_group(group: &SiteGroup, check: &Check) -> Option<String> {
    let is_in_group = |site: &Site| group.sites.iter().any(|own| std::ptr::eq(*own, site));
    let others = Vec::from_iter(check.sites().filter(|site| site.leaks() && !is_in_group(site)));
    // The lost blocks of a single run are accepted with their retainer.
    let needs_entry = |site: &&&Site| !site.is_lost() || site.retainer.is_none();
    let leading = Pattern::of(&group.retainer().stack)?.function;
    // A test's check is named after its binary, and then the test.
    let test = check.name.rsplit(' ').next().unwrap_or_default();
    let mut entries = Vec::new();
    for site in group.sites.iter().filter(needs_entry) {
        let mut pattern = Pattern::of(&site.stack)?;
        let outer = site.stack.relevant_frames().into_iter().map(Frame::plain_name);
        if pattern.function != leading
            && outer.skip_while(|name| *name != pattern.function).any(|name| name == leading)
        {
            pattern.caller = Some(leading.clone());
        }
        let is_broad = site.stack.lead().is_some_and(|lead| lead.is_test_code(test))
            || others.iter().any(|other| pattern.matches(&other.stack));
        let entry = pattern.entry(is_broad.then_some(site.type_name.as_str()));
        if !entries.contains(&entry) {
            entries.push(entry);
        }
    }
    Some(entries.join("\n"))
}

fn has_function(stack: &Stack, function: &str) -> bool {
    stack.relevant_frames().iter().any(|frame| frame.plain_name() == function)
}
