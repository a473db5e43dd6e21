//! Progress on stderr: a bar on a terminal, and a line now and then in a log.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use super::print::plain;
use crate::progress::Reporter;

const LOG_EVERY: Duration = Duration::from_secs(30);

pub struct Terminal {
    task: Mutex<Option<Task>>,
    quiet: bool,
}

struct Task {
    bar: ProgressBar,
    logged: Instant,
}

fn log(line: &str) {
    // A closed stderr must not end the run.
    let _ = writeln!(io::stderr(), "{}", plain(line));
}

impl Terminal {
    pub fn new(quiet: bool) -> Self {
        Self { task: Mutex::default(), quiet }
    }

    fn task(&self) -> MutexGuard<'_, Option<Task>> {
        self.task.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Reporter for Terminal {
    fn note(&self, message: &str) {
        match &*self.task() {
            _ if self.quiet => {}
            Some(task) => task.bar.suspend(|| log(message)),
            None => log(message),
        }
    }

    fn begin(&self, task: &str, done: usize, total: usize) {
        self.end();
        if done < total && !self.quiet {
            let style = ProgressStyle::with_template("{prefix:<13} {wide_bar} {pos}/{len}, {eta} left")
                .expect("the template is valid");
            let bar = ProgressBar::new(total as u64)
                .with_style(style)
                .with_prefix(task.to_string())
                .with_position(done as u64);
            bar.reset_eta();
            if done > 0 {
                log(&format!("{task}: {done} of {total} are already done"));
            }
            *self.task() = Some(Task { bar, logged: Instant::now() });
        }
    }

    fn advance(&self, units: usize) {
        if let Some(Task { bar, logged }) = &mut *self.task() {
            bar.inc(units as u64);
            if bar.is_hidden() && logged.elapsed() >= LOG_EVERY {
                *logged = Instant::now();
                log(&format!(
                    "{}: {}/{}, {} left",
                    bar.prefix(),
                    bar.position(),
                    bar.length().unwrap_or(0),
                    HumanDuration(bar.eta())
                ));
            }
        }
    }

    fn should_stop(&self) -> bool {
        super::interrupt::is_asked()
    }

    fn end(&self) {
        if let Some(Task { bar, .. }) = self.task().take() {
            bar.finish_and_clear();
            if Some(bar.position()) >= bar.length() {
                log(&format!("{}: done in {:.1} s", bar.prefix(), bar.elapsed().as_secs_f64()));
            }
        }
    }
}
