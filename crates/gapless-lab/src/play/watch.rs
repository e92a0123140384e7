//! The watcher under test, and a record of all that it says.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use gapless_core::{Finding, Op, Progress, Report, Warning};
use gapless_debezium::ConnectorConfig;
use gapless_live::{
    Announcement, Database, KafkaSettings, Pipeline, Reconfigured, StateFile, Status, WatchOptions,
    Watcher,
};
use gapless_live::{
    gate::{self, GateOptions},
    repair,
};
use gapless_scenario::{Claims, Gate, Witness};
use tempfile::TempDir;

use super::site::Site;

const GATE_TIMEOUT: Duration = Duration::from_secs(150);

#[derive(Default)]
struct Said {
    progress: Vec<(Duration, Progress)>,
    findings: Vec<(Duration, Finding)>,
    warnings: Vec<(Duration, Warning)>,
    standing_warnings: Vec<Warning>,
}

pub struct Watch<'a> {
    site: &'a Site<'a>,
    pipeline: Pipeline,
    folder: TempDir,
    /// None while it is down.
    watcher: Mutex<Option<Watcher>>,
    said: Arc<Mutex<Said>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'a> Watch<'a> {
    pub fn new(site: &'a Site<'a>) -> Result<Self> {
        let (stack, has_witness) = (site.stack, site.scenario.validator.source_log);
        let pipeline = Pipeline {
            config: ConnectorConfig::from_map(site.properties.clone())?,
            connector: Some(stack.connect().connector(&site.name)),
            kafka: KafkaSettings::new(&stack.bootstrap_servers()),
            database: has_witness.then(|| Database::new(&stack.database_url(&site.name))),
            topics: Vec::new(),
        };
        Ok(Self {
            site,
            pipeline,
            folder: TempDir::new()?,
            watcher: Mutex::default(),
            said: Arc::default(),
        })
    }

    fn state(&self) -> PathBuf {
        self.folder.path().join("state.db")
    }

    pub fn source_log(&self) -> Option<PathBuf> {
        self.pipeline
            .database
            .is_some()
            .then(|| self.folder.path().join("source.jsonl"))
    }

    /// Starts it, or resumes it from its state file.
    pub fn start(&self) -> Result<()> {
        let setup = &self.site.scenario.validator;
        let options = WatchOptions {
            lasting: setup.source_log && setup.witness == Witness::Lasting,
            repair: setup.repair,
            source_log: self.source_log(),
            ..WatchOptions::new(self.state())
        };
        let (said, start) = (self.said.clone(), self.site.start);
        let note = move |announcement: &Announcement| {
            lock(&said)
                .findings
                .push((start.elapsed(), announcement.finding.clone()));
        };
        let mut pipeline = self.pipeline.clone();
        // As `gapless watch` does, it takes the config from Connect if it can.
        if let Ok(Some(properties)) = self
            .site
            .stack
            .connect()
            .connector(&self.site.name)
            .config()
        {
            pipeline.config = ConnectorConfig::from_map(properties)?;
        }
        let watcher =
            Watcher::start(pipeline, options, note).context("the watcher did not start")?;
        *lock(&self.watcher) = Some(watcher);
        Ok(())
    }

    pub fn crash(&self) {
        if let Some(watcher) = lock(&self.watcher).take() {
            watcher.kill();
        }
    }

    pub fn status(&self) -> Option<Arc<Status>> {
        lock(&self.watcher).as_ref().map(Watcher::status)
    }

    /// Notes what has changed in its status. A watcher that ends by itself fails the run.
    pub fn sample(&self) -> Result<()> {
        let failed = lock(&self.watcher).take_if(|watcher| watcher.has_failed());
        if let Some(failed) = failed {
            match failed.stop() {
                Err(error) if error.is::<Reconfigured>() => self.start()?,
                result => drop(result.context("the watcher failed")?),
            }
        }
        if let Some(status) = self.status() {
            self.note(&status.report);
            if self.site.scenario.validator.repair {
                self.acknowledge_lost_deletes(&status)?;
            }
        }
        Ok(())
    }

    fn note(&self, report: &Report) {
        let (mut said, now) = (lock(&self.said), self.site.elapsed());
        if said
            .progress
            .last()
            .is_none_or(|(_, progress)| *progress != report.progress)
        {
            said.progress.push((now, report.progress));
        }
        let before = std::mem::replace(&mut said.standing_warnings, report.warnings.clone());
        let raised = report
            .warnings
            .iter()
            .filter(|warning| before.iter().all(|old| old.kind != warning.kind));
        said.warnings
            .extend(raised.map(|warning| (now, warning.clone())));
    }

    /// Does the operator's part of a repair: signs for the deletes that no re-read can restore.
    fn acknowledge_lost_deletes(&self, status: &Status) -> Result<()> {
        for finding in status.open_findings() {
            if finding
                .missing
                .iter()
                .any(|change| change.op == Op::Delete && !change.repaired)
            {
                // It is refused while a re-read is still owed, and asked again at the next sample.
                let state = StateFile::open(&self.state())?;
                let _ = repair::acknowledge(
                    &self.pipeline,
                    &state,
                    finding.id,
                    "deleted downstream",
                    false,
                );
            }
        }
        Ok(())
    }

    pub fn gate(&self) -> Result<Gate> {
        let options = GateOptions {
            from: None,
            timeout: GATE_TIMEOUT,
        };
        let sign_off = gate::run(&self.pipeline, &WatchOptions::new(self.state()), options)?;
        Ok(Gate {
            through: sign_off.through,
            decided_at: self.site.elapsed(),
            verdict: sign_off.decision.verdict,
        })
    }

    pub fn conclude(&self, gate: Option<Gate>) -> Result<Claims> {
        let status = lock(&self.watcher)
            .take()
            .context("the watcher is down")?
            .stop()?;
        self.note(&status.report);
        let Said {
            progress,
            findings,
            warnings,
            ..
        } = std::mem::take(&mut *lock(&self.said));
        let conclusion = status.report.clone().into();
        Ok(Claims {
            progress,
            findings,
            warnings,
            gate,
            ended_at: self.site.elapsed(),
            conclusion,
        })
    }
}
