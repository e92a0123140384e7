//! `gapless subject`: our own validator, speaking the certify protocol.

use std::io::{self, BufWriter};
use std::process::ExitCode;

pub fn run() -> anyhow::Result<ExitCode> {
    gapless_certify::serve(io::stdin().lock(), BufWriter::new(io::stdout().lock()))?;
    Ok(ExitCode::SUCCESS)
}
