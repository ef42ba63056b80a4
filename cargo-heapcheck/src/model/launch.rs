//! Describes how a program is started: its working directory and its whole environment.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use serde::{Deserialize, Serialize};

/// A program, with the working directory and the environment to start it in.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Launch {
    pub program: OsString,
    pub folder: OsString,
    pub environment: Vec<(OsString, OsString)>,
}

impl Launch {
    /// Returns the program's path, resolved against the working directory.
    pub fn path(&self) -> PathBuf {
        PathBuf::from_iter([&self.folder, &self.program])
    }

    /// Returns what to execute from any folder: a whole path, or a name to look up.
    pub fn executable(&self) -> OsString {
        if self.program.as_encoded_bytes().contains(&b'/') {
            self.path().into()
        } else {
            self.program.clone()
        }
    }

    /// Returns the value of an environment variable.
    pub fn variable(&self, name: &str) -> Option<&OsString> {
        self.environment.iter().find(|(key, _)| key == name).map(|(_, value)| value)
    }

    /// Returns a command that starts the program and inherits no environment.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command
            .current_dir(&self.folder)
            .env_clear()
            .envs(self.environment.iter().map(|(name, value)| (name, value)));
        command
    }
}
