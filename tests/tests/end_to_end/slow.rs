//! Tests that take long, mostly for compiling. `.ci/run` leaves them to `.ci/slow`.

use crate::allocators::{require_exact, require_exact_in_traced};
use crate::builds::{LINE, measure, with_profile};

#[test]
fn jemalloc_in_a_traced_is_exact_and_counted_once() {
    require_exact_in_traced("jemalloc", "traced-jemalloc");
}

fn require_exact_in_every_build(feature: &str) {
    for lto in [None, Some("false"), Some("fat")] {
        require_exact(feature, lto);
    }
}

#[test]
fn jemalloc_is_exact_in_every_build() {
    require_exact_in_every_build("jemalloc");
}

#[test]
fn jemalloc_in_place_of_malloc_is_exact_in_every_build() {
    require_exact_in_every_build("jemalloc-as-malloc");
}

#[test]
fn snmalloc_is_exact_in_every_build() {
    require_exact_in_every_build("snmalloc");
}

#[test]
#[cfg_attr(not(has = "tcmalloc"), ignore = "needs gperftools")]
fn tcmalloc_is_exact_in_every_build() {
    require_exact_in_every_build("tcmalloc");
}

#[test]
fn mimalloc_is_exact_with_optimisation() {
    require_exact("mimalloc", Some("false"));
    require_exact("mimalloc", Some("fat"));
}

#[test]
fn link_time_optimisation_keeps_the_line() {
    measure(with_profile("opt-level = 3\nlto = 'fat'").heapcheck("test")).says(LINE);
}

#[test]
fn a_stripped_binary_with_link_time_optimisation_is_exact() {
    let project = with_profile("strip = true\nopt-level = 3\nlto = 'thin'");
    measure(project.heapcheck("test")).says("there is no debug info");
}

#[test]
#[cfg_attr(not(has = "attaching"), ignore = "needs the right to attach to a process")]
fn a_busy_process_survives_500_attachments() {
    crate::watch::survives_attachments(500);
}

#[test]
#[cfg_attr(
    not(all(has = "curl", has = "x-server")),
    ignore = "needs curl, Xvfb, xterm, twm, xwininfo and libx11-dev"
)]
fn each_excerpt_whose_figures_vary_is_like_what_its_command_prints() {
    crate::manual::require_real_excerpts(true);
}
