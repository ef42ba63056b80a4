//! Reads and writes a baseline as text, in the layout of insta's snapshots.

use std::fmt::Write;
use std::sync::Arc;

use yaml_rust2::{Yaml, YamlLoader};

use super::figures::{Figures, Lines, Range};
use super::sums;
use crate::model::baseline::LineName;
use crate::model::units::{Bytes, Figure};

/// The newest version of the format. It adds sums, and a file without any is written as version 1.
pub const VERSION: i64 = 2;

const FENCE: &str = "---";
const SEPARATOR: &str = " | ";
const CONFLICT_MARKERS: [&str; 4] = ["<<<<<<<", "=======", ">>>>>>>", "|||||||"];

/// The contents of a baseline's file.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Baseline {
    /// The check's name.
    pub check: String,
    /// The target, the profile and the features.
    pub build: String,
    pub lines: Lines,
}

/// Why a file cannot be read. Lines count from 1.
#[derive(Debug, PartialEq, Eq)]
pub enum Fault {
    Conflict { line: usize },
    Newer { version: i64 },
    Malformed { line: usize, cause: String },
}

impl Baseline {
    /// Returns the whole text of the file.
    pub fn text(&self) -> String {
        let (check, build) = (scalar(&self.check), scalar(&self.build));
        let version = if self.lines.keys().any(|line| sums::is_sum(line)) { VERSION } else { 1 };
        let header = format!("info:\n  version: {version}\n  check: {check}\n  build: {build}");
        // insta ends an empty body with a line break too.
        let body = if self.lines.is_empty() { "\n".to_owned() } else { body(&self.lines) };
        format!("{FENCE}\n{header}\n{FENCE}\n{body}")
    }

    /// Reads the text of a file.
    pub fn parse(text: &str) -> Result<Self, Fault> {
        let lines: Vec<&str> = text.lines().map(str::trim_end).collect();
        // A function's name can begin like one.
        let is_marker = |line: &&str| {
            CONFLICT_MARKERS.iter().any(|marker| line.starts_with(marker))
                && parse_line(line).is_err()
        };
        if let Some(index) = lines.iter().position(is_marker) {
            return Err(Fault::Conflict { line: index + 1 });
        }
        let malformed = |index: usize, cause: &str| Fault::Malformed {
            line: index + 1,
            cause: cause.to_owned(),
        };
        let start = lines.iter().position(|line| !line.is_empty()).unwrap_or(0);
        let end = (start + 1..lines.len()).find(|&index| lines[index] == FENCE);
        let end = match end {
            Some(end) if lines[start] == FENCE => end,
            _ => return Err(malformed(start, "it has no header between two `---` lines")),
        };
        let header =
            YamlLoader::load_from_str(&lines[start + 1..end].join("\n").replace('\t', "  "))
                .map_err(|error| malformed(start + error.marker().line(), error.info()))?;
        let info = header.first().map_or(&Yaml::BadValue, |header| &header["info"]);
        match info["version"].as_i64() {
            Some(1..=VERSION) => {}
            Some(version) if version > VERSION => return Err(Fault::Newer { version }),
            _ => return Err(malformed(start, "its header has no `version` under `info`")),
        }
        let field = |key: &str| info[key].as_str().unwrap_or_default().to_owned();
        let mut baseline =
            Self { check: field("check"), build: field("build"), lines: Lines::new() };
        for (index, line) in
            lines.iter().enumerate().skip(end + 1).filter(|(_, line)| !line.is_empty())
        {
            let (name, figures) = parse_line(line).map_err(|cause| malformed(index, &cause))?;
            if baseline.lines.insert(Arc::new(name), figures).is_some() {
                return Err(malformed(index, "an earlier line has the same function and type"));
            }
        }
        Ok(baseline)
    }
}

/// Writes text as a YAML scalar, in quotes unless it is sure to be read back as this text. The
/// library's emitter would leave `0o7` bare.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic())
        && !text.ends_with(' ')
        && text
            .chars()
            .all(|character| character.is_ascii_alphanumeric() || " _-+./".contains(character))
        && matches!(Yaml::from_str(text), Yaml::String(_));
    if is_plain { text.to_owned() } else { serde_json::Value::from(text).to_string() }
}

/// Returns the text of the lines, without the header.
pub fn body(lines: &Lines) -> String {
    let mut out = String::new();
    for (name, figures) in lines {
        out.extend([&name.function, SEPARATOR, &name.type_name]);
        for (figure, Range { low, high }) in Figure::ALL.into_iter().zip(figures) {
            let from = if low == high { String::new() } else { format!("{low}..") };
            let unit = if figure == Figure::Allocations { "" } else { " B" };
            let _ = write!(out, "{SEPARATOR}{figure} {from}{high}{unit}");
        }
        out.push('\n');
    }
    out
}

fn parse_line(line: &str) -> Result<(LineName, Figures<Range>), String> {
    let fields: Vec<&str> = line.split('|').map(str::trim).collect();
    let [function, type_name, values @ ..] = &fields[..] else {
        return Err(
            "a line has a function, a type and five figures, with `|` between them".to_owned()
        );
    };
    if values.len() > Figure::ALL.len() {
        return Err("this line has more than five figures".to_owned());
    }
    let mut figures = Figures::<Range>::default();
    for (index, figure) in Figure::ALL.into_iter().enumerate() {
        let value = values.get(index).and_then(|field| field.strip_prefix(&figure.to_string()));
        let value =
            value.ok_or_else(|| format!("field {} must begin with `{figure}`", index + 3))?;
        figures[index] = parse_range(value)?;
        if figures[index].low > figures[index].high {
            return Err(format!("the range of `{figure}` ends below its start"));
        }
    }
    Ok((LineName { function: (*function).to_owned(), type_name: (*type_name).to_owned() }, figures))
}

/// Reads one value, or `low..high`.
fn parse_range(text: &str) -> Result<Range, String> {
    let (low, high) = text.split_once("..").unwrap_or((text, text));
    // In `1..2 MiB` the unit is for both.
    let unit = match high.find(char::is_alphabetic) {
        Some(start) if !low.contains(char::is_alphabetic) => &high[start..],
        _ => "",
    };
    Ok(Range { low: number(&format!("{low}{unit}"))?, high: number(high)? })
}

/// Reads a count or a size. Growth can be a fraction of a byte.
fn number(text: &str) -> Result<f64, String> {
    let plain = text.trim().trim_end_matches(['B', 'b']).trim_end().parse::<f64>();
    match plain.ok().filter(|number| number.is_finite() && *number >= 0.0) {
        Some(number) => Ok(number),
        None => text.trim().parse::<Bytes>().map(|bytes| bytes.0 as f64),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;
    use crate::fuzz::{mutant, mutants, pick, rounds};
    use crate::model::stack::tests::stack;

    const VERSION_1: &str = include_str!("version-1.txt");

    #[test]
    fn version_1_is_read_whole_and_written_back_the_same() {
        let baseline = Baseline::parse(VERSION_1).unwrap();
        assert_eq!(baseline.check, "app::api parses");
        let (name, figures) = baseline.lines.first_key_value().unwrap();
        assert_eq!(
            (&*name.function, &*name.type_name),
            ("app::Index::add", "HashMap<String, app::Row>")
        );
        assert_eq!(figures.map(|range| range.high), [2_097_152.0, 4096.0, 8128.0, 7.0, 0.5]);
        assert_eq!(baseline.text(), VERSION_1);
    }

    #[test]
    fn version_2_is_read_whole_and_written_back_the_same() {
        let text = include_str!("version-2.txt");
        let baseline = Baseline::parse(text).unwrap();
        assert_eq!(
            Vec::from_iter(baseline.lines.keys().map(|line| sums::is_sum(line))),
            [true, false]
        );
        assert_eq!(baseline.text(), text);
    }

    #[test]
    fn spelling_and_line_ends_do_not_matter() {
        let respelt = VERSION_1
            .replace("2097152 B", "2mib")
            .replace("1024..2048 B", "1..2 KiB")
            .replace('\n', " \r\n");
        assert_eq!(Baseline::parse(&respelt), Baseline::parse(VERSION_1));
    }

    #[test]
    fn faults_are_told_apart() {
        let fault = |from, to| Baseline::parse(&VERSION_1.replacen(from, to, 1)).unwrap_err();
        assert_eq!(fault("app::parse", "<<<<<<< HEAD\napp::parse"), Fault::Conflict { line: 8 });
        assert_eq!(fault("version: 1", "version: 3"), Fault::Newer { version: 3 });
        for (from, to, at) in [
            ("peak 4096", "peak lots", 7),
            ("| growth 0 B", "", 8),
            ("---", "", 2),
            ("version", "v", 1),
        ] {
            assert!(
                matches!(fault(from, to), Fault::Malformed { line, .. } if line == at),
                "{from}"
            );
        }
        assert!(Baseline::parse("").is_err());
    }

    #[test]
    fn any_names_and_figures_are_read_as_they_were_written() {
        let name = |rng: &mut Rng| {
            let sample = pick(rng, &["app::api parses", "Vec<(u8, [é; 2])>", "operator|", "1", ""]);
            if rng.bool() { mutant(rng, sample) } else { sample.to_owned() }
        };
        let range = |rng: &mut Rng| {
            let mut number = || (rng.u64(..) >> rng.u32(..64)) as f64 / pick(rng, &[1.0, 1000.0]);
            let (low, width) = (number(), number());
            Range { low, high: if rng.bool() { low } else { low + width } }
        };
        rounds(1, |rng| {
            let mut baseline = Baseline { check: name(rng), build: name(rng), lines: Lines::new() };
            for _ in 0..rng.usize(..4) {
                let (mut stack, process) = (stack(&["f@a.rs:1"]), rng.bool().then(|| name(rng)));
                stack.0[0].function = Some(name(rng).into());
                let line =
                    crate::judge::baseline::line_name(process.as_deref(), &stack, &name(rng));
                baseline.lines.insert(Arc::new(line), std::array::from_fn(|_| range(rng)));
            }
            assert_eq!(Baseline::parse(&baseline.text()), Ok(baseline));
        });
    }

    #[test]
    fn a_damaged_file_is_refused_at_one_of_its_lines_or_can_be_written_back() {
        mutants(&[VERSION_1], |text| match Baseline::parse(text) {
            Ok(baseline) => assert_eq!(Baseline::parse(&baseline.text()), Ok(baseline)),
            Err(Fault::Conflict { line } | Fault::Malformed { line, .. }) => {
                assert!((1..=text.lines().count().max(1)).contains(&line))
            }
            Err(Fault::Newer { version }) => assert!(version > VERSION),
        });
    }
}
