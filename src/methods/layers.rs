//! The projection heads that methods put on top of a feature.

use candle_core::{DType, Device, Result, Tensor, Var};

use crate::kernels::{Linear, Rng, normal, unit};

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

    pub fn variables(&self) -> impl Iterator<Item = (String, &Var)> {
        let layers = self.layers.iter().enumerate();
        layers.flat_map(|(i, (weight, bias))| {
            [(format!("projection.{i}.weight"), weight), (format!("projection.{i}.bias"), bias)]
        })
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
