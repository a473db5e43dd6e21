//! Remembering files' digests, so that an unchanged file is not read again.

use std::collections::HashMap;
use std::fs::{self, Metadata};
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use anyhow::Result;

use super::{Digest, read_json, write_atomically};

/// A file written this recently could change again within one tick of a coarse clock.
const SETTLED_AFTER: Duration = Duration::from_secs(2);

/// From a hash of a file's path, size and times to the digests of its contents.
type Known = HashMap<Digest, Vec<Digest>>;

pub struct Memo {
    path: PathBuf,
    before: Known,
    now: Mutex<Known>,
}

fn stamp(path: &Path, metadata: &Metadata) -> Result<Digest> {
    // A copy can forge the time of modification, but not the time of the last change.
    #[cfg(unix)]
    let identity = {
        use std::os::unix::fs::MetadataExt;
        (metadata.ino(), metadata.ctime(), metadata.ctime_nsec())
    };
    #[cfg(not(unix))]
    let identity = ();
    Ok(Digest::of(format!("{path:?} {} {:?} {identity:?}", metadata.len(), metadata.modified()?).as_bytes()))
}

impl Memo {
    pub(super) fn open(path: PathBuf) -> Self {
        Self { before: read_json(&path).unwrap_or_default(), now: Mutex::default(), path }
    }

    /// What `compute` gives for the file at `path`, from memory if the file is unchanged.
    pub fn digests(&self, path: &Path, compute: impl FnOnce() -> Result<Vec<Digest>>) -> Result<Vec<Digest>> {
        let (started, metadata) = (SystemTime::now(), fs::metadata(path)?);
        let stamp = stamp(path, &metadata)?;
        let digests = self.before.get(&stamp).cloned().map_or_else(compute, Ok)?;
        if started.duration_since(metadata.modified()?).is_ok_and(|age| age > SETTLED_AFTER) {
            self.now.lock().expect("inserting does not panic").insert(stamp, digests.clone());
        }
        Ok(digests)
    }

    pub fn digest(&self, path: &Path) -> Result<Digest> {
        Ok(self.digests(path, || Ok(vec![Digest::of_file(path)?]))?[0])
    }

    /// Keeps what was asked for since opening. Failing to costs only time, so it is no error.
    pub fn save(self) {
        let now = self.now.into_inner().expect("inserting does not panic");
        if let (false, Ok(json)) = (now == self.before, serde_json::to_vec(&now)) {
            let _ = write_atomically(&self.path, &json);
        }
    }
}
