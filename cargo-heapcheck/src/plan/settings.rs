//! What applies to one check: the defaults, then each matching entry, then the command line.

use super::config::{Config, Layer};
use crate::commands::cli::Limits;
use crate::model::settings::Settings;

pub fn for_test(
    config: &Config,
    limits: &Limits,
    package: &str,
    name: &str,
    full_name: &str,
) -> Settings {
    let entries = config.tests.iter().filter(|test| test.matches(package, name, full_name));
    layered(config, entries.map(|test| &test.layer), limits)
}

pub fn for_loop(config: &Config, limits: &Limits, own: &Layer) -> Settings {
    layered(config, [own].into_iter(), limits)
}

fn layered<'a>(
    config: &'a Config,
    layers: impl Iterator<Item = &'a Layer>,
    limits: &Limits,
) -> Settings {
    let mut settings = Settings::default();
    for layer in [&config.defaults].into_iter().chain(layers) {
        apply(&mut settings, layer);
    }
    set(&mut settings.time, limits.time);
    set(&mut settings.max_iterations, limits.max_iterations);
    settings.deny.extend(&limits.deny);
    settings
}

fn apply(settings: &mut Settings, Layer { entry, budgets }: &Layer) {
    settings.budgets.extend(budgets.clone());
    set(&mut settings.baseline, entry.baseline);
    set(&mut settings.tolerance, entry.tolerance.map(|tolerance| tolerance.0));
    set(&mut settings.time, entry.time.map(|time| time.0));
    set(&mut settings.timeout, entry.timeout.map(|time| time.0));
    set(&mut settings.max_iterations, entry.max_iterations.map(|most| most.get().min(1 << 30)));
    set(&mut settings.deny, entry.deny.clone());
    set(&mut settings.serial, entry.serial);
    set(&mut settings.repeat, entry.repeat);
    set(&mut settings.allow, entry.allow.as_ref().map(|reason| Some(reason.get_ref().clone())));
    set(&mut settings.skip, entry.skip.as_ref().map(|skip| skip.0.clone()));
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}

#[cfg(test)]
mod tests {
    use super::super::config::tests::parse;
    use std::time::Duration;

    use super::*;
    use crate::model::budget::Budget;
    use crate::model::settings::Denial;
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
            for_test(&config, &limits, package, name, &format!("{package}::api {name}"))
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
