//! The loops in `examples`, against real servers.

use std::path::Path;

use crate::command::{
    Heapcheck, Outcome, builds, functions, growth, has_tool, heapcheck, list, sites, text,
};

/// Time must not decide a verdict, since that would depend on the machine's speed.
fn example(name: &str, words: &str) -> Heapcheck {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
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
fn a_rust_service_fails_on_its_leaking_route_alone() {
    if has_tool("curl --version", "the HTTP service") {
        assert_eq!(passing("http-service", "fixed").verdicts(), ["fixed pass"]);
        example("http-service", "--max-iterations 320 leaky")
            .exits(1)
            .says("src/main.rs:22 keeps")
            .says("HashMap<u64, String>");
    }
}

#[test]
fn redis_fails_on_new_keys_and_scripts_and_passes_its_slow_log() {
    if has_tool("redis-server --version", "redis") {
        assert_eq!(
            passing("redis", "set-del slow-log").verdicts(),
            ["set-del pass", "slow-log pass"]
        );
        assert_eq!(
            failing("redis", "new-key script-load").verdicts(),
            ["new-key fail", "script-load fail"]
        );
    }
}

#[test]
fn nginx_passes_under_requests_and_reloads() {
    if has_tool("curl --version && PATH=$PATH:/usr/sbin nginx -v", "nginx") {
        let outcome = passing("nginx", "");
        assert_eq!(outcome.verdicts(), ["reloads pass", "requests pass"]);
        let names = list(&outcome.check("reloads")["processes"]).iter().map(|it| text(&it["name"]));
        assert_eq!(Vec::from_iter(names), ["nginx", "nginx/worker"]);
    }
}

fn has_x_server() -> bool {
    has_tool(
        "command -v Xvfb && command -v xterm && command -v twm && command -v xwininfo",
        "the X server",
    )
}

#[test]
fn xvfb_and_twm_forget_their_clients() {
    if has_x_server() {
        assert_eq!(passing("xterm", "xterm").verdicts(), ["xterm pass"]);
    }
}

#[test]
fn xvfb_leaks_when_it_resets() {
    if has_x_server() {
        let outcome = failing("xterm", "server-reset");
        let reset = outcome.check("server-reset");
        assert!((200.0..270.0).contains(&growth(reset)), "{}", outcome.stderr);
        assert!(sites(reset).flat_map(functions).any(|name| name == "ShmRegisterFuncs"));
    }
}
