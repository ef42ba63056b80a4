//! What helps with typing: completion in a shell, and the schema in an editor.

use crate::command::{PROGRAM, isolated, repository};
use crate::project::Project;

/// Debian's, which sees the modules that Debian's packages install.
const PYTHON: &str = "/usr/bin/python3";

const VALIDATE: &str = "
import json, jsonschema, sys
schema = json.load(open('schema.json'))
jsonschema.Draft7Validator.check_schema(schema)
for text in sys.argv[1:]:
    print(jsonschema.Draft7Validator(schema).is_valid(json.loads(text)))";

/// Calls the function that bash has for the line's command, as Tab does.
const PRESS_TAB: &str = r#"
IFS=, read -ra COMP_WORDS <<< "${1// /,},"
COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
[[ $(complete -p "${COMP_WORDS[0]}") =~ -F\ ([^ ]+) ]]
"${BASH_REMATCH[1]}" "${COMP_WORDS[0]}" "${COMP_WORDS[COMP_CWORD]}" "${COMP_WORDS[COMP_CWORD - 1]}"
echo "${COMPREPLY[*]}""#;

const CARGOS_OWN: &str = "_cargo() { COMPREPLY=(\"cargo's $2\"); }; complete -F _cargo cargo";

#[track_caller]
fn output(command: &mut std::process::Command) -> String {
    let output = command.output().unwrap();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && errors.is_empty(), "{errors}");
    String::from_utf8(output.stdout).unwrap()
}

/// What bash offers at the end of `line`. The script is read twice, as when `.bashrc` is.
fn offers(setup: &str, line: &str) -> String {
    let read = "eval \"$(\"$0\" heapcheck completions bash)\"";
    let script = [setup, read, read, PRESS_TAB].join("\n");
    output(isolated("bash").args(["-c", &script, PROGRAM, line])).trim().to_owned()
}

#[test]
fn bash_completes_the_command_with_or_without_cargo() {
    for command in ["cargo heapcheck", "cargo +nightly -q heapcheck", "cargo-heapcheck"] {
        for (rest, expected) in [
            ("acc", "accept"),
            ("--max-it", "--max-iterations"),
            ("accept --pru", "--prune"),
            ("probe sys", "syscalls"),
            ("probe syscalls --fai", "--failed"),
            ("test --color ", "auto always never"),
        ] {
            assert_eq!(offers(CARGOS_OWN, &format!("{command} {rest}")), expected, "{command}");
        }
    }
    assert_eq!(offers("", "cargo heapcheck acc"), "accept");
}

#[test]
fn bash_still_completes_the_rest_of_cargo() {
    let loaded_late = format!("__load_completion() {{ {CARGOS_OWN}; }}");
    for setup in [CARGOS_OWN, &loaded_late] {
        assert_eq!(offers(setup, "cargo heapcheck"), "cargo's heapcheck");
        assert_eq!(offers(setup, "cargo add heapcheck --d"), "cargo's --d");
    }
}

#[test]
fn zsh_and_fish_get_what_cargos_completion_needs() {
    let script = |shell| output(isolated(PROGRAM).args(["completions", shell]));
    assert!(script("zsh").contains("\n_cargo-heapcheck() {"));
    assert!(script("fish").contains("\ncomplete -c cargo -n"));
}

#[test]
#[cfg_attr(not(has = "jsonschema"), ignore = "needs python3-jsonschema")]
fn the_schema_passes_the_examples_and_refuses_mistakes() {
    let project = Project::empty().with("schema.json", output(isolated(PROGRAM).arg("schema")));
    output(isolated(PROGRAM).arg("init").arg("-q").current_dir(project.path()));
    let template = project.read("heapcheck.toml");
    let is_setting = |line: &&str| line.starts_with('[') || line.contains(" = ");
    let uncommented = template.lines().map(|line| line.trim_start_matches("# ")).filter(is_setting);
    let mut good = vec![Vec::from_iter(uncommented).join("\n"), template.clone()];
    let examples = repository().join("examples").read_dir().unwrap();
    let files = examples.map(|example| example.unwrap().path().join("heapcheck.toml"));
    good.extend(files.filter_map(|path| std::fs::read_to_string(path).ok()));
    assert!(good.len() > 2);
    let bad = [
        "[default]",
        "defaults.grwoth = 0",
        "defaults.growth = '64 bites'",
        "defaults.time = '30'",
        "defaults.tolerance = 5",
        "defaults.deny = ['to-slow']",
        "defaults.match = '*'",
        "test = [{ serial = true }]",
        "test = [{ match = 'a', skip = true }]",
        "allow = [{ type = 'Row' }]",
        "loop.a = { step = 'a', process = [{ run = 'a', ready.prot = true }] }",
        "loop.a = { step = 'a', process = [{ run = 'a', bin = 'b' }] }",
        "resource = [{ name = 'a', acquire = { function = 'f', handle = 'rax' } }]",
    ];
    let cases =
        good.iter().map(|text| (text.as_str(), "True")).chain(bad.map(|text| (text, "False")));
    let as_json = |(text, _): (&str, _)| {
        serde_json::to_string(&text.parse::<toml::Table>().unwrap()).unwrap()
    };
    let mut validator = isolated(PYTHON);
    validator.args(["-c", VALIDATE]).args(cases.clone().map(as_json)).current_dir(project.path());
    let answers = output(&mut validator);
    let mut answers = answers.lines();
    cases.for_each(|(text, expected)| assert_eq!(answers.next(), Some(expected), "{text}"));
}
