//! What applies to one check: the defaults, then each matching entry, then the command line.

use std::time::Duration;

use serde::Deserialize;

use super::config::{Config, Layer};
use crate::commands::cli::Limits;
use crate::model::budget::Budgets;
use crate::model::units::Iteration;
use crate::report::schema::Cause;

pub const DEFAULT_TIME: Duration = Duration::from_secs(30);

/// What fails a check only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Denial {
    /// It was growing when its time ran out, too early to tell from a cache
    StillGrowing,
    /// Too few iterations fitted into its time
    TooSlow,
    /// It works only once in a process
    CannotRepeat,
    /// A single run has left blocks that nothing points to
    Lost,
}

impl From<Cause> for Denial {
    fn from(cause: Cause) -> Self {
        match cause {
            Cause::StillGrowing => Self::StillGrowing,
            Cause::TooSlow => Self::TooSlow,
            Cause::CannotRepeat => Self::CannotRepeat,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub budgets: Budgets,
    pub baseline: bool,
    /// As a fraction.
    pub tolerance: f64,
    pub time: Duration,
    pub timeout: Duration,
    pub max_iterations: Iteration,
    pub deny: Vec<Denial>,
    pub serial: bool,
    pub repeat: bool,
    pub skip: Option<String>,
    /// Why all its growth is accepted.
    pub allow: Option<String>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            budgets: Budgets::new(),
            baseline: false,
            tolerance: 0.05,
            time: DEFAULT_TIME,
            timeout: Duration::from_secs(600),
            max_iterations: 65_536,
            deny: Vec::new(),
            serial: false,
            repeat: true,
            skip: None,
            allow: None,
        }
    }
}

impl Settings {
    pub fn for_test(
        config: &Config,
        limits: &Limits,
        package: &str,
        name: &str,
        full_name: &str,
    ) -> Self {
        let entries = config.tests.iter().filter(|test| test.matches(package, name, full_name));
        Self::of(config, entries.map(|test| &test.layer), limits)
    }

    pub fn for_loop(config: &Config, limits: &Limits, own: &Layer) -> Self {
        Self::of(config, [own].into_iter(), limits)
    }

    fn of<'a>(
        config: &'a Config,
        layers: impl Iterator<Item = &'a Layer>,
        limits: &Limits,
    ) -> Self {
        let mut settings = Self::default();
        [&config.defaults].into_iter().chain(layers).for_each(|layer| settings.apply(layer));
        settings.time = limits.time.unwrap_or(settings.time);
        settings.max_iterations = limits.max_iterations.unwrap_or(settings.max_iterations);
        settings.deny.extend(&limits.deny);
        settings
    }

    fn apply(&mut self, Layer { entry, budgets }: &Layer) {
        fn set<T>(setting: &mut T, value: Option<T>) {
            if let Some(value) = value {
                *setting = value;
            }
        }
        self.budgets.extend(budgets.clone());
        set(&mut self.baseline, entry.baseline);
        set(&mut self.tolerance, entry.tolerance.map(|tolerance| tolerance.0));
        set(&mut self.time, entry.time.map(|time| time.0));
        set(&mut self.timeout, entry.timeout.map(|time| time.0));
        set(&mut self.max_iterations, entry.max_iterations.map(|most| most.get().min(1 << 30)));
        set(&mut self.deny, entry.deny.clone());
        set(&mut self.serial, entry.serial);
        set(&mut self.repeat, entry.repeat);
        set(&mut self.allow, entry.allow.as_ref().map(|reason| Some(reason.get_ref().clone())));
        set(&mut self.skip, entry.skip.as_ref().map(|skip| skip.0.clone()));
    }
}

#[cfg(test)]
mod tests {
    use super::super::config::tests::parse;
    use super::*;
    use crate::model::budget::Budget;
    use crate::model::units::Figure;

    #[test]
    fn later_entries_and_then_flags_override() {
        let config = parse(
            r#"
            defaults = { growth = 1, time = "1s", deny = ["too-slow"] }
            test = [
                { match = "parser::*", growth = "2 B", serial = true, skip = "slow" },
                { match = "parser::?ig", growth = "3 B", skip = false },
                { package = "other", growth = "4 B" },
                { match = "app::api *", repeat = false },
            ]"#,
        )
        .unwrap();
        let limits = Limits {
            time: Some(Duration::from_secs(9)),
            deny: vec![Denial::CannotRepeat],
            ..Limits::default()
        };
        let of = |package, name| {
            Settings::for_test(&config, &limits, package, name, &format!("{package}::api {name}"))
        };
        let growth = |package, name| of(package, name).budgets[&Figure::Growth].clone();
        let big = of("app", "parser::big");
        assert_eq!((big.serial, big.skip, big.repeat), (true, None, false));
        assert_eq!(
            growth("app", "parser::big"),
            Budget { limit: 3, set_at: "heapcheck.toml:5".into() }
        );
        assert_eq!(
            (big.time.as_secs(), big.deny),
            (9, vec![Denial::TooSlow, Denial::CannotRepeat])
        );
        assert_eq!(of("app", "parser::small").skip.as_deref(), Some("slow"));
        assert_eq!(growth("app", "lexer::big").limit, 1);
        assert_eq!((growth("other", "parser::big").limit, of("other", "x").repeat), (4, true));
    }
}
