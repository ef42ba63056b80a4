//! Tells the user's code from dependencies and from the runtime, and shortens its paths.

#![forbid(unsafe_code)]

use std::path::{Component, Path, PathBuf};

use heapcheck_tracer::protocol::TRACER_SUFFIX;

use crate::model::stack::Origin;
use crate::model::std_internals::{
    INSTALLED_RUNTIME_FOLDERS, LIBTEST_LIBRARY_PREFIX, RUNTIME_PREFIXES, STD_LIBRARY_PREFIX,
    STD_RELATIVE_FOLDER, is_runtime_source,
};

/// How the file name of glibc's dynamic loader begins.
pub const LOADER_PREFIX: &str = "ld-linux";

/// How the file name of glibc itself begins.
pub const LIBC_PREFIX: &str = "libc.so";

/// How the file name of glibc's library for threads begins, which it has had until 2.34.
pub const PTHREAD_PREFIX: &str = "libpthread.so";

/// How the file names of the runtime's libraries begin.
const RUNTIME_MODULES: [&str; 9] = [
    LIBC_PREFIX,
    PTHREAD_PREFIX,
    "libdl.so",
    LOADER_PREFIX,
    STD_LIBRARY_PREFIX,
    LIBTEST_LIBRARY_PREFIX,
    "libstdc++.so",
    "libc++.so",
    "libgcc_s.so",
];
/// The files that cargo leaves in the folder of a package that it has downloaded or vendored.
const DEPENDENCY_MARKERS: [&str; 2] = [".cargo-ok", ".cargo-checksum.json"];
const DEPENDENCY_FOLDERS: [&str; 3] = ["/registry/src/", "/git/checkouts/", "/vendor/"];
const SYSTEM_FOLDERS: [&str; 2] = ["/usr/include", "/usr/lib"];

/// Whether a file name is that of one of the runtime's libraries, or of the tracer.
pub fn is_runtime_module(name: &str) -> bool {
    RUNTIME_MODULES.iter().any(|prefix| name.starts_with(prefix)) || name.ends_with(TRACER_SUFFIX)
}

/// Tells whose code a frame is. `file` is a path as [`shorten`] returns it.
pub fn origin(module: &str, function: &str, file: Option<&str>, root: &Path) -> Origin {
    let is_start_up =
        matches!(function, "_start" | "_init") || (function == "main" && file.is_none());
    let is_heapcheck = function.trim_start_matches('<').starts_with("heapcheck::")
        || file.is_some_and(|file| Path::new(file).ends_with("heapcheck.h"));
    if is_runtime_module(module)
        || is_start_up
        || is_heapcheck
        || function.starts_with("libtest_mimic::")
    {
        return Origin::Runtime;
    }
    match file {
        Some(file) => origin_of_file(file, root),
        None => origin_of_function(function),
    }
}

fn origin_of_function(function: &str) -> Origin {
    let function = function.trim_start_matches(['<', '&']);
    let is_runtime = RUNTIME_PREFIXES.iter().any(|prefix| function.starts_with(prefix));
    if is_runtime { Origin::Runtime } else { Origin::Library }
}

fn origin_of_file(file: &str, root: &Path) -> Origin {
    let with_slash = format!("/{file}");
    let is_within = |folders: &[&str]| folders.iter().any(|folder| with_slash.contains(folder));
    let exists = root.join(file).exists();
    // Below the root, a folder's name proves nothing: a package may well be called `registry`.
    if exists && Path::new(file).is_relative() && !is_within(&INSTALLED_RUNTIME_FOLDERS) {
        let mut folders =
            Path::new(file).ancestors().skip(1).filter(|folder| *folder != Path::new(""));
        let is_foreign = folders.any(|folder| holds_dependency(&root.join(folder), root));
        if is_foreign { Origin::Library } else { Origin::User }
    } else if is_runtime_source(&with_slash) || (file.starts_with(STD_RELATIVE_FOLDER) && !exists) {
        Origin::Runtime
    } else if is_within(&DEPENDENCY_FOLDERS)
        || SYSTEM_FOLDERS.iter().any(|folder| Path::new(file).starts_with(folder))
        || !exists
    {
        Origin::Library
    } else {
        Origin::User
    }
}

/// Whether a folder below `root` has other people's code: a package that cargo has put there, or a
/// `vendor` folder at the top of the project or of a package, unless that is a package itself.
fn holds_dependency(folder: &Path, root: &Path) -> bool {
    let is_package = |folder: &Path| folder.join("Cargo.toml").exists();
    let is_at_top = || folder.parent().is_some_and(|parent| parent == root || is_package(parent));
    DEPENDENCY_MARKERS.iter().any(|marker| folder.join(marker).exists())
        || (folder.ends_with("vendor") && is_at_top() && !is_package(folder))
}

/// Returns the path below `root` of a file whose path `--remap-path-prefix` has changed, if it is
/// one. `alias` is what the debug info calls the folder in which cargo ran the compiler.
pub fn undo_remapping(file: &str, alias: &Path, root: &Path) -> Option<String> {
    let relative = Path::new(file).strip_prefix(alias).ok()?;
    let is_remapped = !root.join(file).exists() && root.join(relative).is_file();
    is_remapped.then(|| shorten(&relative.to_string_lossy(), root))
}

/// Whether a module may have been built from the sources in `root`: it lies below that, or in a
/// target folder of cargo's. An installed program can have a `src/main.rs` of its own.
pub fn may_be_built_from(module: &Path, root: &Path) -> bool {
    (root.parent().is_some() && module.starts_with(root))
        || module.ancestors().skip(1).any(|folder| folder.join(".cargo-lock").exists())
}

/// Removes `.` and `..` from a path, and makes it relative to `root` if it lies below that.
pub fn shorten(file: &str, root: &Path) -> String {
    let mut plain = PathBuf::new();
    for component in Path::new(file).components() {
        match component {
            Component::CurDir => {}
            Component::ParentDir if plain.file_name().is_some() => {
                plain.pop();
            }
            other => plain.push(other),
        }
    }
    // Every path lies below `/`, and is clearer whole.
    if root.parent().is_some()
        && let Ok(relative) = plain.strip_prefix(root)
    {
        return relative.to_string_lossy().into_owned();
    }
    plain.to_string_lossy().into_owned()
}

/// Returns a file's name, without the hash that cargo adds to a test binary's. The files of an
/// older glibc, such as `libc-2.28.so`, are named like the links to them.
pub fn module_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    match name.rsplit_once('-') {
        Some((stem, hash))
            if hash.len() == 16 && hash.bytes().all(|byte| byte.is_ascii_hexdigit()) =>
        {
            stem.to_owned()
        }
        Some(("ld", version)) if version.starts_with("2.") => format!("{LOADER_PREFIX}.so"),
        Some((stem @ ("libc" | "libpthread" | "libdl"), version)) if version.starts_with("2.") => {
            format!("{stem}.so")
        }
        _ => name.into_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_source_that_the_user_can_edit_is_theirs() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let of = |function, file: Option<&str>| origin("app", function, file, root);
        assert_eq!(of("test::mine", Some("src/lib.rs")), Origin::User);
        assert_eq!(
            of("lru::put", Some("/home/a/.cargo/registry/src/x/lru-1.0.0/src/lib.rs")),
            Origin::Library
        );
        assert_eq!(of("built_elsewhere", Some("src/absent.c")), Origin::Library);
        assert_eq!(
            of("push", Some("/rustc/59807616/library/alloc/src/vec/mod.rs")),
            Origin::Runtime
        );
        assert_eq!(
            of("<alloc::string::String as core::clone::Clone>::clone", None),
            Origin::Runtime
        );
        assert_eq!(of("app::open", None), Origin::Library);
    }

    #[test]
    fn std_is_the_runtime_wherever_it_was_built() {
        let of = |file| origin_of_file(file, Path::new("/w"));
        for file in [
            "/usr/src/rustc-1.85.0/library/alloc/src/raw_vec.rs",
            "/usr/src/rustc-1.85.0/vendor/hashbrown-0.15.2/src/raw/mod.rs",
            "/builddir/build/BUILD/rust-1.90.0-build/rustc-1.90.0-src/library/test/src/lib.rs",
            "/build/rustc-Xy12/rustc-1.75.0+dfsg0ubuntu1/library/std/src/rt.rs",
            "/home/a/rust/library/core/src/ops/function.rs",
        ] {
            assert_eq!(of(file), Origin::Runtime, "{file}");
        }
        for file in [
            "/home/a/.cargo/registry/src/x/rustc-hash-2.1.0/src/lib.rs",
            "/home/a/books/library/shelves/src/lib.rs",
        ] {
            assert_eq!(of(file), Origin::Library, "{file}");
        }
    }

    #[test]
    fn below_the_root_a_folders_name_does_not_make_code_foreign() {
        let root = tempfile::TempDir::new().unwrap();
        let create = |file| crate::os::files::create(&root.path().join(file), "").unwrap();
        let markers = [
            ".cargo-ok",
            "app/Cargo.toml",
            "crates/Cargo.toml",
            "crates/vendor/Cargo.toml",
            "third-party/lru/.cargo-checksum.json",
            ".cargo/registry/src/index/lru-1.0.0/.cargo-ok",
        ];
        markers.into_iter().for_each(create);
        let cases = [
            ("src/vendor/mod.rs", Origin::User),
            ("src/rustc/mod.rs", Origin::User),
            ("crates/vendor/src/lib.rs", Origin::User),
            ("crates/registry/src/lib.rs", Origin::User),
            ("vendor/zlib/inflate.c", Origin::Library),
            ("app/vendor/zlib/inflate.c", Origin::Library),
            ("third-party/lru/src/lib.rs", Origin::Library),
            (".cargo/registry/src/index/lru-1.0.0/src/lib.rs", Origin::Library),
            (".rustup/lib/rustlib/src/rust/library/alloc/src/boxed.rs", Origin::Runtime),
        ];
        for (file, expected) in cases {
            create(file);
            assert_eq!(origin_of_file(file, root.path()), expected, "{file}");
        }
    }

    #[test]
    fn only_a_path_below_the_roots_alias_is_mapped_back() {
        let root = Path::new(env!("CARGO_MANIFEST_DIR"));
        let undo = |file, alias| undo_remapping(file, Path::new(alias), root);
        assert_eq!(undo("/alias/src/lib.rs", "/alias").as_deref(), Some("src/lib.rs"));
        assert_eq!(undo("alias/src/lib.rs", "alias").as_deref(), Some("src/lib.rs"));
        assert_eq!(undo("/alias/src/absent.rs", "/alias"), None);
        assert_eq!(undo("/deps/lru-1.0.0/src/lib.rs", "/alias"), None);
        assert!(!may_be_built_from(Path::new("/usr/bin/rg"), root));
    }

    #[test]
    fn start_up_code_and_the_runtimes_libraries_are_the_runtime() {
        let of = |module, function| origin(module, function, None, Path::new("/w"));
        assert_eq!(of("libc.so.6", "strdup"), Origin::Runtime);
        for file in ["/lib64/libc-2.28.so", "/lib64/ld-2.28.so", "/lib64/libpthread-2.28.so"] {
            assert!(is_runtime_module(&module_name(Path::new(file))), "{file}");
        }
        assert_eq!(of("app", "_start"), Origin::Runtime);
        assert_eq!(of("libcrypto.so.3", "CRYPTO_malloc"), Origin::Library);
    }

    #[test]
    fn only_cargos_hash_is_cut_from_a_modules_name() {
        assert_eq!(module_name(Path::new("/w/deps/my-app-0123456789abcdef")), "my-app");
        assert_eq!(module_name(Path::new("/usr/bin/redis-server")), "redis-server");
    }

    #[test]
    fn paths_are_relative_only_below_the_root() {
        assert_eq!(shorten("/w/app/./tests/../src/a.rs", Path::new("/w/app")), "src/a.rs");
        assert_eq!(shorten("/w/app/../tests/a.rs", Path::new("/w/app")), "/w/tests/a.rs");
        assert_eq!(shorten("/w/a.rs", Path::new("/")), "/w/a.rs");
    }
}
