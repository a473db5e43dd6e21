//! A training phase's whole state in one file. Every random draw follows from the step, so none is stored.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Var};
use serde::{Deserialize, Serialize};

use super::encoder::DIVERGED;
use crate::error::require;
use crate::progress::SaveTimer;
use crate::store::{Area, CHECKPOINT, Cache, Entry, Ingredients, sealed, unsealed, write_atomically};

/// Where training is saved as it goes.
#[derive(Clone, Copy)]
pub struct Checkpoints<'a> {
    pub cache: &'a Cache,
    /// Whether to start afresh.
    pub discard: bool,
}

impl Checkpoints<'_> {
    /// A phase's file, which is this run's own while the entry lives.
    pub(super) fn open(self, phase: Ingredients) -> Result<(PathBuf, Entry)> {
        let entry = self.cache.entry(Area::Checkpoints, phase.code(env!("NEWKIND_FINETUNE_CODE")).key())?;
        let file = entry.path.join(CHECKPOINT);
        if self.discard && file.exists() {
            std::fs::remove_file(&file)?;
        }
        Ok((file, entry))
    }
}

/// A row of `history.parquet`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub phase: String,
    pub epoch: usize,
    pub lr: f64,
    /// Means over the epoch's steps.
    pub terms: Vec<(String, f64)>,
}

impl Epoch {
    /// Counts in the terms of one of its `steps`.
    pub(super) fn add(&mut self, terms: &[(&str, f32)], steps: usize) -> Result<()> {
        self.terms.resize(terms.len(), Default::default());
        for (&(name, value), mean) in terms.iter().zip(&mut self.terms) {
            require!(
                value.is_finite(),
                NotFinite,
                "the {name} loss is not finite in epoch {} of {}: {DIVERGED}",
                self.epoch,
                self.phase
            );
            *mean = (name.to_string(), mean.1 + f64::from(value) / steps as f64);
        }
        Ok(())
    }
}

#[derive(Default, Serialize, Deserialize)]
pub struct Progress {
    /// Steps done.
    pub step: usize,
    pub history: Vec<Epoch>,
}

/// Says when to save `state`: a large one so seldom that a GPU spends its time on training.
pub fn timer(state: &[(String, Var)]) -> SaveTimer {
    const BYTES_A_SECOND: f64 = 2e7;
    let bytes: usize = state.iter().map(|(_, variable)| 4 * variable.elem_count()).sum();
    SaveTimer::no_sooner_than(Duration::from_secs_f64(bytes as f64 / BYTES_A_SECOND))
}

/// Safetensors with the progress in its metadata, then a digest of all that.
pub fn save(path: &Path, state: &[(String, Var)], progress: &Progress) -> Result<()> {
    let tensors = state.iter().map(|(name, variable)| (name.as_str(), variable.as_tensor()));
    let bytes = safetensors::serialize(tensors, Some([("progress".into(), serde_json::to_string(progress)?)].into()))?;
    write_atomically(path, &sealed(bytes))
}

/// Sets `state` from `path`. If that is missing or damaged, it stays as it is and training starts afresh.
pub fn restore(path: &Path, state: &[(String, Var)]) -> Result<Progress> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let Some(bytes) = unsealed(&bytes) else {
        return Ok(Progress::default());
    };
    let tensors = candle_core::safetensors::load_buffer(bytes, &Device::Cpu)?;
    for (name, variable) in state {
        ensure!(tensors.contains_key(name), "{} lacks {name}; run again with --force finetune", path.display());
        variable.set(&tensors[name].to_device(variable.device())?)?;
    }
    let (_, header) = safetensors::SafeTensors::read_metadata(bytes)?;
    let progress = header.metadata().as_ref().and_then(|metadata| metadata.get("progress"));
    Ok(serde_json::from_str(progress.context("the checkpoint has no progress")?)?)
}
