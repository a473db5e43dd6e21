//! Ctrl-C, and the signal that a scheduler sends before it kills.

use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub const EXIT_CODE: u8 = 130;
pub const SAVED: &str = "stopped; the work so far is saved, and the same command goes on from there";
/// Extraction and training stop and save within this. A clustering cannot be saved halfway, and is not waited for.
const PATIENCE: Duration = Duration::from_secs(5);

static ASKED: AtomicBool = AtomicBool::new(false);

pub fn is_asked() -> bool {
    ASKED.load(Ordering::Relaxed)
}

pub fn listen() {
    let leave = || {
        let _ = writeln!(std::io::stderr(), "\nstopped; the same command goes on from the last save");
        std::process::exit(EXIT_CODE.into())
    };
    // Where the signals are taken already, as under nohup, they stay as they are.
    let _ = ctrlc::try_set_handler(move || match ASKED.swap(true, Ordering::Relaxed) {
        true => leave(),
        false => drop(std::thread::spawn(move || {
            std::thread::sleep(PATIENCE);
            leave()
        })),
    });
}
