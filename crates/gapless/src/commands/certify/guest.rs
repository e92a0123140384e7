//! The validator that `certify` or `fuzz` is given after `--`.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::Result;
use gapless_certify::{Candidate, Program, StartError};

use super::orphans::Orphanage;

const DEFAULT_TIMEOUT: &str = "10s";

#[derive(clap::Args)]
pub struct GuestArgs {
    /// How long COMMAND may take over one answer.
    #[arg(long, value_name = "DURATION", default_value = DEFAULT_TIMEOUT, value_parser = parse_timeout)]
    timeout: Duration,
    /// A validator that speaks the JSON Lines protocol of docs/certifying.md. [default: Gapless's own]
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

fn parse_timeout(text: &str) -> Result<Duration, String> {
    let allowed = Duration::from_millis(1)..=Duration::from_secs(24 * 3600);
    let timeout = humantime::parse_duration(text)
        .ok()
        .filter(|timeout| allowed.contains(timeout));
    timeout.ok_or("write a time from 1ms to 24h with its unit, such as 30s".into())
}

pub struct Guest {
    /// The error says how it broke the protocol in its greeting, which is a failure and no bad call.
    pub candidate: Result<Candidate, String>,
    _orphanage: Option<Orphanage>,
}

impl GuestArgs {
    pub fn is_given(&self) -> bool {
        !self.command.is_empty()
    }

    pub fn invite(&self) -> Result<Guest> {
        let Some((name, arguments)) = self.command.split_first() else {
            return Ok(Guest {
                candidate: Ok(Candidate::ours()),
                _orphanage: None,
            });
        };
        let orphanage = Orphanage::open()?;
        let program = Program {
            name: name.clone(),
            arguments: arguments.to_vec(),
            timeout: self.timeout,
        };
        let candidate = match Candidate::program(program) {
            Ok(candidate) => Ok(candidate),
            Err(StartError::Protocol(mistake)) => Err(mistake),
            Err(error @ StartError::Spawn { .. }) => return Err(error.into()),
        };
        Ok(Guest {
            candidate,
            _orphanage: Some(orphanage),
        })
    }

    /// The command as a shell would take it.
    pub fn words(&self) -> String {
        let words: Vec<_> = self
            .command
            .iter()
            .map(|word| word.to_string_lossy())
            .collect();
        shlex::try_join(words.iter().map(AsRef::as_ref)).unwrap_or_default()
    }

    /// The command that plays a scenario against this validator again.
    pub fn replay_command(&self, source: &str) -> String {
        let source = shlex::try_quote(source).unwrap_or(source.into());
        let separator = if self.is_given() { " -- " } else { "" };
        let timeout = match humantime::format_duration(self.timeout)
            .to_string()
            .replace(' ', "")
        {
            timeout if timeout == DEFAULT_TIMEOUT => String::new(),
            timeout => format!(" --timeout {timeout}"),
        };
        format!(
            "gapless certify {source}{timeout}{separator}{}",
            self.words()
        )
    }
}
