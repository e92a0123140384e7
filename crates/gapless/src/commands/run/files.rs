//! Finding the scenarios that a command names, and saving a run's files.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use gapless_debezium::write_line;
use gapless_scenario::Scenario;
use gapless_sim::{Artifacts, catalogue};

#[derive(Clone)]
pub struct Loaded {
    /// The argument that names it: a path, or a built-in scenario's name.
    pub source: String,
    /// A name for files about it, which no other scenario of the call has.
    pub label: String,
    pub scenario: Scenario,
}

/// Reads files, the `.toml` files in folders, and built-in scenarios by name. No argument gives the whole catalogue.
pub fn load(arguments: &[PathBuf]) -> Result<Vec<Loaded>> {
    let mut found: Vec<(String, Scenario)> = Vec::new();
    let built_in = || {
        catalogue()
            .into_iter()
            .map(|(name, scenario)| (name.to_owned(), scenario))
    };
    if arguments.is_empty() {
        found.extend(built_in());
    }
    for argument in arguments {
        if let Some(named) = (!argument.exists())
            .then(|| built_in().find(|(name, _)| Path::new(name) == argument))
            .flatten()
        {
            found.push(named);
            continue;
        }
        let files = files_in(argument)?;
        if files.is_empty() {
            bail!(
                "{} holds no scenario (a file that ends in .toml)",
                argument.display()
            );
        }
        for file in files {
            found.push((file.display().to_string(), Scenario::read(&file)?));
        }
    }
    let mut loaded: Vec<Loaded> = Vec::new();
    for (source, scenario) in found {
        let stem = Path::new(&source)
            .file_stem()
            .unwrap_or_default()
            .to_string_lossy()
            .into_owned();
        let mut labels =
            std::iter::once(stem.clone()).chain((2..).map(|copy| format!("{stem}-{copy}")));
        let label = labels
            .find(|label| loaded.iter().all(|earlier| earlier.label != *label))
            .unwrap_or_default();
        loaded.push(Loaded {
            source,
            label,
            scenario,
        });
    }
    Ok(loaded)
}

fn files_in(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path).with_context(|| format!("cannot read {}", path.display()))? {
        let entry = entry?;
        let is_scenario = entry
            .path()
            .extension()
            .is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        if !is_hidden && (is_scenario || entry.file_type()?.is_dir()) {
            files.extend(files_in(&entry.path())?);
        }
    }
    files.sort();
    Ok(files)
}

pub fn save(folder: &Path, scenario: &Scenario, artifacts: &Artifacts) -> Result<()> {
    let write_all = || {
        fs::create_dir_all(folder)?;
        write_lines(&folder.join("stream.jsonl"), &artifacts.dump)?;
        write_lines(&folder.join("trace.jsonl"), &artifacts.trace)?;
        let source_log = folder.join("source.jsonl");
        if scenario.validator.source_log {
            write_lines(&source_log, &artifacts.source_log)?;
        } else if source_log.exists() {
            // An earlier run's log would not match this dump.
            fs::remove_file(source_log)?;
        }
        fs::write(
            folder.join("connector.json"),
            serde_json::to_string_pretty(&scenario.connector_properties())?,
        )
    };
    write_all().with_context(|| format!("cannot write to {}", folder.display()))
}

pub fn write_lines(path: &Path, values: &[impl serde::Serialize]) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    values
        .iter()
        .try_for_each(|value| write_line(&mut file, value))?;
    file.flush()
}
