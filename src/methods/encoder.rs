//! What training differentiates: from a row and a view to a unit-length feature.

use std::sync::Arc;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use rand::RngExt as _;

use super::{Sample, Tuned};
use crate::cluster::Rows;
use crate::error::require;
use crate::kernels::{Download, Gathered, Rng};
use crate::tokens::TokenSource;
use crate::vit::Vit;

pub(super) const DIVERGED: &str =
    "training diverged; lower the learning rates (finetune.lr, cure.tune_lr, sepnet.pretrain_lr)";

/// Some samples, ready to be encoded.
#[derive(Clone)]
pub enum Input {
    Tokens(Gathered),
    /// The numbers of rows that the encoder holds.
    Rows(Tensor),
}

impl Input {
    /// The one tensor in which a GPU's inputs of the same size differ.
    pub(super) fn handle(&mut self) -> Option<&mut Tensor> {
        match self {
            Self::Tokens(tokens) => tokens.addresses(),
            Self::Rows(rows) => Some(rows),
        }
    }

    /// In order, with at most `size` samples in each.
    pub(super) fn chunks(&self, size: usize) -> Result<Vec<Self>> {
        let count = match self {
            Self::Tokens(tokens) => tokens.images(),
            Self::Rows(rows) => rows.elem_count(),
        };
        let chunk = |first: usize| match (self, size.min(count - first)) {
            (Self::Tokens(tokens), size) => tokens.part(first, size).map(Self::Tokens),
            (Self::Rows(rows), size) => rows.narrow(0, first, size).map(Self::Rows),
        };
        Ok((0..count).step_by(size).map(chunk).collect::<Result<_, _>>()?)
    }

    fn tokens(&self) -> Result<&Gathered> {
        let Self::Tokens(tokens) = self else { anyhow::bail!("blocks take tokens") };
        Ok(tokens)
    }
}

pub trait Encoder: Sync {
    fn device(&self) -> &Device;
    fn width(&self) -> usize;
    fn variables(&self) -> &[(String, Var)];
    /// The most samples whose activations should be held at once.
    fn chunk(&self) -> usize;
    /// Whether a step is so little work that launching its kernels one by one would take longer than running them.
    fn is_light(&self) -> bool;
    /// Two different views to compare.
    fn draw_views(&self, rng: &mut Rng) -> [usize; 2];
    fn load(&self, samples: &[Sample]) -> Result<Input>;
    fn encode(&self, input: &Input) -> Result<Tensor>;

    /// Unit-length pooled patch features of the first `count` samples, `(samples, squares, width)`, if there are any.
    fn patches(&self, _input: &Input, _count: usize) -> Result<Option<Tensor>> {
        Ok(None)
    }

    fn centre_features(&self, rows: &[usize]) -> Result<Rows> {
        let samples: Vec<Sample> = rows.iter().map(|&row| Sample { row, view: 0 }).collect();
        let start = |chunk| Ok(Download::start(&self.encode(&self.load(chunk)?)?)?);
        let mut features = Rows { values: Vec::with_capacity(rows.len() * self.width()), width: self.width() };
        // A GPU works on one chunk while the last is fetched.
        let mut coming = None;
        for next in samples.chunks(self.chunk()).map(start).map(Some).chain([None]) {
            let arrived: Option<Download> = std::mem::replace(&mut coming, Option::<Result<_>>::transpose(next)?);
            features.values.extend(arrived.map(Download::wait).transpose()?.unwrap_or_default());
        }
        require!(features.is_finite(), NotFinite, "the features are not finite: {DIVERGED}");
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

/// A ViT's blocks from `first` on.
pub struct TunedBlocks<'a> {
    vit: Vit,
    first: usize,
    variables: Vec<(String, Var)>,
    source: Arc<TokenSource<'a>>,
    chunk: usize,
}

impl<'a> TunedBlocks<'a> {
    pub fn new(vit: &Vit, first: usize, source: Arc<TokenSource<'a>>, chunk: usize) -> Result<Self> {
        let variables: Vec<_> = vit
            .tunable(first)
            .map(|(name, tensor)| Ok((name.clone(), variable_from(tensor)?)))
            .collect::<Result<_>>()?;
        let vit = vit.with(variables.iter().map(|(name, variable)| (name.clone(), variable.as_tensor().clone())));
        Ok(Self { vit, first, variables, source, chunk })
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
        self.chunk
    }

    fn is_light(&self) -> bool {
        self.first == self.vit.architecture.last_block()
    }

    fn draw_views(&self, rng: &mut Rng) -> [usize; 2] {
        let (views, first) = (self.source.views, rng.random_range(0..self.source.views));
        [first, (first + rng.random_range(1..views)) % views]
    }

    fn load(&self, samples: &[Sample]) -> Result<Input> {
        Ok(Input::Tokens(Gathered::new(&self.source.tokens(samples)?, self.device())?))
    }

    fn encode(&self, input: &Input) -> Result<Tensor> {
        Ok(self.vit.features(input.tokens()?, self.first)?)
    }

    fn patches(&self, input: &Input, count: usize) -> Result<Option<Tensor>> {
        ensure!(self.first == self.vit.architecture.last_block(), "patches train through the last block alone");
        Ok(Some(self.vit.patch_head(self.vit.architecture.pool(), None)?.forward(input.chunks(count)?[0].tokens()?)?))
    }
}
