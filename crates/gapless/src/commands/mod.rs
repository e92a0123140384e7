//! One module a command. An `Err` is a bad call or unreadable input, and exits with 2.

mod check;
mod fuzz;
mod gate;
mod pipeline;
mod registry;
mod repair;
pub mod run;
mod setup;
mod watch;

use std::process::ExitCode;

use crate::output::Format;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Play scenarios: the built-in catalogue, if none is named.
    Run(run::Run),
    /// Play generated scenarios, and shrink any failure to a scenario file.
    Fuzz(fuzz::Fuzz),
    /// Validate saved records.
    Check(check::Check),
    /// Validate a live pipeline.
    Watch(watch::Watch),
    /// Wait until the stream is proven through the source's present position, and write a sign-off.
    Gate(gate::Gate),
    /// Have the connector read lost rows again.
    Repair(repair::Repair),
    /// Prepare a pipeline to be provable.
    Setup(setup::Setup),
}

impl Command {
    pub fn run(self, format: Format) -> anyhow::Result<ExitCode> {
        match self {
            Self::Run(run) => run.run(format),
            Self::Fuzz(fuzz) => fuzz.run(format),
            Self::Check(check) => check.run(format),
            Self::Watch(watch) => watch.run(format),
            Self::Gate(gate) => gate.run(format),
            Self::Repair(repair) => repair.run(format),
            Self::Setup(setup) => setup.run(format),
        }
    }
}
