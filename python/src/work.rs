//! Long work on a thread of its own, while Python's thread shows its progress and listens for Ctrl-C.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use newkind::{Error, ErrorKind, Reporter};
use pyo3::exceptions::{
    PyConnectionError, PyFloatingPointError, PyKeyboardInterrupt, PyMemoryError, PyRuntimeError, PyValueError,
};
use pyo3::prelude::*;

/// How long to wait for work that was asked to stop. A clustering cannot, and is left to end by itself.
pub const TIME_TO_SAVE: Duration = Duration::from_secs(5);
pub const NOTHING_TO_SAVE: Duration = Duration::from_millis(200);
const TICK: Duration = Duration::from_millis(50);

pub fn exception(error: Error) -> PyErr {
    let message = format!("{error:#}");
    match error.kind() {
        ErrorKind::Settings | ErrorKind::Input => PyValueError::new_err(message),
        ErrorKind::Io(kind) => std::io::Error::new(kind, message).into(),
        ErrorKind::Download => PyConnectionError::new_err(message),
        ErrorKind::NotFinite => PyFloatingPointError::new_err(message),
        ErrorKind::OutOfMemory => PyMemoryError::new_err(message),
        ErrorKind::Stopped => PyKeyboardInterrupt::new_err(message),
        _ => PyRuntimeError::new_err(message),
    }
}

/// A forked child has none of its parent's threads, and would wait for them for ever.
pub fn check_process() -> PyResult<()> {
    static OWNER: OnceLock<u32> = OnceLock::new();
    let advice =
        "newkind cannot work in a process that was forked after it had; use multiprocessing's \"spawn\" or joblib";
    (*OWNER.get_or_init(std::process::id) == std::process::id())
        .then_some(())
        .ok_or_else(|| PyRuntimeError::new_err(advice))
}

/// Starts candle's threads with the command's short spin. It reads that once, so the environment is left as it was.
fn start_threads(py: Python) -> PyResult<()> {
    const SPIN: &str = "CANDLE_BARRIER_POOL_SPIN_LIMIT";
    static STARTED: AtomicBool = AtomicBool::new(false);
    if !STARTED.swap(true, Ordering::Relaxed) && std::env::var_os(SPIN).is_none() {
        let environment = py.import("os")?.getattr("environ")?;
        environment.set_item(SPIN, "500")?;
        candle_core::utils::barrier_pool();
        environment.del_item(SPIN)?;
    }
    Ok(())
}

enum Event {
    Note(String),
    Begin(String, usize, usize),
    Advance(usize),
    End,
}

struct Relay {
    events: Sender<Event>,
    stop: AtomicBool,
}

impl Relay {
    fn send(&self, event: Event) {
        // Nobody listens to work that was left behind.
        let _ = self.events.send(event);
    }
}

impl Reporter for Relay {
    fn note(&self, message: &str) {
        self.send(Event::Note(message.into()));
    }

    fn begin(&self, task: &str, done: usize, total: usize) {
        self.send(Event::Begin(task.into(), done, total));
    }

    fn advance(&self, units: usize) {
        self.send(Event::Advance(units));
    }

    fn end(&self) {
        self.send(Event::End);
    }

    fn should_stop(&self) -> bool {
        self.stop.load(Ordering::Relaxed)
    }
}

/// Passes events on to `progress` until the work drops its reporter, or until `deadline`.
fn follow(progress: &Bound<PyAny>, events: &mut Receiver<Event>, deadline: Option<Instant>) -> PyResult<()> {
    while deadline.is_none_or(|deadline| Instant::now() < deadline) {
        let waiting = &mut *events;
        let event = progress.py().detach(move || waiting.recv_timeout(TICK));
        progress.py().check_signals()?;
        match event {
            Err(RecvTimeoutError::Disconnected) => break,
            Ok(Event::Note(message)) => progress.call_method1("note", (message,))?,
            Ok(Event::Begin(task, done, total)) => progress.call_method1("begin", (task, done, total))?,
            Ok(Event::Advance(units)) => progress.call_method1("advance", (units,))?,
            Ok(Event::End) => progress.call_method0("end")?,
            Err(RecvTimeoutError::Timeout) => continue,
        };
    }
    Ok(())
}

/// Runs `work` without the GIL. An exception in Python's thread stops it, and is raised after at most `patience`.
pub fn supervise<T: Send + 'static>(
    progress: &Bound<PyAny>,
    patience: Duration,
    work: impl FnOnce(Arc<dyn Reporter>) -> Result<T, Error> + Send + 'static,
) -> PyResult<T> {
    check_process()?;
    start_threads(progress.py())?;
    let (sender, mut events) = channel();
    let relay = Arc::new(Relay { events: sender, stop: AtomicBool::new(false) });
    let watched = Arc::downgrade(&relay);
    let worker = std::thread::Builder::new().stack_size(8 << 20).spawn(move || work(relay))?;
    let outcome = follow(progress, &mut events, None);
    if outcome.is_err() {
        watched.upgrade().iter().for_each(|relay| relay.stop.store(true, Ordering::Relaxed));
        follow(progress, &mut events, Some(Instant::now() + patience))?;
    }
    progress.call_method0("end")?;
    outcome?;
    let result = progress.py().detach(|| worker.join());
    result.map_err(|_| PyRuntimeError::new_err("newkind failed unexpectedly; please report it"))?.map_err(exception)
}
