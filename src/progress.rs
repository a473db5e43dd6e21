//! How long work tells its caller what it is doing. The library itself prints nothing.

use std::time::{Duration, Instant};

use crate::error::require;

/// Receives a run's messages. One task runs at a time: `begin` ends the one before.
pub trait Reporter: Send + Sync {
    /// Says something that a person should know.
    fn note(&self, _message: &str) {}
    /// Starts a task of `total` units, of which an earlier run did `done`.
    fn begin(&self, _task: &str, _done: usize, _total: usize) {}
    /// So many more units of the task are done.
    fn advance(&self, _units: usize) {}
    /// Ends the task, if there is one.
    fn end(&self) {}
    /// Asked between units of work. On true the run saves and ends with [`ErrorKind::Stopped`](crate::ErrorKind::Stopped).
    fn should_stop(&self) -> bool {
        false
    }
}

pub(crate) fn go_on(reporter: &dyn Reporter) -> anyhow::Result<()> {
    require!(!reporter.should_stop(), Stopped, "stopped");
    Ok(())
}

/// A reporter that drops everything.
pub struct Silent;

impl Reporter for Silent {}

const LONGEST: Duration = Duration::from_secs(60);

/// Says when to save: almost at once, then at doubling intervals up to a minute.
pub(crate) struct SaveTimer {
    since: Instant,
    interval: Duration,
}

impl SaveTimer {
    pub fn start() -> Self {
        Self::no_sooner_than(Duration::ZERO)
    }

    pub fn no_sooner_than(first: Duration) -> Self {
        Self { since: Instant::now(), interval: first.clamp(Duration::from_millis(125), LONGEST) }
    }

    pub fn is_due(&mut self) -> bool {
        let due = self.since.elapsed() >= self.interval;
        if due {
            *self = Self { since: Instant::now(), interval: (self.interval * 2).min(LONGEST) };
        }
        due
    }
}
