//! `cargo heapcheck run`.

use super::pin;
use crate::project::Project;

fn project() -> Project {
    Project::empty().with_program("app", include_str!("../../../fixtures/runs/app.c"), "-w")
}

#[test]
fn live_and_lost_blocks() {
    let project = project();
    pin("runs-live", project.heapcheck("run -- ./app"), 0);
    pin("runs-lost", project.heapcheck("run -- ./app lose"), 0);
    pin("runs-lost-denied", project.heapcheck("run --deny lost -- ./app lose"), 1);
    project.write("heapcheck.toml", "allow = [{ stack = ['lose'], reason = 'known' }]");
    pin("runs-lost-allowed", project.heapcheck("run --deny lost -- ./app lose"), 0);
}

#[test]
fn budgets() {
    let project = project();
    let words = "run --live 99 --peak 1099 --allocated 1099 --allocations 1 -- ./app";
    pin("runs-budgets", project.heapcheck(words), 1);
    pin("runs-several-processes", project.heapcheck("run --live 100 -- ./app fork lose"), 1);
}

#[test]
fn a_program_that_fails() {
    let project = project();
    pin("runs-failing", project.heapcheck("run -- ./app fail"), 3);
    pin("runs-failing-over-budget", project.heapcheck("run --live 99 -- ./app fail"), 1);
    pin("runs-killed-child", project.heapcheck("run -- ./app fork kill"), 0);
    pin("runs-killed-child-denied", project.heapcheck("run --deny lost -- ./app fork kill"), 3);
}

#[test]
fn a_program_that_cannot_be_traced() {
    let project = project().with_program("static", "int main(void) { return 0; }", "-static");
    pin("runs-static", project.heapcheck("run -- ./static"), 3);
    pin("runs-static-child", project.heapcheck("run -- ./app fork exec"), 3);
    pin("runs-absent", project.heapcheck("run -- absent-program"), 3);
}
