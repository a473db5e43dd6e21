//! Optimiser steps in place, a launch to a tensor.

use candle_core::{DType, Result, Tensor};

use super::launch::{Launch, sources};
use super::{Gpu, at_once};
use crate::kernels::arguments::{AdamRule, BETAS, EPSILON, SgdRule};

/// For a `weight` and the `others` that go with it.
fn over(kernel: &str, weight: &Tensor, others: &[&Tensor]) -> Result<Launch> {
    if others.iter().chain([&weight]).any(|other| (other.shape(), other.dtype()) != (weight.shape(), DType::F32)) {
        candle_core::bail!("a weight, its gradient and its moments are f32 tensors of one shape");
    }
    let each = at_once(weight.elem_count());
    Ok(Launch::threads(sources!("descent.cu"), format!("{kernel}<{each}>"), weight.elem_count() / each))
}

impl Gpu {
    pub fn sgd_step(&self, weight: &Tensor, velocity: &Tensor, gradient: &Tensor, rule: SgdRule) -> Result<()> {
        let (gradient, count) = (self.dense(gradient)?, weight.elem_count());
        let launch = over("sgd", weight, &[velocity, &gradient])?;
        self.launch(launch, &[weight, velocity, &gradient, &count, &rule.lr, &rule.momentum, &rule.weight_decay])
    }

    pub fn adam_step(
        &self,
        weight: &Tensor,
        moments: [&candle_core::Var; 2],
        gradient: &Tensor,
        rule: AdamRule,
    ) -> Result<()> {
        let (gradient, count) = (self.dense(gradient)?, weight.elem_count());
        let ([mean, square], [first, second]) =
            (moments.map(|moment| moment.as_tensor()), BETAS.map(|beta| 1.0 - beta));
        let (launch, AdamRule { lr, weight_decay, step }) = (over("adamw", weight, &[mean, square, &gradient])?, rule);
        self.launch(
            launch,
            &[weight, mean, square, &gradient, step, &count, &lr, &weight_decay, &first, &second, &EPSILON],
        )
    }
}
