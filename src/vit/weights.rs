//! A model's tensors, by name.

use std::collections::BTreeMap;

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::Architecture;
use crate::kernels::{LayerNorm, values};
use crate::store::Digest;

/// The tensors that training has changed so far, by name.
pub type Tuned = BTreeMap<String, Tensor>;

/// The weights, in f32, under timm's names but with `attn.qkv` apart as `attn.q`, `attn.k` and `attn.v`.
#[derive(Clone)]
pub struct Vit {
    pub architecture: Architecture,
    pub device: Device,
    pub(super) tensors: BTreeMap<String, Tensor>,
}

impl Vit {
    pub(super) fn tensor(&self, name: &str) -> Result<Tensor> {
        self.tensors.get(name).cloned().ok_or_else(|| candle_core::Error::msg(format!("the model has no `{name}`")))
    }

    pub(super) fn norm(&self, name: &str) -> Result<LayerNorm> {
        let (gain, shift) = (self.tensor(&format!("{name}.weight"))?, self.tensor(&format!("{name}.bias"))?);
        Ok(LayerNorm { gain, shift, epsilon: self.architecture.epsilon })
    }

    /// The tensors that train when blocks from `first` on are unfrozen. The keys' bias is not among them: it adds the
    /// same to every score, and the softmax cancels it.
    pub fn tunable(&self, first: usize) -> impl Iterator<Item = (&String, &Tensor)> {
        self.tensors.iter().filter(move |(name, _)| block_of(name) >= Some(first) && !name.ends_with("attn.k.bias"))
    }

    /// This model with some of its tensors replaced.
    pub fn with(&self, tensors: impl IntoIterator<Item = (String, Tensor)>) -> Self {
        let mut vit = self.clone();
        vit.tensors.extend(tensors);
        vit
    }
}

/// The block that the tensor of this name belongs to.
pub fn block_of(name: &str) -> Option<usize> {
    name.strip_prefix("blocks.")?.split('.').next()?.parse().ok()
}

/// The tuned tensors that the input of block `depth` depends on.
pub fn before(tuned: &Tuned, depth: usize) -> Tuned {
    let mut tuned = tuned.clone();
    tuned.retain(|name, _| block_of(name) < Some(depth));
    tuned
}

pub fn digest_of(tensors: &Tuned) -> anyhow::Result<Digest> {
    let digest = |(name, tensor)| Ok((name, Digest::of(bytemuck::cast_slice(&values(tensor)?))));
    Ok(Digest::of_value(&tensors.par_iter().map(digest).collect::<Result<Vec<_>>>()?))
}
