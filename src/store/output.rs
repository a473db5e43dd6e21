//! A run's output folder. It holds the files of one run only, and what it replaces moves to `previous/`.
//!
//! Publishing copies a step's files into the marker folder, writes the moves that remain into the state, and then
//! makes them. Whoever opens the folder next finishes moves that a kill cut short. A move replaces only a file
//! that has the digest it was written with, and renames any other.

use std::fs::{self, File, TryLockError};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use rayon::prelude::*;

use super::files::{create_parent, empty_folder, remove_unfinished, sync_folder};
use super::seal::{is_sealed_table, write_sealed_table};
use super::state::{LOCK, SETTINGS, STATE, Written, is_as_written};
use super::tables::Columns;
use super::{Digest, MARKER, State, Step, write_atomically, write_json};

const PREVIOUS: &str = "previous";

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
        let lock = fs::create_dir_all(&marker).and_then(|()| File::create(marker.join(LOCK)));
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
        write_json(&self.path.join(MARKER).join(STATE), &self.state)
    }

    /// The last file of this `name` that `stage` published, if it is still as written, here or in `previous/`.
    pub fn latest(&self, stage: &str, name: &str) -> Option<PathBuf> {
        let retired = format!("{PREVIOUS}/{name}");
        let standing = self.state.stages.get(stage).and_then(|record| record.files.get(name));
        let places = [(self.path.join(name), standing), (self.path.join(&retired), self.state.written.get(&retired))];
        places.into_iter().find(|(path, digest)| is_as_written(path, *digest)).map(|(path, _)| path)
    }

    fn staging(&self) -> PathBuf {
        self.path.join(MARKER).join("staging")
    }

    /// Makes `step` the folder's result for `stage`, and retires the results of the `stale` stages.
    pub fn publish(&mut self, stage: &str, step: &Step, stale: &[&str], settings: &str) -> Result<()> {
        let staging = self.staging();
        let stage_files = || -> Result<()> {
            empty_folder(&staging)?;
            step.record.files.par_iter().try_for_each(|(name, _)| place(&step.file(name), &staging.join(name)))
        };
        stage_files().with_context(|| format!("cannot write to {}", self.path.display()))?;

        let replaced = stale.iter().chain([&stage]).filter_map(|stage| self.state.stages.remove(*stage));
        let old: Written = replaced.flat_map(|record| record.files).collect();
        self.state.stages.insert(stage.into(), step.record.clone());
        self.exchange(old, step.record.files.keys().cloned().collect(), settings)
    }

    /// Brings the settings up to date where they give the same results, unless a person has edited them.
    pub fn restate(&mut self, settings: &str) -> Result<()> {
        let is_current = self.state.written.get(SETTINGS).is_none_or(|was| *was == Digest::of(settings.as_bytes()));
        if is_current || self.state.has_edited_settings(&self.path) {
            return Ok(());
        }
        empty_folder(&self.staging())?;
        self.exchange(Written::new(), Vec::new(), settings)
    }

    /// Retires the `old` results, and brings in `settings` and the `new` files from the staging folder.
    fn exchange(&mut self, mut old: Written, new: Vec<String>, settings: &str) -> Result<()> {
        write_atomically(&self.staging().join(SETTINGS), settings.as_bytes())?;
        // The settings are kept with the results that they made. A file in the way is kept, whoever put it there.
        let keeps_settings = !old.is_empty() || self.state.has_edited_settings(&self.path);
        let (state, settings_file) = (&mut self.state, || String::from(SETTINGS));
        state.retiring = old.keys().chain(&new).cloned().chain(keeps_settings.then(settings_file)).collect();
        state.retiring.retain(|name| self.path.join(name).symlink_metadata().is_ok());
        state.arriving = new.into_iter().chain([settings_file()]).collect();
        state.replaceable = state.written.clone();
        old.extend(
            state.written.insert(settings_file(), Digest::of(settings.as_bytes())).map(|was| (settings_file(), was)),
        );
        state
            .written
            .extend(state.retiring.iter().filter_map(|name| Some((format!("{PREVIOUS}/{name}"), *old.get(name)?))));
        self.save_state()?;
        self.finish_moves()
    }

    /// Writes a table that belongs to no stage.
    pub fn write_table(&self, name: &str, columns: Columns) -> Result<PathBuf> {
        let path = self.path.join(name);
        if path.symlink_metadata().is_ok() && !is_sealed_table(&path) {
            rename_aside(&path)?;
        }
        write_sealed_table(&path, columns, &[]).map(|()| path)
    }

    fn finish_moves(&mut self) -> Result<()> {
        if !self.state.retiring.is_empty() {
            for name in std::mem::take(&mut self.state.retiring) {
                self.move_file(&self.path, &name, &format!("{PREVIOUS}/{name}"))?;
            }
            self.save_state()?;
        }
        if !self.state.arriving.is_empty() {
            for name in std::mem::take(&mut self.state.arriving) {
                self.move_file(&self.staging(), &name, &name)?;
            }
            self.state.replaceable.clear();
            self.save_state()?;
        }
        Ok(())
    }

    /// Moves `name` out of `from`, if it is still there, and removes the sub-folder that this empties.
    fn move_file(&self, from: &Path, name: &str, to: &str) -> Result<()> {
        let (old, new) = (from.join(name), self.path.join(to));
        if old.symlink_metadata().is_err() {
            return Ok(());
        }
        let rename = || {
            create_parent(&new)?;
            if is_as_written(&new, self.state.replaceable.get(to)) {
                // Renaming one link of a file onto another would leave both.
                fs::remove_file(&new)?;
            } else if new.symlink_metadata().is_ok() {
                rename_aside(&new)?;
            }
            fs::rename(&old, &new)?;
            sync_folder(new.parent().unwrap_or(&self.path))
        };
        rename().with_context(|| format!("cannot move {} to {}", old.display(), new.display()))?;
        if let Some(folder) = old.parent().filter(|folder| *folder != from) {
            // This fails, as it should, while anything is left inside.
            let _ = fs::remove_dir(folder);
        }
        Ok(())
    }
}

/// From `metrics.json` to `metrics.kept-1.json`, or the next free number.
fn rename_aside(path: &Path) -> std::io::Result<()> {
    let ending = path.extension().unwrap_or_default().to_string_lossy();
    let mut names = (1..).map(|number| path.with_extension(format!("kept-{number}.{ending}")));
    fs::rename(path, names.find(|name| name.symlink_metadata().is_err()).expect("the numbers never end"))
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
    let mut copy = File::create_new(to)?;
    std::io::copy(&mut File::open(from)?, &mut copy)?;
    Ok(copy.sync_all()?)
}
