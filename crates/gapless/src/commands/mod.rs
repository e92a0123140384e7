//! One module a command. An `Err` is a bad call or unreadable input, and exits with 2.

mod check;
mod registry;

use std::process::ExitCode;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Validate saved records.
    Check(check::Check),
}

impl Command {
    pub fn run(self, format: Format) -> anyhow::Result<ExitCode> {
        match self {
            Self::Check(check) => check.run(format),
        }
    }
}
