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

    /// Unit-length pooled patch features, `(samples, squares, width)`, where there are any.
    fn patches(&self, _samples: &[Sample]) -> Result<Option<Tensor>> {
        Ok(None)
    }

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

/// Where the input of a model's first tuned block comes from.
pub trait TokenSource: Sync {
    /// Views are numbered below this.
    fn views(&self) -> usize;
    fn tokens(&self, samples: &[Sample]) -> Result<Vec<Tokens>>;
}

/// A bank, by view and then by row.
impl TokenSource for Vec<Vec<Tokens>> {
    fn views(&self) -> usize {
        self.len()
    }

    fn tokens(&self, samples: &[Sample]) -> Result<Vec<Tokens>> {
        Ok(samples.iter().map(|sample| self[sample.view][sample.row].clone()).collect())
    }
}

/// A ViT's blocks from `first` on.
pub struct TunedBlocks<'a> {
    vit: Vit,
    first: usize,
    variables: Vec<(String, Var)>,
    source: Box<dyn TokenSource + 'a>,
}

impl<'a> TunedBlocks<'a> {
    pub fn new(vit: &Vit, first: usize, source: impl TokenSource + 'a) -> Result<Self> {
        let variables: Vec<_> = vit
            .tunable(first)
            .map(|(name, tensor)| Ok((name.clone(), variable_from(tensor)?)))
            .collect::<Result<_>>()?;
        let vit = vit.with(variables.iter().map(|(name, variable)| (name.clone(), variable.as_tensor().clone())));
        Ok(Self { vit, first, variables, source: Box::new(source) })
    }
}

impl Encoder for TunedBlocks<'_> {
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
        let (views, first) = (self.source.views(), rng.random_range(0..self.source.views()));
        [first, (first + rng.random_range(1..views)) % views]
    }

    fn encode(&self, samples: &[Sample]) -> Result<Tensor> {
        Ok(self.vit.features(&self.source.tokens(samples)?, self.first)?)
    }

    fn patches(&self, samples: &[Sample]) -> Result<Option<Tensor>> {
        ensure!(self.first == self.vit.architecture.last_block(), "patches train through the last block alone");
        Ok(Some(self.vit.patch_head(self.vit.architecture.pool(), None)?.forward(&self.source.tokens(samples)?)?))
    }
}
