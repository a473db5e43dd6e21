//! Seeded randomness. candle's CPU generator cannot be seeded.

use candle_core::{Device, Result, Shape, Tensor};
use rand::{RngExt as _, SeedableRng};
use rand_distr::StandardNormal;

pub type Rng = rand::rngs::ChaCha8Rng;

/// The generator for one purpose. Nothing draws from another's stream, so a resumed run has no state to restore.
pub fn seeded(seed: u32, purpose: impl AsRef<[u8]>) -> Rng {
    Rng::from_seed(blake3::Hasher::new().update(&seed.to_le_bytes()).update(purpose.as_ref()).finalize().into())
}

pub fn normal(rng: &mut Rng, shape: impl Into<Shape>, deviation: f32, device: &Device) -> Result<Tensor> {
    let shape = shape.into();
    let values = (0..shape.elem_count()).map(|_| deviation * rng.sample::<f32, _>(StandardNormal)).collect();
    Tensor::from_vec(values, shape, device)
}
