use std::time::{Duration, Instant};

use anyhow::{Result, bail};

/// Long, because a JVM on a busy two-core machine can take a minute to start.
const PATIENCE: Duration = Duration::from_secs(240);

/// Polls until `probe` gives a value. An error from it ends the wait at once.
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = probe()? {
            return Ok(value);
        }
        if start.elapsed() > PATIENCE {
            bail!("waited {} s for {what}", PATIENCE.as_secs());
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// Polls until `probe` holds.
pub fn wait_until(what: &str, mut probe: impl FnMut() -> Result<bool>) -> Result<()> {
    wait_for(what, || Ok(probe()?.then_some(())))
}
