//! Works out the settings of one check: the defaults, then each matching entry, then the flags.

use std::time::Duration;

use super::config::{Config, Layer};
use crate::model::settings::{Denial, Settings};
use crate::model::units::Iteration;

/// The settings that the command line gives to every check.
#[derive(Default)]
pub struct Overrides {
    pub time: Option<Duration>,
    pub min_iterations: Option<Iteration>,
    pub max_iterations: Option<Iteration>,
    /// These are denied in addition to what `heapcheck.toml` denies.
    pub deny: Vec<Denial>,
    pub shows_figures: bool,
    /// The flags with which another invocation gets the same settings.
    pub flags: Vec<String>,
}

/// Returns a test's settings. `name` is the test's own; `full_name` has its binary's id in front.
pub fn for_test(
    config: &Config,
    overrides: &Overrides,
    package: &str,
    name: &str,
    full_name: &str,
) -> Settings {
    let entries = config.tests.iter().filter(|entry| entry.matches(package, name, full_name));
    let settings = combine(config, entries.map(|entry| &entry.layer), overrides);
    Settings { shows_figures: overrides.shows_figures, ..settings }
}

/// Returns the settings of the loop whose own keys are in `layer`.
pub fn for_loop(config: &Config, overrides: &Overrides, layer: &Layer) -> Settings {
    combine(config, [layer], overrides)
}

fn combine<'a>(
    config: &Config,
    layers: impl IntoIterator<Item = &'a Layer>,
    overrides: &Overrides,
) -> Settings {
    let mut settings = Settings::default();
    config.defaults.apply_to(&mut settings);
    for layer in layers {
        layer.apply_to(&mut settings);
    }
    settings.time = overrides.time.unwrap_or(settings.time);
    settings.time_can_stretch &= overrides.time.is_none();
    settings.min_iterations = overrides.min_iterations.unwrap_or(settings.min_iterations);
    settings.max_iterations = overrides.max_iterations.unwrap_or(settings.max_iterations);
    settings.deny.extend(&overrides.deny);
    settings
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::budget::Budget;
    use crate::model::units::Figure;
    use crate::plan::config::tests::parse;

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
        let overrides = Overrides {
            time: Some(Duration::from_secs(9)),
            deny: vec![Denial::CannotRepeat],
            ..Overrides::default()
        };
        let settings = |package, name| {
            for_test(&config, &overrides, package, name, &format!("{package}::api {name}"))
        };
        let growth = |package, name| settings(package, name).budgets[&Figure::Growth].clone();
        let big = settings("app", "parser::big");
        assert_eq!((big.serial, big.skip, big.repeat), (true, None, false));
        assert_eq!(
            growth("app", "parser::big"),
            Budget { limit: 3, set_at: "heapcheck.toml:5".into() }
        );
        assert_eq!(
            (big.time.as_secs(), big.deny),
            (9, vec![Denial::TooSlow, Denial::CannotRepeat])
        );
        assert_eq!(settings("app", "parser::small").skip.as_deref(), Some("slow"));
        assert_eq!(growth("app", "lexer::big").limit, 1);
        assert_eq!(
            (growth("other", "parser::big").limit, settings("other", "x").repeat),
            (4, true)
        );
    }
}
