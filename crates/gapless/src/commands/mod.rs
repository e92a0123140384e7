//! One module a command. An `Err` is a bad call or unreadable input, and exits with 2.

use std::process::ExitCode;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub fn run(self, _format: Format) -> anyhow::Result<ExitCode> {
        match self {}
    }
}
