//! `gapless schema`: the JSON Schema of scenario files, generated from their types.

use std::process::ExitCode;

use gapless_scenario::Scenario;
use schemars::generate::SchemaSettings;

use crate::output;

pub fn run() -> anyhow::Result<ExitCode> {
    // Draft 7 is the newest that TOML editors agree on.
    let mut schema = SchemaSettings::draft07()
        .into_generator()
        .into_root_schema_for::<Scenario>();
    // The generator does not see serde's aliases.
    if let Some(fault) = schema.pointer_mut("/definitions/Fault/properties") {
        fault["lasts"] = fault["down_for"].clone();
    }
    output::print(serde_json::to_string_pretty(&schema)?)?;
    Ok(ExitCode::SUCCESS)
}
