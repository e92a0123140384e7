//! The scenario's clock. It follows real time, but waits for faults.
//!
//! Stopping a connector or starting a JVM takes seconds that a scenario file does not count. While the clock waits,
//! the application waits too, so a fault covers the same writes on a slow machine as on a fast one.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};

const TICK: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
enum Hold {
    At(Duration),
    /// Only while no transaction is open, since a new replication slot waits for those to end.
    WhenQuiet,
}

struct State {
    now: Duration,
    /// Every step up to `now` has run.
    reached: Option<Duration>,
    /// When the clock was last at `now` by right. It is behind real time while steps are slow.
    due: Instant,
    /// None once its cursor is dropped.
    holds: Vec<Option<Hold>>,
    failure: Option<String>,
}

impl State {
    fn check(&self) -> Result<()> {
        self.failure
            .clone()
            .map_or(Ok(()), |cause| Err(anyhow!(cause)))
    }
}

pub struct Timeline {
    state: Mutex<State>,
    changed: Condvar,
    speed: u32,
}

impl Timeline {
    pub fn new(speed: u32) -> Self {
        let state = State {
            now: Duration::ZERO,
            reached: None,
            due: Instant::now(),
            holds: Vec::new(),
            failure: None,
        };
        Self {
            state: Mutex::new(state),
            changed: Condvar::new(),
            speed,
        }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>) -> Result<MutexGuard<'a, State>> {
        state.check()?;
        Ok(self
            .changed
            .wait(state)
            .unwrap_or_else(PoisonError::into_inner))
    }

    pub fn now(&self) -> Duration {
        self.lock().now
    }

    /// A cursor that holds the clock where it is.
    pub fn cursor(&self) -> Cursor<'_> {
        let mut state = self.lock();
        let hold = Hold::At(state.now);
        state.holds.push(Some(hold));
        Cursor {
            timeline: self,
            index: state.holds.len() - 1,
        }
    }

    /// Returns once a step due at `target` may run. A fault at the same instant comes first.
    pub fn advance_to(&self, target: Duration, quiet: bool) -> Result<()> {
        let mut state = self.lock();
        loop {
            state.check()?;
            let now = state.now;
            let limits = state.holds.iter().flatten().filter_map(|hold| match hold {
                Hold::At(at) => Some(*at),
                Hold::WhenQuiet => quiet.then_some(now),
            });
            let limit = limits.min().unwrap_or(Duration::MAX);
            if limit <= now {
                state.reached = Some(now);
                self.changed.notify_all();
                state = self.wait(state)?;
                state.reached = None;
                state.due = Instant::now();
            } else if target <= now {
                return Ok(());
            } else {
                state.now = target.min(limit).min(now + TICK * self.speed);
                let pause = (state.now - now) / self.speed;
                state.due += pause;
                let due = state.due;
                drop(state);
                std::thread::sleep(due.saturating_duration_since(Instant::now()));
                state = self.lock();
            }
        }
    }

    /// Keeps the clock going until every cursor is dropped.
    pub fn outlast_cursors(&self) -> Result<()> {
        while self.lock().holds.iter().any(Option::is_some) {
            self.advance_to(self.now() + TICK * self.speed, true)?;
        }
        Ok(())
    }

    /// Makes every wait fail with the first cause, so that one thread's error ends the others.
    pub fn abandon(&self, cause: &anyhow::Error) {
        self.lock().failure.get_or_insert(format!("{cause:#}"));
        self.changed.notify_all();
    }
}

/// One thread's grip on the clock.
pub struct Cursor<'a> {
    timeline: &'a Timeline,
    index: usize,
}

impl Cursor<'_> {
    fn set(&self, hold: Option<Hold>) {
        self.timeline.lock().holds[self.index] = hold;
        self.timeline.changed.notify_all();
    }

    /// Lets the application write until `at`, and holds it there.
    pub fn run_until(&self, at: Duration) -> Result<()> {
        self.set(Some(Hold::At(at)));
        let mut state = self.timeline.lock();
        while state.reached < Some(at) {
            state = self.timeline.wait(state)?;
        }
        Ok(())
    }

    pub fn run_for(&self, length: Duration) -> Result<()> {
        self.run_until(self.timeline.now() + length)
    }

    /// Lets the application go on until it has no open transaction. Returns at once.
    pub fn hold_when_quiet(&self) {
        self.set(Some(Hold::WhenQuiet));
    }
}

impl Drop for Cursor<'_> {
    fn drop(&mut self) {
        self.set(None);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fault_falls_between_the_same_steps_however_slow_it_is() {
        let (timeline, log) = (Timeline::new(1000), Mutex::new(Vec::new()));
        let note = |event: &str| log.lock().unwrap().push(event.to_owned());
        std::thread::scope(|scope| {
            let cursor = timeline.cursor();
            scope.spawn(move || {
                cursor.run_until(Duration::from_secs(2)).unwrap();
                std::thread::sleep(Duration::from_millis(20));
                note("down");
                cursor.run_for(Duration::from_secs(2)).unwrap();
                cursor.hold_when_quiet();
                std::thread::sleep(Duration::from_millis(20));
                note("up");
            });
            for second in 1..=5 {
                timeline
                    .advance_to(Duration::from_secs(second), true)
                    .unwrap();
                note(&second.to_string());
            }
        });
        assert_eq!(
            *log.lock().unwrap(),
            ["1", "down", "2", "3", "up", "4", "5"]
        );
    }
}
