//! How long work tells its caller what it is doing. The library itself prints nothing.

use std::time::{Duration, Instant};

/// Receives a run's messages. One task runs at a time: `begin` ends the one before.
pub trait Reporter: Send + Sync {
    fn note(&self, _message: &str) {}
    /// Starts a task of `total` units, of which an earlier run did `done`.
    fn begin(&self, _task: &str, _done: usize, _total: usize) {}
    fn advance(&self, _units: usize) {}
    fn end(&self) {}
}

/// A reporter that drops everything.
pub struct Silent;

impl Reporter for Silent {}

/// Says when to save: almost at once, then at doubling intervals up to a minute.
pub(crate) struct SaveTimer {
    since: Instant,
    interval: Duration,
}

impl SaveTimer {
    pub fn start() -> Self {
        Self { since: Instant::now(), interval: Duration::from_millis(125) }
    }

    pub fn is_due(&mut self) -> bool {
        let due = self.since.elapsed() >= self.interval;
        if due {
            *self = Self { since: Instant::now(), interval: (self.interval * 2).min(Duration::from_secs(60)) };
        }
        due
    }
}
