//! The signals that ask this program to stop.

use std::{fs, io, thread};

use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::Signals;

/// Calls `stop` on a thread of its own, for each such signal.
pub fn on_stop(mut stop: impl FnMut() + Send + 'static) -> io::Result<()> {
    let hang_up = heeds_hang_up().then_some(SIGHUP);
    let mut signals = Signals::new([SIGINT, SIGTERM].into_iter().chain(hang_up))?;
    thread::spawn(move || signals.forever().for_each(|_| stop()));
    Ok(())
}

/// `nohup` has SIGHUP ignored, and a handler would undo that. Only Linux tells; elsewhere it is left alone.
fn heeds_hang_up() -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored = status
        .lines()
        .find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_some_and(|mask| mask & (1 << (SIGHUP - 1)) == 0)
}
