//! Any bytes as a dump, a source log and a config, with the validator behind the first two.

#![no_main]

use gapless_core::{Evidence, Options, Validator};
use gapless_debezium::{ConnectorConfig, Decoder, InputError, SourceLog, read_dump};

libfuzzer_sys::fuzz_target!(init: std::sync::LazyLock::force(&FILE), |bytes: &[u8]| {
    std::fs::write(FILE.path(), bytes).unwrap();
    let config = ConnectorConfig::read(FILE.path()).ok();
    let mut validator = Validator::new(Options::default());
    for line in SourceLog::open(FILE.path()).into_iter().flatten().flatten() {
        if validator.handle(Evidence::Source(line)).is_err() {
            break;
        }
    }
    let _ = read_dump(FILE.path(), &Decoder::new(config.as_ref()), |record| {
        validator.handle(Evidence::Record(record)).unwrap();
        Ok::<_, InputError>(())
    });
    serde_json::to_vec(&validator.finish()).expect("a report can be printed");
});

static FILE: std::sync::LazyLock<tempfile::NamedTempFile> =
    std::sync::LazyLock::new(|| tempfile::NamedTempFile::new().unwrap());
