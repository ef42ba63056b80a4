//! Builds the tracer as a shared library, for the command to embed.
//!
//! Cargo cannot depend on a `cdylib` on stable, so this runs a cargo of its own on the tracer's
//! source. That build ignores the outer flags: coverage or a sanitizer inside `malloc` would crash.
//! It uses the same versions of the dependencies as the outer build, because the tracer's manifest
//! allows only one version of each.

use std::env;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

const SUPPORTED: [&str; 2] = ["x86_64-unknown-linux-gnu", "aarch64-unknown-linux-gnu"];
const CRATES_IO: &str = "registry+https://github.com/rust-lang/crates.io-index";

fn main() {
    println!("cargo::rustc-check-cfg=cfg(supported)");
    println!("cargo::rerun-if-changed=build.rs");
    let target = variable("TARGET");
    println!("cargo::rustc-env=HEAPCHECK_TARGET={target}");
    if !SUPPORTED.contains(&&*target) {
        return;
    }
    println!("cargo::rustc-cfg=supported");
    let package = PathBuf::from(variable("DEP_HEAPCHECK_TRACER_FOLDER"));
    let source = package.join("src");
    let package_manifest = package.join("Cargo.toml");
    println!("cargo::rerun-if-changed={}", source.display());
    println!("cargo::rerun-if-changed={}", package_manifest.display());
    let versions = Versions::read(&package_manifest);

    let folder = PathBuf::from(variable("OUT_DIR")).join("tracer");
    fs::create_dir_all(&folder).expect("OUT_DIR is writable");
    fs::write(folder.join("Cargo.toml"), manifest(&source.join("lib.rs"), &versions))
        .expect("OUT_DIR is writable");
    fs::write(folder.join("Cargo.lock"), lock_file(&versions)).expect("OUT_DIR is writable");
    build(&folder, &target);
    let library = folder.join("target").join(target).join("release/libheapcheck_tracer.so");
    println!("cargo::rustc-env=HEAPCHECK_TRACER={}", library.display());
}

/// Returns an environment variable that cargo sets for build scripts.
fn variable(name: &str) -> String {
    env::var(name).unwrap_or_else(|error| panic!("cargo should have set {name}: {error}"))
}

/// The exact versions of the tracer's dependencies.
struct Versions {
    gimli: String,
    libc: String,
}

impl Versions {
    fn read(path: &Path) -> Self {
        let manifest = fs::read_to_string(path)
            .unwrap_or_else(|error| panic!("cannot read {}: {error}", path.display()));
        let version_of = |name: &str| match exact_version(&manifest, name) {
            Some(version) => version.to_owned(),
            None => panic!("{} must require {name} as `version = \"=X.Y.Z\"`", path.display()),
        };
        Self { gimli: version_of("gimli"), libc: version_of("libc") }
    }
}

/// Returns the version of a dependency that `manifest` requires with `=`. The dependency may be an
/// inline table, or a table of its own as `cargo package` writes it.
fn exact_version<'a>(manifest: &'a str, name: &str) -> Option<&'a str> {
    let (_, entry) = manifest
        .split_once(&format!("\n{name} = {{"))
        .or_else(|| manifest.split_once(&format!("\n[dependencies.{name}]")))?;
    let (_, rest) = entry.split_once("version = \"")?;
    let (requirement, _) = rest.split_once('"')?;
    requirement.strip_prefix('=')
}

/// Returns a lock file for cargo to complete. Without one it would refuse a version that has been
/// yanked, although the outer build's lock file still allows that version.
fn lock_file(Versions { gimli, libc }: &Versions) -> String {
    format!(
        r#"
version = 4

[[package]]
name = "gimli"
version = "{gimli}"
source = "{CRATES_IO}"

[[package]]
name = "libc"
version = "{libc}"
source = "{CRATES_IO}"
"#
    )
}

/// Returns the manifest of a shared library whose crate root is `root`.
fn manifest(root: &Path, Versions { gimli, libc }: &Versions) -> String {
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
gimli = {{ version = "={gimli}", default-features = false, features = ["read-core"] }}
libc = {{ version = "={libc}", default-features = false }}

[profile.release]
codegen-units = 1
lto = true
panic = "abort"
"#
    )
}

/// Runs cargo on the manifest in `folder`.
fn build(folder: &Path, target: &str) {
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
        // The compiler's own routines name this function, and no exception passes through them.
        "-Clink-arg=-Wl,--defsym=rust_eh_personality=0",
        // The command renames exports, and this table is simple to make anew.
        "-Clink-arg=-Wl,--hash-style=sysv",
    ];
    // The working directory stays, so that vendored sources in `.cargo/config.toml` apply.
    let status = cargo
        .args(["rustc", "--release", "--offline", "--target", target])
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
