//! The real leaks in `fixtures/published` are found, and their fixes pass.

use serde_json::Value;

use crate::command::{builds, fixture, functions, growth, heapcheck, list, sites, text};

#[test]
fn bytes() {
    check("bytes", None);
}

#[test]
fn lru() {
    check("lru", None);
}

#[test]
#[cfg_attr(not(has = "openssl"), ignore = "needs libssl-dev and pkg-config")]
fn openssl() {
    check("openssl", None);
}

#[test]
fn rustreexo() {
    check("rustreexo", None);
}

#[test]
fn unicycle() {
    check("unicycle", None);
}

#[test]
fn fragile() {
    check("fragile", Some("fragile::registry::map_impl::REGISTRY"));
}

#[test]
fn tokio() {
    check("tokio", Some("tokio::signal::registry::globals::GLOBALS"));
}

#[test]
fn triggered() {
    check("triggered", Some("case::STOP"));
}

/// Checks the case `name` of `truth.json`. `root` is the static that holds its leak, if one does.
fn check(name: &str, root: Option<&str>) {
    let cases: Value =
        serde_json::from_str(include_str!("../../fixtures/published/truth.json")).unwrap();
    let case = list(&cases).iter().find(|case| case["case"] == name).unwrap();
    let run = |folder: &Value, status| {
        heapcheck(&fixture("published").join(text(folder)), "test --locked --time 10min")
            .env("CARGO_TARGET_DIR", builds("published"))
            .exits(status)
    };
    let with_bug = run(&case["dirs"][0], 1);
    // Where one package can have both versions, it has both tests.
    let with_fix = case["dirs"].get(1).map(|folder| run(folder, 0));
    assert_eq!(with_fix.as_ref().unwrap_or(&with_bug).check("fixed")["verdict"], "pass");

    let leaks = with_bug.check("leaks");
    assert_eq!(leaks["verdict"], "fail");
    let function = text(&case["site_contains"]);
    assert!(sites(leaks).flat_map(functions).any(|name| name.contains(function)), "{leaks:#}");
    if let Some(expected) = case["rust_type"].as_str() {
        let types = Vec::from_iter(sites(leaks).map(|site| without_paths(text(&site["type"]))));
        assert!(types.iter().any(|name| name.contains(expected)), "{types:?}");
    }
    for site in sites(leaks) {
        assert_eq!(site["reachable"], case["kind"] == "reachable", "{site:#}");
        assert_eq!(site["held_by"][0].as_str(), root, "{site:#}");
    }
    let ratio = growth(leaks) / case["bytes_per_iteration"].as_f64().unwrap();
    let allowed = if case["amortised"] == true { 0.5..=2.0 } else { 1.0..=1.0 };
    assert!(allowed.contains(&ratio), "{ratio}");
}

/// `Rc<Node>` for `alloc::rc::Rc<tree::Node>`.
fn without_paths(name: &str) -> String {
    let words = name.split_inclusive(|sign: char| !sign.is_alphanumeric() && !"_:".contains(sign));
    words.map(|word| word.rsplit("::").next().unwrap()).collect()
}
