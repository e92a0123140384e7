//! `gapless new`: a commented scenario to start from.

use std::fs::File;
use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;

use crate::output;

const STARTER: &str = include_str!("starter.toml");

#[derive(clap::Args)]
pub struct New {
    /// The file to create. Without one, the scenario goes to standard output.
    file: Option<PathBuf>,
}

impl New {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        match self.file.filter(|file| file.as_os_str() != "-") {
            None => output::print(STARTER.trim_end())?,
            Some(file) => {
                File::create_new(&file)
                    .and_then(|mut created| created.write_all(STARTER.as_bytes()))
                    .with_context(|| format!("cannot create {}", file.display()))?;
                crate::output::remark(format!(
                    "Wrote {0}. Play it with `gapless run {0}`.",
                    file.display()
                ));
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}
