//! Optimiser steps in place. candle's SGD has no momentum, and its AdamW keeps its moments from a checkpoint.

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
    let [lr, momentum, decay] = [rule.lr, rule.momentum, rule.weight_decay].map(|value| value as f32);
    velocity.inplace_op3(&gradient, weight, &Update(|v, g, w| momentum * v + g + decay * w))?;
    weight.inplace_op3(velocity, velocity, &Update(|w, v, _| w - lr * v))
}

#[derive(Clone, Copy)]
pub struct AdamRule {
    pub lr: f64,
    pub weight_decay: f64,
    /// From 1.
    pub step: usize,
}

const BETAS: [f64; 2] = [0.9, 0.999];
const EPSILON: f64 = 1e-8;

impl AdamRule {
    /// What the weight is multiplied by, and what corrects each moment for its start at zero.
    fn factors(self) -> [f64; 3] {
        let [first, second] = BETAS.map(|beta| (1.0 - beta.powf(self.step as f64)).recip());
        [1.0 - self.lr * self.weight_decay, self.lr * first, second]
    }
}

/// One step of AdamW, on running means of the gradient and of its square.
pub fn adam_step(weight: &Var, [mean, square]: [&Var; 2], gradient: &Tensor, rule: AdamRule) -> Result<()> {
    if !on_cpu(weight) {
        return composed_adam_step(weight, [mean, square], gradient, rule);
    }
    let (gradient, [b1, b2]) = (gradient.contiguous()?, BETAS.map(|beta| beta as f32));
    let [kept, first, second] = rule.factors().map(|factor| factor as f32);
    mean.inplace_op3(&gradient, &gradient, &Update(|m, g, _| b1 * m + (1.0 - b1) * g))?;
    square.inplace_op3(&gradient, &gradient, &Update(|s, g, _| b2 * s + (1.0 - b2) * g * g))?;
    weight.inplace_op3(
        mean,
        square,
        &Update(|w, m, s: f32| kept * w - first * m / ((second * s).sqrt() + EPSILON as f32)),
    )
}

fn composed_adam_step(weight: &Var, [mean, square]: [&Var; 2], gradient: &Tensor, rule: AdamRule) -> Result<()> {
    let blend = |old: &Var, new: &Tensor, beta: f64| (old.as_detached_tensor() * beta)? + (new * (1.0 - beta))?;
    let (m, s) = (blend(mean, gradient, BETAS[0])?, blend(square, &gradient.sqr()?, BETAS[1])?);
    let [kept, first, second] = rule.factors();
    mean.set(&m)?;
    square.set(&s)?;
    weight.set(&((weight.as_detached_tensor() * kept)? - ((m * first)? / ((s * second)?.sqrt()? + EPSILON)?)?)?)
}

pub(super) fn composed_step(weight: &Var, velocity: &Var, gradient: &Tensor, rule: SgdRule) -> Result<()> {
    let (current, moving) = (weight.as_detached_tensor(), velocity.as_detached_tensor());
    let next = (((moving * rule.momentum)? + gradient)? + (&current * rule.weight_decay)?)?;
    velocity.set(&next)?;
    weight.set(&(current - (next * rule.lr)?)?)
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

#[cfg(test)]
mod tests {
    use candle_nn::{AdamW, Optimizer, ParamsAdamW};

    use super::*;
    use crate::kernels::testing::{assert_close, variable};

    #[test]
    fn both_forms_of_adamw_equal_candles() -> Result<()> {
        for step_with in [adam_step, composed_adam_step] {
            let (ours, theirs) = (variable("w", (5, 7)), variable("w", (5, 7)));
            let (mean, square) = (Var::from_tensor(&ours.zeros_like()?)?, Var::from_tensor(&ours.zeros_like()?)?);
            let mut reference = AdamW::new(vec![theirs.clone()], ParamsAdamW { lr: 0.1, ..Default::default() })?;
            for step in 1..5 {
                reference.backward_step(&theirs.sin()?.sum_all()?)?;
                let gradient = ours.as_detached_tensor().cos()?;
                step_with(&ours, [&mean, &square], &gradient, AdamRule { lr: 0.1, weight_decay: 0.01, step })?;
            }
            assert_close(&ours, &theirs, 1e-5);
        }
        Ok(())
    }
}
