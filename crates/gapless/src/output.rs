//! Writing results to standard output.

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use gapless_core::Verdict;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    Text,
    Json,
}

/// Prints a line. A closed pipe is no error, so that the exit code still tells the result.
pub fn print(text: impl std::fmt::Display) -> io::Result<()> {
    match writeln!(io::stdout().lock(), "{text}") {
        Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
        result => result,
    }
}

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    print(serde_json::to_string(value)?)
}

/// Prints a line to standard error, if that can be written.
pub fn remark(text: impl std::fmt::Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

/// Replaces the line of progress, on a terminal only. An empty text clears it.
pub fn show_progress(text: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r\x1b[K{text}");
    }
}

pub fn exit_code(verdict: Verdict, allow_unproven: bool) -> ExitCode {
    match verdict {
        Verdict::Gap => ExitCode::from(1),
        Verdict::Unproven if !allow_unproven => ExitCode::from(3),
        Verdict::Complete | Verdict::Unproven => ExitCode::SUCCESS,
    }
}
