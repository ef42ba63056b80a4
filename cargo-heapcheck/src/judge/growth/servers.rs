//! Tests the schedule for loops on whole recordings of real servers.

use super::*;
use crate::model::units::Amount;

fn judged(name: &str) -> GrowthVerdict {
    let path = format!("{}/src/judge/growth/recordings/{name}.csv", env!("CARGO_MANIFEST_DIR"));
    let mut history = History::default();
    for row in std::fs::read_to_string(path).unwrap().lines().skip(1) {
        let fields: Vec<i64> = row.split(',').map(|field| field.trim().parse().unwrap()).collect();
        history.record([(
            SiteId(0),
            Amount { bytes: fields[1], blocks: fields[2] } - history.total.last(),
        )]);
    }
    judge(&history, Bytes(0), Schedule::for_loop(history.iterations), Deadline::Reached)
}

fn verdict(name: &str) -> String {
    match judged(name) {
        GrowthVerdict::Clean(_) => format!("{name} passes"),
        GrowthVerdict::Leak(growth, _) => format!("{name} fails by {:.0} B", growth.total().bytes),
        GrowthVerdict::Undecided(..) | GrowthVerdict::Open(_) => format!("{name} is inconclusive"),
    }
}

#[test]
fn flat_series_pass() {
    let names = [
        "xvfb-xterm-immediate",
        "twm-xterm-immediate",
        "mwm-xterm-settled",
        "redis-set-del-immediate",
        "nginx-master-reload-immediate",
        "python-http-immediate",
    ];
    assert_eq!(names.map(verdict), names.map(|name| format!("{name} passes")));
}

#[test]
fn bounded_series_do_not_fail() {
    assert_eq!(
        ["xvfb-xterm-slow-warmup", "redis-slowlog", "python-http-type-cache", "node-http"]
            .map(verdict),
        [
            "xvfb-xterm-slow-warmup passes",
            "redis-slowlog passes",
            "python-http-type-cache is inconclusive",
            "node-http is inconclusive"
        ]
    );
}

#[test]
fn growing_series_fail_at_about_their_rate() {
    // Tables that are resized add to the cost of an entry.
    let cases = [
        ("xvfb-server-reset", 232.0, 1.0),
        ("mwm-unique-names", 185.0, 1.2),
        ("redis-new-key-immediate", 156.0, 1.2),
        ("redis-script-load", 415.0, 1.2),
    ];
    for (name, bytes, factor) in cases {
        let GrowthVerdict::Leak(growth, _) = judged(name) else { panic!("{}", verdict(name)) };
        assert!((bytes..=bytes * factor).contains(&growth.total().bytes), "{}", verdict(name));
    }
}
