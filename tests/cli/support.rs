//! Running the binary, and finding the captures.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;

pub struct Outcome {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Outcome {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error}\n{}\n{}", self.stdout, self.stderr))
    }
}

pub fn repository() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..")
}

/// Runs `gapless` from the repository's root.
pub fn gapless(arguments: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Outcome {
    let output = Command::new(env!("CARGO_BIN_EXE_gapless"))
        .current_dir(repository())
        .args(arguments)
        .output()
        .unwrap();
    Outcome {
        code: output.status.code().expect("it exits by itself"),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

/// Each capture's folder, with its `expected.json`.
pub fn captures() -> Vec<(PathBuf, Value)> {
    let folders = std::fs::read_dir(repository().join("tests/captures")).unwrap();
    let mut folders: Vec<_> = folders
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.is_dir())
        .collect();
    folders.sort();
    let expected = |folder: &Path| {
        serde_json::from_slice(&std::fs::read(folder.join("expected.json")).unwrap()).unwrap()
    };
    folders
        .into_iter()
        .map(|folder| (folder.clone(), expected(&folder)))
        .collect()
}
