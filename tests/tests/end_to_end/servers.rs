//! The loops in `examples`, against real servers.

use std::path::Path;

use crate::command::{
    Heapcheck, builds, functions, growth, has_tool, heapcheck, list, sites, text,
};

fn example(name: &str, words: &str) -> Heapcheck {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples").join(name);
    heapcheck(&folder, words).env("CARGO_TARGET_DIR", builds("examples"))
}

/// A verdict at a count of iterations does not depend on the machine's speed.
const LOOP: &str = "loop --test-threads 4 --time 10min --max-iterations 320";

#[test]
fn a_rust_service_fails_on_its_leaking_route_alone() {
    if has_tool("curl --version", "the HTTP service") {
        let outcome = example("http-service", LOOP).exits(1);
        assert_eq!(
            outcome.says("src/main.rs:22 keeps").says("HashMap<u64, String>").verdicts(),
            ["fixed pass", "leaky fail"]
        );
    }
}

#[test]
fn redis_fails_on_new_keys_and_scripts_and_passes_its_slow_log() {
    if has_tool("redis-server --version", "redis") {
        let outcome = example("redis", LOOP).exits(1);
        assert_eq!(
            outcome.verdicts(),
            ["new-key fail", "script-load fail", "set-del pass", "slow-log pass"]
        );
    }
}

#[test]
fn nginx_passes_under_requests_and_reloads() {
    if has_tool("curl --version && PATH=$PATH:/usr/sbin nginx -v", "nginx") {
        let outcome = example("nginx", LOOP).exits(0);
        assert_eq!(outcome.verdicts(), ["reloads pass", "requests pass"]);
        let names = list(&outcome.check("reloads")["processes"]).iter().map(|it| text(&it["name"]));
        assert_eq!(Vec::from_iter(names), ["nginx", "nginx/worker"]);
    }
}

#[test]
fn xvfb_forgets_its_clients_but_leaks_when_it_resets() {
    if has_tool(
        "command -v Xvfb && command -v xterm && command -v twm && command -v xwininfo",
        "the X server",
    ) {
        let outcome =
            example("xterm", "loop --test-threads 2 --time 10min --max-iterations 200").exits(1);
        assert_eq!(outcome.verdicts(), ["server-reset fail", "xterm pass"], "{}", outcome.stderr);
        let reset = outcome.check("server-reset");
        assert!((200.0..270.0).contains(&growth(reset)), "{}", outcome.stderr);
        assert!(sites(reset).flat_map(functions).any(|name| name == "ShmRegisterFuncs"));
    }
}
