//! Asks git about a repository, and copies its revisions elsewhere. Nothing here changes the repository.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail};

use crate::model::base::short;
use crate::model::error::usage;
use crate::os::untraced::{self, Errors};

/// The mode with which a tree lists a submodule.
const SUBMODULE: &str = "160000 commit ";

pub struct Repository {
    /// The top of its working tree.
    pub root: PathBuf,
}

/// Returns a call of git in a folder. The variables that a hook has would point it elsewhere.
fn git(folder: &Path, arguments: &[&str]) -> Command {
    let mut command = Command::new("git");
    for variable in ["GIT_DIR", "GIT_INDEX_FILE", "GIT_WORK_TREE"] {
        command.env_remove(variable);
    }
    command.arg("-C").arg(folder).args(arguments);
    command
}

/// Returns what a call prints, or else its complaint. The outer error is that git cannot be run.
fn try_to_run(command: &mut Command) -> Result<Result<String, String>> {
    let output = untraced::output(command, Errors::Captured, Duration::MAX)?;
    Ok(if output.status.success() {
        Ok(output.stdout.trim_end_matches('\n').to_owned())
    } else {
        Err(output.stderr.trim().to_owned())
    })
}

fn run(command: &mut Command) -> Result<String> {
    try_to_run(command)?.or_else(|complaint| bail!("git has failed: {complaint}"))
}

impl Repository {
    /// Finds the repository that a folder is in.
    pub fn around(folder: &Path) -> Result<Self> {
        match try_to_run(&mut git(folder, &["rev-parse", "--show-toplevel"]))? {
            Ok(root) => Ok(Self { root: root.into() }),
            Err(complaint) => Err(usage(format!(
                "another revision needs a git repository, and git says: {complaint}\nhelp: run this in a clone of the project"
            ))),
        }
    }

    fn ask(&self, arguments: &[&str]) -> Result<String> {
        run(&mut git(&self.root, arguments))
    }

    /// Returns the way out if a commit is missing, which is `otherwise` unless the clone is shallow.
    fn help(&self, otherwise: &'static str) -> Result<&'static str> {
        Ok(match &*self.ask(&["rev-parse", "--is-shallow-repository"])? {
            "true" => {
                "this clone is shallow; run `git fetch --unshallow`, or give actions/checkout `fetch-depth: 0`"
            }
            _ => otherwise,
        })
    }

    /// Returns the hash of the commit that a revision names.
    pub fn commit(&self, revision: &str) -> Result<String> {
        let name = format!("{revision}^{{commit}}");
        match try_to_run(&mut git(
            &self.root,
            &["rev-parse", "--verify", "--end-of-options", &name],
        ))? {
            Ok(commit) => Ok(commit),
            Err(_) => {
                let help = self.help(
                    "name a branch, a tag or a commit, such as `main`; one of a remote, such as `origin/main`, must be fetched first",
                )?;
                Err(usage(format!("git knows no revision `{revision}`\nhelp: {help}")))
            }
        }
    }

    /// Returns the commit at which `HEAD` has branched off from a revision.
    pub fn merge_base(&self, revision: &str) -> Result<String> {
        let commits = [self.commit(revision)?, self.commit("HEAD")?];
        match try_to_run(git(&self.root, &["merge-base"]).args(commits))? {
            Ok(commit) => Ok(commit),
            Err(_) => {
                let help = self.help("name the branch that this one is going to be merged into")?;
                Err(usage(format!("`{revision}` and HEAD have no commit in common\nhelp: {help}")))
            }
        }
    }

    /// Lists the commits that lead to `bad` and to none of the `good`. The first halves them best.
    pub fn candidates(&self, bad: &str, good: &[String]) -> Result<Vec<String>> {
        let listed = run(git(&self.root, &["rev-list", "--bisect-all", bad, "--not"]).args(good))?;
        Ok(listed.lines().filter_map(|line| line.split(' ').next()).map(str::to_owned).collect())
    }

    pub fn subject(&self, commit: &str) -> Result<String> {
        self.ask(&["log", "--max-count=1", "--no-show-signature", "--format=%s", commit])
    }

    /// Lists the files that git ignores, relative to the root. An ignored folder is one entry.
    pub fn ignored(&self) -> Result<Vec<PathBuf>> {
        let flags =
            ["ls-files", "-z", "--others", "--ignored", "--exclude-standard", "--directory"];
        let listed = run(&mut git(&self.root, &flags))?;
        Ok(listed.split_terminator('\0').map(PathBuf::from).collect())
    }

    /// Lists the files under version control that match some patterns, relative to the root.
    pub fn files(&self, patterns: &[&str]) -> Result<Vec<PathBuf>> {
        let listed = run(git(&self.root, &["ls-files", "-z", "--"]).args(patterns))?;
        Ok(listed.split_terminator('\0').map(PathBuf::from).collect())
    }

    /// Makes a folder hold a commit with its submodules. Files that it has already keep their times.
    pub fn check_out(&self, commit: &str, folder: &Path) -> Result<()> {
        check_out(&self.root, commit, folder)
    }
}

/// `source` is a working tree or a git folder. The copy gets a small repository of its own that borrows
/// the source's objects, since build scripts like to ask for the commit.
fn check_out(source: &Path, commit: &str, folder: &Path) -> Result<()> {
    let common = source.join(run(&mut git(source, &["rev-parse", "--git-common-dir"]))?);
    let own = folder.join(".git");
    if !own.exists() {
        fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
        run(&mut git(folder, &["init", "--quiet", "--template="]))?;
        fs::write(
            own.join("objects/info/alternates"),
            common.join("objects").as_os_str().as_encoded_bytes(),
        )?;
        if common.join("shallow").exists() {
            fs::copy(common.join("shallow"), own.join("shallow"))?;
        }
    }
    fs::write(own.join("HEAD"), format!("{commit}\n"))?;
    // The source's own git folder has the filters, and can fetch what a partial clone lacks.
    let with_source = |arguments: &[&str]| {
        let settings = [
            "core.sparseCheckout=false",
            "core.fsmonitor=false",
            "core.splitIndex=false",
            "submodule.recurse=false",
        ];
        let mut command = git(folder, &settings.map(|setting| ["-c", setting]).concat());
        command.arg("--git-dir").arg(&common).arg("--work-tree").arg(folder).args(arguments);
        run(command.env("GIT_INDEX_FILE", own.join("index")))
    };
    with_source(&["read-tree", "--reset", "-u", commit])?;
    let tree = with_source(&["ls-tree", "-r", "-z", commit])?;
    for (pinned, path) in
        tree.split('\0').filter_map(|entry| entry.strip_prefix(SUBMODULE)?.split_once('\t'))
    {
        let places = [source.join(path), common.join("modules").join(path)];
        // One that the user has not initialised stays empty here too.
        let Some(place) =
            places.iter().find(|place| place.join(".git").exists() || place.join("HEAD").exists())
        else {
            continue;
        };
        if try_to_run(&mut git(place, &["cat-file", "-e", pinned]))?.is_err() {
            return Err(usage(format!(
                "the submodule `{path}` lacks its commit {}\nhelp: fetch its whole history",
                short(pinned)
            )));
        }
        check_out(place, pinned, &folder.join(path))?;
    }
    Ok(())
}
