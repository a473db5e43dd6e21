//! A training phase's whole state in one file. Every random draw follows from the step, so none is stored.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Var};
use serde::{Deserialize, Serialize};

use super::Epoch;
use crate::progress::SaveTimer;
use crate::store::{Digest, write_atomically};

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
    let mut bytes =
        safetensors::serialize(tensors, Some([("progress".into(), serde_json::to_string(progress)?)].into()))?;
    bytes.extend(Digest::of(&bytes).0);
    write_atomically(path, &bytes)
}

/// Sets `state` from `path`. If that is missing or damaged, it stays as it is and training starts afresh.
pub fn restore(path: &Path, state: &[(String, Var)]) -> Result<Progress> {
    let bytes = std::fs::read(path).unwrap_or_default();
    let Some((bytes, _)) = bytes.split_last_chunk().filter(|(bytes, digest)| Digest::of(bytes) == Digest(**digest))
    else {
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
