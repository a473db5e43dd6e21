//! Optimiser steps in place.

use candle_core::{CpuStorage, InplaceOp3, Layout, Result, Tensor, Var};
use rayon::prelude::*;

use super::contiguous;
use crate::kernels::arguments::{AdamRule, BETAS, EPSILON, SgdRule};

pub fn sgd_step(weight: &Var, velocity: &Var, gradient: &Tensor, rule: SgdRule) -> Result<()> {
    let gradient = gradient.contiguous()?;
    let [lr, momentum, decay] = [rule.lr, rule.momentum, rule.weight_decay].map(|value| value as f32);
    velocity.inplace_op3(&gradient, weight, &Update(|v, g, w| momentum * v + g + decay * w))?;
    weight.inplace_op3(velocity, velocity, &Update(|w, v, _| w - lr * v))
}

pub fn adam_step(weight: &Var, [mean, square]: [&Var; 2], gradient: &Tensor, rule: AdamRule) -> Result<()> {
    let (gradient, [b1, b2]) = (gradient.contiguous()?, BETAS.map(|beta| beta as f32));
    // Each moment is corrected for its start at zero.
    let step = f64::from(rule.step.to_scalar::<u32>()?);
    let [first, second] = BETAS.map(|beta| (1.0 - beta.powf(step)).recip());
    let [kept, first, second] =
        [1.0 - rule.lr * rule.weight_decay, rule.lr * first, second].map(|factor| factor as f32);
    mean.inplace_op3(&gradient, &gradient, &Update(|m, g, _| b1 * m + (1.0 - b1) * g))?;
    square.inplace_op3(&gradient, &gradient, &Update(|s, g, _| b2 * s + (1.0 - b2) * g * g))?;
    weight.inplace_op3(
        mean,
        square,
        &Update(|w, m, s: f32| kept * w - first * m / ((second * s).sqrt() + EPSILON as f32)),
    )
}

/// Overwrites the first of three tensors with a function of all three, value by value.
struct Update<F: Fn(f32, f32, f32) -> f32 + Sync>(F);

impl<F: Fn(f32, f32, f32) -> f32 + Sync> InplaceOp3 for Update<F> {
    fn name(&self) -> &'static str {
        "update"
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
        let (y, z) = (contiguous(y, y_at)?, contiguous(z, z_at)?);
        x.par_chunks_mut(CHUNK).zip(y.par_chunks(CHUNK)).zip(z.par_chunks(CHUNK)).for_each(|((x, y), z)| {
            x.iter_mut().zip(y).zip(z).for_each(|((x, y), z)| *x = self.0(*x, *y, *z));
        });
        Ok(())
    }
}
