//! Builds the tracer as a shared library, for the command to embed.
//!
//! Cargo cannot depend on a `cdylib` on stable, so this runs a cargo of its own on the tracer's
//! source. That build ignores the outer flags: coverage or a sanitizer inside `malloc` would crash.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const TARGET: &str = "x86_64-unknown-linux-gnu";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(supported)");
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-env=HEAPCHECK_TARGET={}", variable("TARGET"));
    if variable("TARGET") != TARGET {
        return;
    }
    println!("cargo::rustc-cfg=supported");
    let source = Path::new(&variable("DEP_HEAPCHECK_TRACER_FOLDER")).join("src");
    println!("cargo::rerun-if-changed={}", source.display());

    let folder = PathBuf::from(variable("OUT_DIR")).join("tracer");
    fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    fs::write(folder.join("Cargo.toml"), manifest(&source.join("lib.rs")))
        .expect("OUT_DIR is writable");
    build(&folder);
    let library = folder.join("target").join(TARGET).join("release/libheapcheck_tracer.so");
    println!("cargo::rustc-env=HEAPCHECK_TRACER={}", library.display());
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("cargo should have set {name}: {error}"))
}

fn manifest(root: &Path) -> String {
    let root = root.display().to_string().replace('\\', "\\\\").replace('"', "\\\"");
    format!(
        r#"
[package]
name = "heapcheck-tracer"
edition = "2024"

[workspace]

[lib]
path = "{root}"
crate-type = ["cdylib"]

[dependencies]
gimli = {{ version = "0.34", default-features = false, features = ["read-core"] }}
libc = {{ version = "0.2.170", default-features = false }}

[profile.release]
codegen-units = 1
lto = true
panic = "abort"
"#
    )
}

fn build(folder: &Path) {
    let mut cargo = Command::new(variable("CARGO"));
    let inherited = ["CARGO_PROFILE_", "CARGO_BUILD_", "CARGO_FEATURE_", "CARGO_CFG_", "CLIPPY_"];
    for (name, _) in env::vars_os() {
        if inherited.iter().any(|prefix| name.to_string_lossy().starts_with(prefix)) {
            cargo.env_remove(name);
        }
    }
    let flags = [
        // A C++ exception passes through `operator new`, and the tracer unwinds its own frames.
        "-Cforce-unwind-tables=yes",
        // Binding lazily would enter the loader from a hook.
        "-Clink-arg=-Wl,-z,now",
        // The hooks call each other, whatever the program defines.
        "-Clink-arg=-Wl,-Bsymbolic",
        // The command renames exports, and this table is simple to make anew.
        "-Clink-arg=-Wl,--hash-style=sysv",
    ];
    // The working directory stays, so that vendored sources in `.cargo/config.toml` apply.
    let status = cargo
        .args(["rustc", "--release", "--offline", "--target", TARGET])
        .arg("--manifest-path")
        .arg(folder.join("Cargo.toml"))
        .arg("--target-dir")
        .arg(folder.join("target"))
        .args(["--", "--cfg=preload", "--check-cfg=cfg(preload)"])
        .env("CARGO_BUILD_BUILD_DIR", folder.join("target"))
        .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
        .env("RUSTC_WRAPPER", "")
        .env("RUSTC_WORKSPACE_WRAPPER", "")
        .status()
        .expect("cargo can be started");
    assert!(status.success(), "building the tracer failed; cargo's messages are above");
}
