//! Optimiser steps in place. candle's SGD has no momentum, and its AdamW keeps its moments from a checkpoint.

use candle_core::{Result, Tensor, Var};

use super::{AdamRule, Gpu, SgdRule, cpu};

/// `velocity = momentum velocity + gradient + decay weight`, then `weight -= lr velocity`.
pub fn sgd_step(weight: &Var, velocity: &Var, gradient: &Tensor, rule: SgdRule) -> Result<()> {
    match Gpu::of(weight) {
        Some(gpu) => gpu.sgd_step(weight, velocity, gradient, rule),
        None => cpu::descent::sgd_step(weight, velocity, gradient, rule),
    }
}

/// One step of AdamW, on running means of the gradient and of its square.
pub fn adam_step(weight: &Var, moments: [&Var; 2], gradient: &Tensor, rule: AdamRule) -> Result<()> {
    match Gpu::of(weight) {
        Some(gpu) => gpu.adam_step(weight, moments, gradient, rule),
        None => cpu::descent::adam_step(weight, moments, gradient, rule),
    }
}
