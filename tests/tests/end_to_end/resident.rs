//! Resident memory: its parts, why it stays high, and its budget.

use serde_json::Value;

use crate::command::{findings, list, text};
use crate::project::Project;

const MIB: u64 = 1 << 20;

/// Frees 48 MiB below one small block, and prints the kernel's figure. With an argument it trims.
const BURST: &str = r#"
    #include <malloc.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    #include <sys/mman.h>
    #include <unistd.h>
    void *log_line, *table, *untouched;
    void keep_line(void) { log_line = malloc(2000); }
    int main(int count, char **words) {
        void **newest = 0;
        for (int i = 0; i < 48 << 10; i++) {
            void **row = memset(malloc(1008), 1, 1008);
            *row = newest;
            newest = row;
        }
        keep_line();
        for (void **next; newest; newest = next) { next = *newest; free(newest); }
        if (count > 1) malloc_trim(0);
        table = memset(malloc(4 << 20), 1, 4 << 20);
        untouched = calloc(1 << 30, 1);
        memset(mmap(0, 6 << 20, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 6 << 20);
        long pages;
        fscanf(fopen("/proc/self/statm", "r"), "%*ld %ld", &pages);
        printf("%ld", pages * getpagesize());
    }"#;

fn mebibytes(resident: &Value, part: &str) -> u64 {
    resident[part].as_u64().unwrap() / MIB
}

#[test]
fn free_pages_are_told_from_live_blocks_and_the_block_that_pins_them_is_named() {
    let project = Project::empty().with_program("burst", BURST, "-w");
    let outcome = project.heapcheck("run -- ./burst").exits(0);
    let resident = &outcome.processes()[0]["resident"];
    let parts = ["live", "allocator", "mapped", "stacks"].map(|part| mebibytes(resident, part));
    assert!(matches!(parts, [4..=6, 42..=44, 6..=8, 0]), "{resident}");
    project.run("./burst > untraced");
    let (total, untraced) =
        (resident["total"].as_f64().unwrap(), project.read("untraced").parse::<f64>().unwrap());
    assert!((total / untraced - 1.0).abs() < 0.05, "{total} is not {untraced}");
    outcome
        .says("resident memory stays at")
        .says("by 1 block of void* in keep_line")
        .says("malloc_trim(0)");

    project
        .heapcheck("run --resident 32MiB -- ./burst")
        .exits(1)
        .says("over its budget of 32.0 MiB")
        .says("kept by glibc");
    let cured = project.heapcheck("run --resident 32MiB --record heap.db -- ./burst trim").exits(0);
    assert!(findings(&cured.checks()[0]).is_empty(), "{}", cured.stderr);
    let graph = project.heapcheck("show heap.db resident --format json").exits(0).rows();
    assert!(graph.last().unwrap()["bytes"].as_u64().unwrap() > 10 * MIB, "{graph:?}");
}

#[test]
fn a_budget_is_an_error_where_it_cannot_be_measured() {
    let project = Project::empty().with("parent", "sh -c 'kill -9 $$'; true");
    project.heapcheck("run --resident 1GiB -- sh parent").exits(3).says("could not be measured");
}

#[test]
fn a_loop_says_when_resident_memory_grows_and_live_blocks_do_not() {
    let source = "#include <signal.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/mman.h>
        #include <unistd.h>
        char *next;
        void touch(int signal) { next = memset(next, 1, 1 << 20) + (1 << 20); }
        int main(void) {
            next = mmap(0, 1 << 30, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            signal(SIGUSR1, touch);
            fprintf(stderr, \"pid %d\\n\", getpid());
            for (;;) pause();
        }";
    let config = |keys: &str| {
        format!(
            "[loop.touch]\nstep = 'kill -USR1 $SERVER'\niterations = 30\n{keys}
            process = [{{ run = './toucher', ready.output = 'pid (?<SERVER>[0-9]+)\\n' }}]"
        )
    };
    let project = Project::empty().with_program("toucher", source, "");
    let check = |keys: &str| {
        project.write("heapcheck.toml", config(keys));
        project.heapcheck("loop")
    };
    let outcome = check("").exits(0);
    assert_eq!(findings(&outcome.checks()[0]), ["resident"]);
    assert!(
        text(&outcome.checks()[0]["findings"][0]["message"])
            .contains("resident memory has grown from")
    );
    let resident = &outcome.processes()[0]["resident"];
    assert!(
        mebibytes(resident, "mapped") >= 30 && list(&resident["series"]).len() > 8,
        "{resident}"
    );
    check("resident = '20 MiB'").exits(1).says("`resident` is");
}
