//! Writes results for people and for programs.

#![forbid(unsafe_code)]

mod breaches;
mod details;
pub mod frames;
mod github;
mod holders;
mod idle;
pub mod json;
mod junit;
mod leaks;
mod live;
mod markdown;
pub mod outputs;
mod paragraph;
mod plot;
mod resources;
pub mod schema;
pub mod sentences;
pub mod style;
pub mod summary;
pub mod table;
pub mod terminal;

#[cfg(test)]
pub mod tests {
    use std::path::Path;

    use super::details::Details;
    use super::json::Report;
    use super::{junit, markdown, plot};

    /// A report in all its forms, one after the other.
    pub fn render(report: &Report) -> String {
        let details = |verbose| Details { root: Path::new(""), verbose };
        let mut forms = details(true).plain_paragraphs(&report.checks);
        forms.extend(report.checks.iter().flat_map(plot::processes));
        forms.push(markdown::of(report, details(false), markdown::LONGEST));
        forms.push(junit::of(report, details(false)).to_string().unwrap());
        forms.push(serde_json::to_string(report).unwrap());
        forms.join("\n")
    }
}
