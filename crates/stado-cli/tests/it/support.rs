use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs;
use std::io::{Seek, Write};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use tempfile::TempDir;

/// Runs `stado` in a temporary folder, with a home inside it that does not exist yet and with no
/// variable but those set here.
pub struct Stado {
    folder: TempDir,
    variables: BTreeMap<String, OsString>,
}

#[derive(Debug)]
pub struct Finished {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Stado {
    pub fn new() -> Self {
        let mut stado = Self { folder: tempfile::tempdir().unwrap(), variables: BTreeMap::new() };
        fs::create_dir(stado.working_folder()).unwrap();
        stado.env("STADO_HOME", stado.home());
        stado
    }

    pub fn home(&self) -> PathBuf {
        self.folder.path().join("home")
    }

    pub fn working_folder(&self) -> PathBuf {
        self.folder.path().join("work")
    }

    /// Sets a variable for every later command.
    pub fn env(&mut self, name: &str, value: impl Into<OsString>) {
        self.variables.insert(name.to_owned(), value.into());
    }

    pub fn write_profile(&self, contents: &str) {
        fs::create_dir_all(self.home()).unwrap();
        fs::write(self.home().join("config.json"), contents).unwrap();
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_stado"));
        command.args(args).env_clear().envs(&self.variables).current_dir(self.working_folder());
        command
    }

    pub fn run(&self, args: &[&str]) -> Finished {
        self.run_with_input(args, "")
    }

    pub fn run_with_input(&self, args: &[&str], input: &str) -> Finished {
        // A file rather than a pipe, which would break if the command ended without reading it.
        let mut stdin = tempfile::tempfile().unwrap();
        stdin.write_all(input.as_bytes()).unwrap();
        stdin.rewind().unwrap();
        let output = self.command(args).stdin(stdin).output().unwrap();
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// The document that a command prints under `--json`. It must succeed.
    #[track_caller]
    pub fn json(&self, args: &[&str]) -> Value {
        self.run(&[&["--json"], args].concat()).success().json()
    }

    /// The message of a command that must exit 1 and leave every file byte for byte as it was.
    #[track_caller]
    pub fn refusal(&self, args: &[&str], input: &str) -> String {
        let before = self.files();
        let finished = self.run_with_input(args, input);
        assert_eq!((finished.code, finished.stdout.as_str()), (Some(1), ""), "{finished:?}");
        assert_eq!(self.files(), before, "{finished:?}");
        finished.stderr
    }

    /// Every path in the temporary folder, with its bytes if it is a regular file.
    pub fn files(&self) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
        fn walk(folder: &Path, found: &mut BTreeMap<PathBuf, Option<Vec<u8>>>) {
            for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
                if path.is_dir() {
                    walk(&path, found);
                }
                found.insert(path.clone(), path.is_file().then(|| fs::read(path).unwrap()));
            }
        }
        let mut found = BTreeMap::new();
        walk(self.folder.path(), &mut found);
        found
    }
}

impl Finished {
    #[track_caller]
    pub fn success(self) -> Self {
        assert_eq!(self.code, Some(0), "{self:?}");
        self
    }

    /// Standard output, which must be one JSON document.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap()
    }
}

#[track_caller]
pub fn assert_contains(text: &str, part: &str) {
    assert!(text.contains(part), "`{part}` is not in:\n{text}");
}
