//! What a method adds to the training loop.

use anyhow::Result;
use candle_core::{Tensor, Var};

use super::optimiser::Parameter;
use super::{Batch, Encoder};
use crate::kernels::Rng;

/// The named parts of a loss, each with its weight.
pub type Terms = Vec<(&'static str, f64, Tensor)>;

pub trait Objective: Sync {
    /// What it trains besides the encoder.
    fn parameters(&self) -> Vec<&Parameter>;
    /// What else it changes as it goes, which a checkpoint must keep.
    fn state(&self) -> Vec<(String, Var)> {
        Vec::new()
    }
    fn begin_epoch(&self, _epoch: usize, _encoder: &dyn Encoder) -> Result<()> {
        Ok(())
    }
    /// Called before an epoch's steps, and before the rest of them in a run that resumes.
    fn before_steps(&self) -> Result<()> {
        Ok(())
    }
    /// A row whose view is to stand in for `row`'s second one.
    fn partner(&self, _row: usize, _rng: &mut Rng) -> Result<Option<usize>> {
        Ok(None)
    }
    /// A GPU calls this for an epoch's first steps and replays it for the rest, so it may depend on nothing that
    /// changes within an epoch but tensors, and may read none of those back.
    fn loss(&self, batch: &Batch) -> Result<Terms>;
}
