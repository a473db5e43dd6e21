//! The heads that methods put on top of a feature.

use candle_core::{DType, Device, Result, Tensor, Var};

use super::optimiser::Parameter;
use crate::kernels::{Linear, Rng, affine, normal, unit};

/// Prototypes are used at length 1, so their stored length only sets how fast they turn. This is the length of a row
/// of a freshly initialised linear layer.
pub const START_LENGTH: f64 = 0.577;

pub fn random_prototypes(shape: (usize, usize), rng: &mut Rng, device: &Device) -> Result<Var> {
    Var::from_tensor(&(unit(&normal(rng, shape, 1.0, device)?)? * START_LENGTH)?)
}

/// Linear layers with GELU between them, to a unit-length output.
pub struct Projection {
    layers: Vec<(Var, Var)>,
}

impl Projection {
    pub fn new(widths: &[usize], rng: &mut Rng, device: &Device) -> Result<Self> {
        let layer = |pair: &[usize]| {
            Ok((
                Var::from_tensor(&normal(rng, (pair[1], pair[0]), 0.02, device)?)?,
                Var::zeros(pair[1], DType::F32, device)?,
            ))
        };
        Ok(Self { layers: widths.windows(2).map(layer).collect::<Result<_>>()? })
    }

    /// DINO's three-layer head.
    pub fn deep(width: usize, rng: &mut Rng, device: &Device) -> Result<Self> {
        let hidden = (3 * width).min(2048);
        Self::new(&[width, hidden, hidden, 256], rng, device)
    }

    pub fn parameters(&self, peak_lr: f64) -> anyhow::Result<Vec<Parameter>> {
        let layers = self.layers.iter().enumerate();
        let named = layers.flat_map(|(i, (weight, bias))| [(i, "weight", weight), (i, "bias", bias)]);
        named.map(|(i, part, variable)| Parameter::new(format!("projection.{i}.{part}"), variable, peak_lr)).collect()
    }

    /// The published methods project a feature before it is normalised, when it is about sqrt(width) long.
    pub fn of_features(&self, features: &Tensor) -> Result<Tensor> {
        self.forward(&affine(features, (features.dim(1)? as f64).sqrt(), 0.0)?)
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for (i, (weight, bias)) in self.layers.iter().enumerate() {
            let layer = Linear::new(weight.as_tensor().clone(), bias.as_tensor().clone());
            x = if i + 1 < self.layers.len() { layer.forward_gelu(&x)? } else { layer.forward(&x)? };
        }
        unit(&x)
    }
}
