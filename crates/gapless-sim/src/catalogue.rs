//! The scenarios that are built in.

use gapless_scenario::Scenario;
use include_dir::{Dir, include_dir};

static FILES: Dir = include_dir!("$CARGO_MANIFEST_DIR/scenarios");

/// Each scenario with its file's name less `.toml`, in the order of those names.
pub fn catalogue() -> Vec<(&'static str, Scenario)> {
    let scenario = |file: &'static include_dir::File| {
        let name = file.path().to_str()?.strip_suffix(".toml")?;
        Some((
            name,
            Scenario::parse(file.contents_utf8()?, name).expect("built-in scenarios are valid"),
        ))
    };
    let mut scenarios: Vec<_> = FILES.files().filter_map(scenario).collect();
    scenarios.sort_by_key(|(name, _)| *name);
    scenarios
}
