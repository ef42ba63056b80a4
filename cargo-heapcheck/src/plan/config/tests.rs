//! Tests what the user is told about a wrong `heapcheck.toml`.

use anyhow::Result;

use super::{Config, FILE_NAME};
use crate::fuzz::mutants;
use crate::judge::rules::{BlockFacts, Matcher};
use crate::model::error::UsageError;
use crate::model::stack::tests::stack;
use crate::plan::source::Source;

pub fn parse(text: &str) -> Result<Config> {
    Config::parse(&Source::new(FILE_NAME.into(), text.to_owned()))
}

#[test]
fn mistakes_are_shown_where_they_are() {
    let files = [
        "[defaults]\ngrwoth = 0",
        "[default]",
        "[defaults]\ncolour = 1",
        "[defaults]\ngrowth = \"64 bites\"",
        "[defaults]\ngrowth = -1",
        "[defaults]\ntime = 30",
        "[defaults]\ndeny = [\"to-slow\"]",
        "[defaults]\nmatch = \"*\"",
        "[[test]]\nserial = true",
        "[[test]]\nmatch = \"a|b\"",
        "[[test]]\nmatch = \"a\"\nskip = true",
        "[[test]]\nmatch = \"a",
        "[defaults]\npeek = 1",
        "[defaults]\nallocations = \"2 MiB\"",
        "[defaults]\ntolerance = 5",
        "[[type]]\nname = \"Row\"",
        "[[type]]\nname = \"Row\"\nstack = [\"a\", \"..\"]",
        "[[type]]\nname = \"Row\"\nstack = [\"^app::.*\"]",
        "[[type]]\nname = \"Row\"\nstack = [\"app::[a\"]",
        "[[allow]]\nstack = [\"...\"]\nreason = \"old\"",
        "[[allow]]\ntype = \"Row\"",
        "[[allow]]\nreason = \"old\"",
        "[import]\ntypes = [\"absent.dat\"]",
        "[import]\ntypes = \"types.dat\"",
        "[test]\nmatch = \"a\"",
        "[loop.a]\nwarmup = 1",
        "[loop.a]\nstep = \"true\"",
        "[loop.a]\nstep = \"true\"\n[[loop.a.process]]\nrun = \"a\"\nbin = \"b\"",
        "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\" }, { run = \"a\" }]",
        "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\", ready.output = \"(\" }]",
        "[loop.a]\nstep = \"true\"\nprocess = [{ run = \"a\", ready.port = 70000 }]",
        "[loop.a]\nsettle = { queit = \"1s\" }",
        "[[resource]]\nname = \"a\"\nacquire = { function = \"f\", handle = \"return\" }",
        "[[resource]]\nname = \"a\"\nacquire = { function = \"f\", handle = \"rax\" }\nrelease = [{ function = \"g\", handle = \"arg0\" }]",
        "[[resource]]\nname = \"a\"\nacquire = { function = \"malloc\", handle = \"return\" }\nrelease = { function = \"free\", handle = \"arg0\" }",
        "[[resource]]\nname = \"a\"\nacquire = { funtcion = \"f\" }",
        "[[resource]]\nname = \"fds\"\ngrowth = \"1 B\"",
        "[import]\nresources = [\"gtk\"]",
    ];
    let errors: Vec<String> =
        files.iter().map(|text| parse(text).err().unwrap().to_string()).collect();
    insta::assert_snapshot!(errors.join("\n\n"));
}

#[test]
fn a_mistake_far_along_a_line_is_placed_too() {
    let error = parse(&format!("{}a = 1", " ".repeat(70_000))).err().unwrap();
    assert!(error.to_string().contains("heapcheck.toml:1:70001"));
}

#[test]
fn a_damaged_file_is_refused_with_a_place_or_can_be_applied() {
    let samples = [
        "[defaults]\ngrowth = '1 B'\ntime = '2 s'\ntolerance = '5%'\ndeny = ['lost']\nmax-iterations = 9",
        "[[test]]\nmatch = 'a::*'\npackage = 'app'\nallocations = 5\nskip = 'slow'",
        "[[type]]\nname = 'Vec<app::Row>'\nstack = ['app::open', '...', '<A as B>::c*']\nlive = 1",
        "[[allow]]\ntype = 'Box<*>'\nstack = ['app::*']\nreason = 'old'",
        "[loop.a]\nstep = 'b'\nenv.A = 'b'\nidle.cpu = '1%'\nprocess = [{ run = 'A=b \"c d\" e', ready.port = 80 }]",
        "[loop.a]\nstep = 'b'\n[[loop.a.process]]\nbin = 'c'\nargs = ['d']\nready.output = '^(?<E>.)$'",
        "[[resource]]\nname = 'a'\nacquire = { function = 'f', handle = '*arg1', stack-words = 2 }\n\
     release = [{ function = 'g', handle = 'arg0', success = 0 }]",
    ];
    for sample in samples {
        parse(sample).unwrap();
    }
    let stack = stack(&["app::open@a.rs:1", "<A as B>::c@a.rs:2"]);
    mutants(&samples, |text| match parse(text) {
        Ok(Config { rules, .. }) => {
            assert!(
                !Matcher::new(&rules)
                    .classify(&stack, &BlockFacts::default())
                    .type_name
                    .name
                    .is_empty()
            )
        }
        Err(error) => {
            assert!(error.is::<UsageError>() && error.to_string().contains("--> heapcheck.toml:"))
        }
    });
}
