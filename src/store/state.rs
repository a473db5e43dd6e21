//! What an output folder records of its run.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::{Digest, FORMAT, MARKER, Record, read_json};

pub const SETTINGS: &str = "settings.toml";
pub(super) const LOCK: &str = "lock";
pub(super) const STATE: &str = "state.json";

/// By their paths from the folder, the digests that some files had when newkind wrote them.
pub(super) type Written = BTreeMap<String, Digest>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub source: PathBuf,
    /// Where the folder was when the run's paths were recorded.
    #[serde(default)]
    pub home: PathBuf,
    /// The settings as they were last asked for, with each `"auto"` still open.
    #[serde(default)]
    pub asked: Option<String>,
    /// A hash of what was asked for, and what `"auto"` then took from the machine, as `key=value`.
    pub chosen: Option<(Digest, Vec<String>)>,
    /// The key of the last estimate of the class count, and its result with the least and the most.
    pub estimate: Option<(Digest, [usize; 3])>,
    pub stages: BTreeMap<String, Record>,
    /// Of the settings, and of what is in `previous/`.
    #[serde(default)]
    pub(super) written: Written,
    /// Files that have yet to move to `previous/`, files that have yet to move in, and what those may replace.
    pub(super) retiring: Vec<String>,
    pub(super) arriving: Vec<String>,
    #[serde(default)]
    pub(super) replaceable: Written,
}

/// Whether `path` is a plain file with this digest.
pub(super) fn is_as_written(path: &Path, digest: Option<&Digest>) -> bool {
    let is_file = || path.symlink_metadata().is_ok_and(|file| file.is_file());
    digest.is_some_and(|digest| is_file() && Digest::of_file(path).is_ok_and(|found| found == *digest))
}

impl State {
    /// False while files are on the move.
    pub fn is_settled(&self) -> bool {
        self.retiring.is_empty() && self.arriving.is_empty()
    }

    pub fn is_in(folder: &Path) -> bool {
        folder.join(MARKER).join(STATE).is_file()
    }

    /// Whether `folder` has settings that may be a person's.
    pub fn has_edited_settings(&self, folder: &Path) -> bool {
        let (file, known) = (folder.join(SETTINGS), [&self.written, &self.replaceable]);
        file.exists() && !known.iter().any(|written| is_as_written(&file, written.get(SETTINGS)))
    }

    /// Where a recorded `path` is now. If it is gone, it may have moved together with `folder`.
    pub fn follow(&self, path: &Path, folder: &Path) -> PathBuf {
        let moved = || {
            let now = folder.canonicalize().ok()?;
            let shared = self.home.ancestors().zip(now.ancestors()).find(|(then, _)| path.starts_with(then))?;
            Some(shared.1.join(path.strip_prefix(shared.0).ok()?)).filter(|moved| moved.exists())
        };
        (path.is_absolute() && !path.exists()).then(moved).flatten().unwrap_or_else(|| path.into())
    }

    /// The state of the folder at `path`, which is empty if no run has used it.
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.join(MARKER).join(STATE);
        if !file.exists() {
            // File managers leave dot-files in folders that look empty.
            let is_visible = |file: fs::DirEntry| !file.file_name().as_encoded_bytes().starts_with(b".");
            let foreign = path.is_file() || fs::read_dir(path).is_ok_and(|files| files.flatten().any(is_visible));
            // A cache and an export have the marker too, but no lock in it.
            ensure!(
                !foreign || path.join(MARKER).join(LOCK).exists(),
                "{} is not empty and is not a newkind output folder; choose another",
                path.display()
            );
            return Ok(Self { format: FORMAT, ..Self::default() });
        }
        let damaged = || {
            format!("the record of the run in {} is damaged; delete {} to run again", path.display(), file.display())
        };
        let state: serde_json::Value = read_json(&file).with_context(damaged)?;
        ensure!(
            state["format"].as_u64() <= Some(FORMAT.into()),
            "{} was written by a newer newkind; upgrade, or choose another --out",
            path.display()
        );
        // Whatever is written to the folder from now on is in today's format.
        Ok(Self { format: FORMAT, ..serde_json::from_value(state).with_context(damaged)? })
    }
}
