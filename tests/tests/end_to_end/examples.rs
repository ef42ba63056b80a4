//! The loops in `examples`, against real servers.
//!
//! They take long and mostly wait, so they should start early. libtest starts tests by name.

use crate::command::{
    Heapcheck, Outcome, builds, functions, growth, heapcheck, list, repository, sites, text,
};
use crate::project::Project;
use crate::resources::leaks;

/// Time must not decide a verdict, since that would depend on the machine's speed.
fn example(name: &str, words: &str) -> Heapcheck {
    let folder = repository().join("examples").join(name);
    heapcheck(&folder, &format!("loop --test-threads 2 --time 10min {words}"))
        .env("CARGO_TARGET_DIR", builds("examples"))
}

/// A real server may take a harmless step at any time, and then needs more iterations to pass.
fn passing(name: &str, loops: &str) -> Outcome {
    example(name, loops).exits(0)
}

fn failing(name: &str, loops: &str) -> Outcome {
    example(name, &format!("--max-iterations 200 {loops}")).exits(1)
}

#[test]
#[cfg_attr(not(has = "curl"), ignore = "needs curl")]
fn a_rust_service_fails_on_its_leaking_route_alone() {
    assert_eq!(passing("http-service", "fixed").verdicts(), ["fixed pass"]);
    let outcome = example("http-service", "--max-iterations 320 leaky").exits(1);
    outcome.says("src/main.rs:22 keeps").says("HashMap<u64, String>");
    assert!(!outcome.stderr.contains("heapcheck_tracer"), "{}", outcome.stderr);
}

#[test]
#[cfg_attr(not(has = "redis"), ignore = "needs redis-server")]
fn redis_fails_on_new_keys_and_scripts_and_passes_its_slow_log() {
    assert_eq!(passing("redis", "set-del slow-log").verdicts(), ["set-del pass", "slow-log pass"]);
    assert_eq!(
        failing("redis", "new-key script-load").verdicts(),
        ["new-key fail", "script-load fail"]
    );
}

#[test]
#[cfg_attr(not(all(has = "curl", has = "nginx")), ignore = "needs curl and nginx")]
fn nginx_passes_under_requests_and_reloads() {
    let outcome = passing("nginx", "");
    assert_eq!(outcome.verdicts(), ["reloads pass", "requests pass"]);
    let names =
        list(&outcome.check("reloads")["processes"]).iter().map(|process| text(&process["name"]));
    assert_eq!(Vec::from_iter(names), ["nginx", "nginx/worker"]);
    let idle = list(&outcome.check("requests")["idle"]).iter().map(|idle| text(&idle["process"]));
    assert_eq!(Vec::from_iter(idle), ["nginx", "nginx/worker", "nginx/worker"]);
}

#[test]
#[cfg_attr(not(has = "x-server"), ignore = "needs Xvfb, xterm, twm and xwininfo")]
fn xvfb_and_twm_forget_their_clients() {
    assert_eq!(passing("xterm", "xterm").verdicts(), ["xterm pass"]);
}

#[test]
#[cfg_attr(not(has = "x-server"), ignore = "needs Xvfb, xterm, twm and xwininfo")]
fn xvfb_leaks_when_it_resets() {
    let outcome = failing("xterm", "server-reset");
    let reset = outcome.check("server-reset");
    // On some processors Mesa's software renderer, which the server loads, leaks as well.
    let own = sites(reset).filter(|site| site["stack"][0]["module"] == "Xvfb");
    let bytes: f64 = own.map(|site| site["growth"]["bytes"].as_f64().unwrap()).sum();
    assert_eq!(bytes, 104.0, "{}", outcome.stderr);
    assert!(sites(reset).flat_map(functions).any(|name| name == "ShmRegisterFuncs"));
}

/// The highest `figure` among the clients that xrestop listed in an iteration.
fn by_xrestop(project: &Project, iteration: u32, figure: &str) -> f64 {
    let listing = project.read(&format!("xrestop-{iteration:06}"));
    let rows = listing.lines().filter_map(|line| line.split_once(':'));
    let values =
        rows.filter(|(name, _)| name.trim() == figure).map(|(_, value)| value.trim().parse());
    values.map(Result::unwrap).fold(0.0, f64::max)
}

#[test]
#[cfg_attr(
    not(all(has = "x-server", has = "xlib")),
    ignore = "needs Xvfb, xterm, twm, xwininfo, xrestop and libx11-dev"
)]
fn the_window_manager_is_blamed_for_the_growth_of_the_server() {
    let project = Project::copy_of("examples/window-manager");
    let list_clients = "case $HEAPCHECK_ITERATION in 000040|000060) xrestop -b -m 1 > xrestop-$HEAPCHECK_ITERATION; esac";
    project.edit("start-and-kill-xterm", "mkfifo", &format!("{list_clients}\nmkfifo"));
    let outcome = project.heapcheck("loop --time 10min --max-iterations 200").exits(1);
    let check = outcome
        .says("`wm` leaks 1 pixmap per iteration, and with that `server` grows")
        .check("xterm");
    assert_eq!(leaks(check), ["pixmap 1.0 wm.c:20"]);
    assert!(
        outcome.stderr.find("error: wm.c:20").unwrap() < outcome.stderr.find("= cause:").unwrap()
    );
    outcome.says("decorate at wm.c:20").says("in wm.c:20 ← no release");

    let rate =
        |figure| (by_xrestop(&project, 60, figure) - by_xrestop(&project, 40, figure)) / 20.0;
    assert_eq!(rate("pixmaps"), 1.0);
    // The server adds a header and a table entry to the pixels.
    assert!((0.0..512.0).contains(&(growth(check) - rate("pixmap bytes"))), "{}", outcome.stderr);

    project.edit("wm.c", "// XFreePixmap", "XFreePixmap");
    project.heapcheck("loop --time 10min --max-iterations 10000").exits(0);
}
