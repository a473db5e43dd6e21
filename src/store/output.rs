//! A run's output folder. It holds the files of one run only, and what it replaces moves to `previous/`.
//!
//! Publishing copies a step's files into the marker folder, writes the moves that remain into the state, and then
//! makes them. Whoever opens the folder next finishes moves that a kill cut short.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};

use super::files::{create_parent, empty_folder, remove_unfinished, sync_folder};
use super::{Digest, FORMAT, MARKER, Record, Step, read_json, write_json};

const SETTINGS: &str = "settings.toml";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct State {
    format: u32,
    pub source: PathBuf,
    /// A hash of what was asked for, and what `"auto"` then took from the machine, as `key=value`.
    pub chosen: Option<(Digest, Vec<String>)>,
    /// The key of the last estimate of the class count, and its result with the least and the most.
    pub estimate: Option<(Digest, [usize; 3])>,
    pub stages: BTreeMap<String, Record>,
    /// Files that have yet to move to `previous/`, and then files that have yet to move in.
    retiring: Vec<String>,
    arriving: Vec<String>,
}

impl State {
    /// False while files are on the move.
    pub fn is_settled(&self) -> bool {
        self.retiring.is_empty() && self.arriving.is_empty()
    }

    /// The state of the folder at `path`, which is empty if no run has used it.
    pub fn read(path: &Path) -> Result<Self> {
        let file = path.join(MARKER).join("state.json");
        if !file.exists() {
            // File managers leave dot-files in folders that look empty.
            let is_visible = |file: fs::DirEntry| !file.file_name().as_encoded_bytes().starts_with(b".");
            let foreign = path.is_file() || fs::read_dir(path).is_ok_and(|files| files.flatten().any(is_visible));
            ensure!(
                !foreign || path.join(MARKER).is_dir(),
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
        serde_json::from_value(state).with_context(damaged)
    }
}

/// An output folder, locked for writing.
pub struct Output {
    path: PathBuf,
    pub state: State,
    _lock: File,
}

impl Output {
    pub fn open(path: &Path) -> Result<Self> {
        State::read(path)?;
        let marker = path.join(MARKER);
        let lock = fs::create_dir_all(&marker).and_then(|()| File::create(marker.join("lock")));
        let lock = lock.with_context(|| format!("cannot write to {}; choose another --out", path.display()))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another run is writing to {}; wait, or choose another --out", path.display())
            }
            other => other?,
        }
        remove_unfinished(&marker)?;
        let mut output = Self { path: path.into(), state: State::read(path)?, _lock: lock };
        output.finish_moves()?;
        Ok(output)
    }

    pub fn save_state(&self) -> Result<()> {
        write_json(&self.path.join(MARKER).join("state.json"), &self.state)
    }

    fn staging(&self) -> PathBuf {
        self.path.join(MARKER).join("staging")
    }

    /// Makes `step` the folder's result for `stage`, and retires the results of the `stale` stages.
    pub fn publish(&mut self, stage: &str, step: &Step, stale: &[&str], settings: &str) -> Result<()> {
        let staging = self.staging();
        let stage_files = || -> Result<()> {
            empty_folder(&self.staging())?;
            step.record.files.par_iter().try_for_each(|(name, _)| place(&step.file(name), &staging.join(name)))?;
            super::write_atomically(&self.staging().join(SETTINGS), settings.as_bytes())
        };
        stage_files().with_context(|| format!("cannot write to {}", self.path.display()))?;

        let replaced: Vec<Record> =
            stale.iter().chain([&stage]).filter_map(|stage| self.state.stages.remove(*stage)).collect();
        self.state.arriving = step.record.files.keys().cloned().chain([SETTINGS.into()]).collect();
        // A file in the way is kept too, whoever put it there. The settings are kept with the results that they made.
        let old = replaced.iter().flat_map(|record| record.files.keys()).chain(step.record.files.keys());
        self.state.retiring = old.cloned().chain((!replaced.is_empty()).then(|| SETTINGS.into())).collect();
        self.state.stages.insert(stage.into(), step.record.clone());
        self.save_state()?;
        self.finish_moves()
    }

    fn finish_moves(&mut self) -> Result<()> {
        if !self.state.retiring.is_empty() {
            move_files(&std::mem::take(&mut self.state.retiring), &self.path, &self.path.join("previous"))?;
            self.save_state()?;
        }
        if !self.state.arriving.is_empty() {
            move_files(&std::mem::take(&mut self.state.arriving), &self.staging(), &self.path)?;
            self.save_state()?;
        }
        Ok(())
    }
}

/// Weights are large and nobody edits them, so they are linked, read-only, where the disk allows. A table is copied:
/// saving over it must change nothing else.
fn place(from: &Path, to: &Path) -> Result<()> {
    create_parent(to)?;
    if from.extension().is_some_and(|extension| extension == "safetensors") && fs::hard_link(from, to).is_ok() {
        let mut permissions = fs::metadata(to)?.permissions();
        permissions.set_readonly(true);
        return Ok(fs::set_permissions(to, permissions)?);
    }
    fs::copy(from, to)?;
    Ok(File::open(to)?.sync_all()?)
}

/// Moves those of `names` that are in `from`, and removes the sub-folders that this empties.
fn move_files(names: &[String], from: &Path, to: &Path) -> Result<()> {
    for name in names {
        let (old, new) = (from.join(name), to.join(name));
        if old.exists() {
            let rename = || {
                create_parent(&new)?;
                // Renaming one link of a file onto another would leave both.
                if new.is_file() {
                    fs::remove_file(&new)?;
                }
                fs::rename(&old, &new)?;
                sync_folder(new.parent().unwrap_or(to))
            };
            rename().with_context(|| format!("cannot move {} to {}", old.display(), new.display()))?;
            if let Some(folder) = old.parent().filter(|folder| *folder != from) {
                // This fails, as it should, while anything is left inside.
                let _ = fs::remove_dir(folder);
            }
        }
    }
    Ok(())
}
