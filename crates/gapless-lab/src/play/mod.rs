//! Plays scenario files on real servers.

mod application;
mod deliveries;
mod ledger;
mod operator;
mod performance;
mod site;
mod support;
mod timeline;
mod watch;

use std::time::Duration;

use anyhow::Result;
use gapless_debezium::RawRecord;
use gapless_scenario::{Claims, Pipeline, Scenario, Truth};

use self::site::Site;
use crate::{ConnectorProperties, Stack, StackOptions};

/// A scenario that is longer is played faster, unless [`Lab::real_time`] is set.
const LONGEST_PLAY: Duration = Duration::from_secs(30);

pub enum Outcome {
    Played(Box<RealRun>),
    /// Why the scenario cannot be played on real servers.
    Skipped(String),
}

/// What happened and what the watcher said, ready for [`gapless_scenario::judge`].
pub struct RealRun {
    pub truth: Truth,
    pub claims: Claims,
    /// Every record of the connector, in the order sent.
    pub records: Vec<RawRecord>,
    /// What the witness read, as JSON Lines.
    pub source_log: Option<String>,
    pub connector: ConnectorProperties,
}

/// Plays scenarios one after another. Those that ask the same of the servers share a stack.
pub struct Lab {
    /// Play a long scenario at its full length.
    pub real_time: bool,
    tell: Box<dyn Fn(&str) + Sync>,
    stack: Option<(StackOptions, Stack)>,
    played: u32,
}

impl Lab {
    /// `tell` hears how a run is going, at least every fifteen seconds. No server starts until one is needed.
    pub fn new(tell: impl Fn(&str) + Sync + 'static) -> Self {
        Self {
            real_time: false,
            tell: Box::new(tell),
            stack: None,
            played: 0,
        }
    }

    pub fn play(&mut self, scenario: &Scenario) -> Result<Outcome> {
        if let Some(reason) = support::obstacle(scenario) {
            return Ok(Outcome::Skipped(reason));
        }
        let speed = if self.real_time {
            1
        } else {
            scenario
                .duration
                .div_duration_f64(LONGEST_PLAY)
                .ceil()
                .max(1.0) as u32
        };
        let options = stack_options(scenario, speed);
        // After an error the stack is in no known state, so it is kept only on success.
        let stack = match self.stack.take().filter(|(current, _)| *current == options) {
            Some((_, stack)) => stack,
            None => {
                (self.tell)("starting Postgres, Kafka and Connect");
                match Stack::start(&options) {
                    Err(error)
                        if error.is::<crate::stack::NoImage>()
                            && asks_for_other_releases(scenario) =>
                    {
                        return Ok(Outcome::Skipped(error.to_string()));
                    }
                    result => result.inspect(|stack| {
                        (self.tell)(&format!("running {}", stack.images().join(", ")))
                    })?,
                }
            }
        };
        self.played += 1;
        let site = Site::prepare(&stack, scenario, format!("shop_{}", self.played))?;
        let run = performance::perform(&site, speed, &self.tell)?;
        site.clear()?;
        self.stack = Some((options, stack));
        Ok(Outcome::Played(Box::new(run)))
    }
}

fn flush_interval(scenario: &Scenario, speed: u32) -> Duration {
    let interval = scenario.pipeline.offset_flush_interval;
    (interval / speed).max(interval.min(Duration::from_secs(1)))
}

fn asks_for_other_releases(scenario: &Scenario) -> bool {
    let (asked, usual) = (&scenario.pipeline, Pipeline::default());
    (asked.debezium, asked.postgres) != (usual.debezium, usual.postgres)
}

fn stack_options(scenario: &Scenario, speed: u32) -> StackOptions {
    let (asked, usual) = (&scenario.pipeline, Pipeline::default());
    let mut options = StackOptions::default();
    let mut set = |name: &str, value: String| options.variables.insert(name.into(), value);
    set(
        "GAPLESS_OFFSET_FLUSH_INTERVAL_MS",
        flush_interval(scenario, speed).as_millis().to_string(),
    );
    if asked.debezium != usual.debezium {
        set("DEBEZIUM_VERSION", format!("{}.Final", asked.debezium));
    }
    if asked.postgres != usual.postgres {
        set(
            "GAPLESS_POSTGRES_IMAGE",
            format!("postgres:{}", asked.postgres),
        );
    }
    if let Some(bytes) = scenario.slot_limit_bytes() {
        options
            .postgres_arguments
            .push(format!("--max_slot_wal_keep_size={}MB", bytes >> 20));
    }
    options
}
