//! Finds out which tools and privileges the tests have, so that libtest reports a test that lacks
//! one as ignored. Each requirement that is met becomes a `cfg(has = "NAME")`.

use std::process::Command;

/// Each requirement's name, and a shell command that succeeds if it is met.
const REQUIREMENTS: &[(&str, &str)] = &[
    ("actionlint", "actionlint -version"),
    ("attaching", "[ $(id -u) = 0 ] || ! grep -s '[1-3]' /proc/sys/kernel/yama/ptrace_scope"),
    ("cargo-insta", "cargo insta --version"),
    ("cargo-nextest", "cargo nextest --version"),
    ("chromedriver", "chromedriver --version"),
    ("curl", "curl --version"),
    ("debug-folder", "test -d /usr/lib/debug"),
    ("go", "go version"),
    ("jemalloc", "gcc -print-file-name=libjemalloc.so.2 | grep ^/"),
    ("jemalloc-archive", "gcc -print-file-name=libjemalloc_pic.a | grep ^/"),
    ("jsonschema", "/usr/bin/python3 -c 'import jsonschema'"),
    ("ld-zstd", "ld --help | grep zstd"),
    ("mounts", "unshare --mount true"),
    ("nginx", "PATH=$PATH:/usr/sbin nginx -v"),
    ("nightly", "RUSTUP_AUTO_INSTALL=0 rustc +nightly --version"),
    ("openssl", "pkg-config openssl"),
    ("python", "python3 --version"),
    ("redis", "redis-server --version"),
    ("root", "setpriv --reuid 65534 true"),
    ("strace", "strace -V"),
    ("tcmalloc", "gcc -print-file-name=libtcmalloc.so | grep ^/"),
    ("tmux", "tmux -V"),
    ("valgrind", "valgrind --version"),
    ("x-server", "command -v Xvfb && command -v xterm && command -v twm && command -v xwininfo"),
    ("xlib", "pkg-config x11 && command -v xrestop"),
];

fn main() {
    println!("cargo::rerun-if-env-changed=PATH");
    println!("cargo::rerun-if-env-changed=USER");
    for (name, probe) in REQUIREMENTS {
        println!("cargo::rustc-check-cfg=cfg(has, values(\"{name}\"))");
        let output = Command::new("sh").args(["-c", probe]).output();
        if output.is_ok_and(|output| output.status.success()) {
            println!("cargo::rustc-cfg=has=\"{name}\"");
        } else {
            // Cargo takes a file that does not exist as changed, so the next build probes again.
            println!("cargo::rerun-if-changed=missing-{name}");
        }
    }
}
