//! `gapless run --real`: plays scenarios on real servers, one after another.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use gapless_debezium::ConnectorConfig;
use gapless_lab::{Lab, Outcome, RealRun};
use gapless_scenario::judge;

use super::files::write_lines;
use super::{Loaded, Played};
use crate::text::plain;

pub fn lab(real_time: bool) -> Lab {
    let mut lab = Lab::new(|progress| crate::output::remark(plain(progress)));
    lab.real_time = real_time;
    lab
}

pub fn play(lab: &mut Lab, loaded: &Loaded, out: Option<&Path>) -> Result<Played> {
    let mut played = match lab.play(&loaded.scenario)? {
        Outcome::Skipped(reason) => Played::skipped(loaded, &reason),
        Outcome::BrokenOff(cause) => Played::broken_off(loaded, format!("{cause:#}")),
        Outcome::Played(run) => {
            if let Some(folder) = out.map(|out| out.join(&loaded.label)) {
                save(&folder, &run)
                    .with_context(|| format!("cannot write to {}", folder.display()))?;
            }
            Played::new(
                loaded,
                &judge(&loaded.scenario, &run.truth, &run.claims),
                &run.claims,
            )
        }
    };
    played.replay += if lab.real_time {
        " --real --real-time"
    } else {
        " --real"
    };
    Ok(played)
}

fn save(folder: &Path, run: &RealRun) -> Result<()> {
    fs::create_dir_all(folder)?;
    // What an earlier run left would not match this dump.
    for stale in ["source.jsonl", "trace.jsonl"].map(|name| folder.join(name)) {
        if stale.exists() {
            fs::remove_file(stale)?;
        }
    }
    write_lines(&folder.join("stream.jsonl"), &run.records)?;
    if let Some(source_log) = &run.source_log {
        fs::write(folder.join("source.jsonl"), source_log)?;
    }
    let config = ConnectorConfig::from_map(run.connector.clone())?.redacted();
    Ok(fs::write(
        folder.join("connector.json"),
        serde_json::to_string_pretty(&config)?,
    )?)
}
