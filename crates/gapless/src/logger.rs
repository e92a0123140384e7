//! Writes the libraries' progress messages to standard error.

use std::time::SystemTime;

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata<'_>) -> bool {
        metadata.target().starts_with("gapless")
    }

    fn log(&self, record: &log::Record<'_>) {
        if self.enabled(record.metadata()) {
            let time = humantime::format_rfc3339_seconds(SystemTime::now());
            let level = if record.level() <= log::Level::Warn {
                "warning: "
            } else {
                ""
            };
            let message = crate::text::plain(&record.args().to_string());
            crate::output::remark(format!("{time} {level}{message}"));
        }
    }

    fn flush(&self) {}
}

pub fn install() {
    if log::set_logger(&Logger).is_ok() {
        log::set_max_level(log::LevelFilter::Info);
    }
}
