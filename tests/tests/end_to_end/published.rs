//! The real leaks in `fixtures/published` are found, and their fixes pass.

use serde_json::Value;

use crate::command::{
    builds, fixture, functions, growth, heapcheck, isolated, list, sites, skip, text,
};

#[test]
fn every_leak_fails_and_every_fix_passes() {
    let cases: Value =
        serde_json::from_slice(&std::fs::read(fixture("published/truth.json")).unwrap()).unwrap();
    let has_openssl =
        isolated("pkg-config").arg("openssl").status().is_ok_and(|status| status.success());
    for case in list(&cases) {
        if case["case"] == "openssl" && !has_openssl {
            skip("the leak in the openssl crate, which needs libssl-dev and pkg-config");
            continue;
        }
        let outcomes: Vec<_> = (list(&case["dirs"]).iter().zip([1, 0]))
            .map(|(folder, status)| {
                let folder = fixture("published").join(text(folder));
                heapcheck(&folder, "test --locked --time 10min")
                    .env("CARGO_TARGET_DIR", builds("published"))
                    .exits(status)
            })
            .collect();
        let (leaks, fixed) = (outcomes[0].check("leaks"), outcomes.last().unwrap().check("fixed"));
        assert_eq!((text(&leaks["verdict"]), text(&fixed["verdict"])), ("fail", "pass"), "{case}");
        assert!(
            sites(leaks)
                .flat_map(functions)
                .any(|name| name.contains(text(&case["site_contains"]))),
            "{case}"
        );
        if let Some(expected) = case["rust_type"].as_str() {
            let without_paths = |name: &str| {
                let words =
                    name.split_inclusive(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
                words.map(|word| word.rsplit("::").next().unwrap()).collect::<String>()
            };
            let types: Vec<String> =
                sites(leaks).map(|site| without_paths(text(&site["type"]))).collect();
            assert!(types.iter().any(|name| name.contains(expected)), "{types:?}: {case}");
        }
        let is_reachable = case["kind"] == "reachable";
        assert!(sites(leaks).all(|site| site["reachable"] == is_reachable), "{leaks:#}");
        let root = match text(&case["case"]) {
            "fragile" => "fragile::registry::map_impl::REGISTRY",
            "tokio" => "tokio::signal::registry::globals::GLOBALS",
            "triggered" => "case::STOP",
            _ => "",
        };
        assert!(sites(leaks).all(|site| text(&site["held_by"][0]) == root), "{leaks:#}");
        let ratio = growth(leaks) / case["bytes_per_iteration"].as_f64().unwrap();
        assert!(
            if case["amortised"] == true { (0.5..=2.0).contains(&ratio) } else { ratio == 1.0 },
            "{ratio}: {case}"
        );
    }
}
