//! What training differentiates: from a row and a view to a unit-length feature.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use rand::Rng as _;

use super::Tuned;
use super::trainer::DIVERGED;
use crate::cluster::Rows;
use crate::kernels::{Rng, Tokens};
use crate::vit::Vit;

#[derive(Clone, Copy)]
pub struct Sample {
    pub row: usize,
    pub view: usize,
}

pub trait Encoder: Sync {
    fn device(&self) -> &Device;
    fn width(&self) -> usize;
    fn variables(&self) -> &[(String, Var)];
    /// The most samples whose activations should be held at once.
    fn chunk(&self) -> usize;
    /// Two different views to compare.
    fn draw_views(&self, rng: &mut Rng) -> [usize; 2];
    fn encode(&self, samples: &[Sample]) -> Result<Tensor>;

    /// `samples` a chunk at a time, with no gradient.
    fn encode_frozen(&self, samples: &[Sample]) -> Result<Tensor> {
        let chunks = samples.chunks(self.chunk()).map(|chunk| Ok(self.encode(chunk)?.detach()));
        Ok(Tensor::cat(&chunks.collect::<Result<Vec<_>>>()?, 0)?)
    }

    fn centre_features(&self, rows: &[usize]) -> Result<Rows> {
        let samples: Vec<Sample> = rows.iter().map(|&row| Sample { row, view: 0 }).collect();
        let features = Rows::from_tensor(&self.encode_frozen(&samples)?)?;
        ensure!(features.values.iter().all(|value| value.is_finite()), "the features are not finite: {DIVERGED}");
        Ok(features)
    }

    fn tuned(&self) -> Tuned {
        self.variables().iter().map(|(name, variable)| (name.clone(), variable.as_detached_tensor())).collect()
    }
}

/// A variable with values of its own. candle would share a tensor that came from a variable.
pub(super) fn variable_from(tensor: &Tensor) -> Result<Var> {
    Ok(Var::from_tensor(&tensor.detach().force_contiguous()?)?)
}

/// A ViT's blocks from `first` on, over a bank of their inputs.
pub struct TunedBlocks {
    vit: Vit,
    first: usize,
    variables: Vec<(String, Var)>,
    /// By view, then by row.
    bank: Vec<Vec<Tokens>>,
}

impl TunedBlocks {
    pub fn new(vit: &Vit, first: usize, bank: Vec<Vec<Tokens>>) -> Result<Self> {
        let variables: Vec<_> = vit
            .tunable(first)
            .map(|(name, tensor)| Ok((name.clone(), variable_from(tensor)?)))
            .collect::<Result<_>>()?;
        let vit = vit.with(variables.iter().map(|(name, variable)| (name.clone(), variable.as_tensor().clone())));
        Ok(Self { vit, first, variables, bank })
    }
}

impl Encoder for TunedBlocks {
    fn device(&self) -> &Device {
        &self.vit.device
    }

    fn width(&self) -> usize {
        self.vit.architecture.width
    }

    fn variables(&self) -> &[(String, Var)] {
        &self.variables
    }

    fn chunk(&self) -> usize {
        // A whole block of ViT-B keeps about 50 MB an image for its backward pass.
        match self.vit.architecture.last_block() - self.first {
            0 => 512,
            whole_blocks => (if self.device().is_cpu() { 32 } else { 128 } / whole_blocks).max(1),
        }
    }

    fn draw_views(&self, rng: &mut Rng) -> [usize; 2] {
        let (views, first) = (self.bank.len(), rng.random_range(0..self.bank.len()));
        [first, (first + rng.random_range(1..views)) % views]
    }

    fn encode(&self, samples: &[Sample]) -> Result<Tensor> {
        let tokens: Vec<Tokens> = samples.iter().map(|sample| self.bank[sample.view][sample.row].clone()).collect();
        Ok(self.vit.features(&tokens, self.first)?)
    }
}
