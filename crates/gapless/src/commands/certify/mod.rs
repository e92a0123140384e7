//! `gapless certify`: scores a validator against the simulator.

mod certificate;
mod guest;
mod orphans;

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::Result;
use gapless_certify::{Candidate, CounterExample, Ending, Trial, certify_with_progress};

use self::certificate::{Certificate, Example};
pub use self::guest::GuestArgs;
use super::run::{Loaded, Played, load, unfired};
use crate::output::{Format, print, print_json, remark, show_progress};
use crate::report::{self, ReportArgs};
use crate::text::plain;

#[derive(clap::Args)]
pub struct Certify {
    /// Scenario files, folders of them, or the names of built-in ones. [default: the whole catalogue]
    #[arg(value_name = "FILE or DIR")]
    scenarios: Vec<PathBuf>,
    /// Where a failure's shrunk scenario is written.
    #[arg(long, value_name = "DIR", default_value = "gapless-failures")]
    out: PathBuf,
    #[command(flatten)]
    reports: ReportArgs,
    #[command(flatten)]
    guest: GuestArgs,
}

impl Certify {
    pub fn run(self, format: Format) -> Result<ExitCode> {
        let scenarios = load(&self.scenarios)?;
        let guest = self.guest.invite()?;
        let mut certificate = match &guest.candidate {
            Ok(candidate) => self.examine(candidate, &scenarios),
            Err(mistake) => {
                let replay = self.guest.replay_command(&scenarios[0].source);
                let played = Played {
                    replay,
                    ..Played::broken_off(&scenarios[0], mistake)
                };
                Certificate {
                    validator: self.guest.words(),
                    error: Some(mistake.clone()),
                    scenarios: vec![played],
                    ..Certificate::default()
                }
            }
        };
        if certificate
            .scenarios
            .iter()
            .all(|played| played.skipped.is_some())
        {
            let cause = "nothing is left to play: each scenario strikes a checkpoint or a source log, which this validator does not use";
            certificate.error = Some(cause.into());
            certificate.scenarios[0] = Played {
                replay: self.guest.replay_command(&scenarios[0].source),
                ..Played::broken_off(&scenarios[0], cause)
            };
        }
        match format {
            Format::Json => print_json(&certificate)?,
            Format::Text => print(&certificate)?,
        }
        self.reports
            .write("certify", &certificate.scenarios, || certificate.page())?;
        Ok(ExitCode::from(u8::from(!certificate.passed)))
    }

    fn examine(&self, candidate: &Candidate, scenarios: &[Loaded]) -> Certificate {
        let named: Vec<_> = scenarios
            .iter()
            .map(|loaded| (&loaded.source, loaded.scenario.clone()))
            .collect();
        let done = AtomicUsize::new(0);
        let certification = certify_with_progress(candidate, &named, || {
            show_progress(&format!(
                "{} of {} played",
                done.fetch_add(1, Ordering::Relaxed) + 1,
                named.len()
            ));
        });
        show_progress("Shrinking");
        let error = certification
            .broken()
            .map(|(trial, mistake)| format!("in {}, {mistake}", trial.name));
        let example = error
            .is_none()
            .then(|| certification.counter_example(candidate))
            .flatten();
        show_progress("");
        let name = &candidate.profile.name;
        Certificate {
            validator: if name.is_empty() {
                self.guest.words()
            } else {
                name.clone()
            },
            tier: Some(candidate.profile.tier()),
            passed: certification.passed(),
            error,
            counter_example: example.map(|example| self.save(example)),
            scorecard: certification.scorecard,
            scenarios: certification
                .trials
                .into_iter()
                .map(|trial| self.played(trial))
                .collect(),
        }
    }

    fn played(
        &self,
        Trial {
            name,
            scenario,
            ending,
        }: Trial,
    ) -> Played {
        let loaded = Loaded {
            label: name.clone(),
            source: name,
            scenario,
        };
        let played = match ending {
            Ending::Judged(outcome) => {
                for fault in unfired(&loaded.scenario, &outcome) {
                    remark(format!(
                        "note: {}: the fault `{}` never fired",
                        plain(&loaded.source),
                        fault.kind
                    ));
                }
                Played::new(&loaded, &outcome.judgement, &outcome.claims)
                    .with_run(&loaded, *outcome)
            }
            Ending::Broken(mistake) => Played::broken_off(&loaded, mistake),
            Ending::Skipped(reason) => Played::skipped(&loaded, reason),
        };
        Played {
            replay: self.guest.replay_command(&loaded.source),
            ..played
        }
    }

    /// The scenario is printed as well, so a folder that cannot be written loses nothing.
    fn save(
        &self,
        CounterExample {
            mut trial,
            violation,
        }: CounterExample,
    ) -> Example {
        // The catalogue's scenarios share their seeds, so a seed would not keep two files apart.
        let hash = trial.outcome().map_or(0, |outcome| outcome.trace_hash) as u32;
        let path = self
            .out
            .join(format!("{}-{hash:08x}.toml", <&str>::from(violation.rule)));
        let toml = trial.scenario.to_toml();
        let saved = report::save_or_warn(&path, &toml);
        trial.name = path.display().to_string();
        let (faults, transactions) = (
            trial.scenario.faults.len(),
            gapless_scenario::Workload::plan(&trial.scenario)
                .transactions
                .len(),
        );
        Example {
            violation,
            faults,
            transactions,
            toml,
            saved,
            played: self.played(trial),
        }
    }
}
