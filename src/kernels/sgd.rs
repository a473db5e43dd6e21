//! One step of SGD with momentum and weight decay, which candle's optimiser lacks.

use candle_core::{CpuStorage, InplaceOp3, Layout, Result, Tensor, Var};
use rayon::prelude::*;

use super::{contiguous, on_cpu};

#[derive(Clone, Copy)]
pub struct SgdRule {
    pub lr: f64,
    pub momentum: f64,
    pub weight_decay: f64,
}

/// `velocity = momentum velocity + gradient + decay weight`, then `weight -= lr velocity`, in place.
pub fn sgd_step(weight: &Var, velocity: &Var, gradient: &Tensor, rule: SgdRule) -> Result<()> {
    if !on_cpu(weight) {
        return composed_step(weight, velocity, gradient, rule);
    }
    let gradient = gradient.contiguous()?;
    velocity.inplace_op3(&gradient, weight, &Blend([rule.momentum, 1.0, rule.weight_decay]))?;
    weight.inplace_op3(velocity, velocity, &Blend([1.0, -rule.lr, 0.0]))
}

pub(super) fn composed_step(weight: &Var, velocity: &Var, gradient: &Tensor, rule: SgdRule) -> Result<()> {
    let (current, moving) = (weight.as_detached_tensor(), velocity.as_detached_tensor());
    let next = (((moving * rule.momentum)? + gradient)? + (&current * rule.weight_decay)?)?;
    velocity.set(&next)?;
    weight.set(&(current - (next * rule.lr)?)?)
}

/// Overwrites the first of three tensors with their weighted sum.
struct Blend([f64; 3]);

impl InplaceOp3 for Blend {
    fn name(&self) -> &'static str {
        "blend"
    }

    fn cpu_fwd(
        &self,
        x: &mut CpuStorage,
        _: &Layout,
        y: &CpuStorage,
        y_at: &Layout,
        z: &CpuStorage,
        z_at: &Layout,
    ) -> Result<()> {
        const CHUNK: usize = 1 << 15;
        let CpuStorage::F32(x) = x else { candle_core::bail!("parameters are f32") };
        let ([a, b, c], y, z) = (self.0.map(|factor| factor as f32), contiguous(y, y_at)?, contiguous(z, z_at)?);
        x.par_chunks_mut(CHUNK).zip(y.par_chunks(CHUNK)).zip(z.par_chunks(CHUNK)).for_each(|((x, y), z)| {
            x.iter_mut().zip(y).zip(z).for_each(|((x, y), z)| *x = a * *x + b * y + c * z);
        });
        Ok(())
    }
}
