//! SGD with momentum, and weight decay on matrices only.

use anyhow::{Context, Result};
use candle_core::backprop::GradStore;
use candle_core::{DType, Var};

use crate::config::Finetune;
use crate::kernels::{SgdRule, sgd_step};

pub struct Parameter {
    pub name: String,
    pub variable: Var,
    pub velocity: Var,
    peak_lr: f64,
}

impl Parameter {
    pub fn new(name: impl Into<String>, variable: &Var, peak_lr: f64) -> Result<Self> {
        let velocity = Var::zeros(variable.shape(), DType::F32, variable.device())?;
        Ok(Self { name: name.into(), variable: variable.clone(), velocity, peak_lr })
    }

    /// Gives the variable new values, and forgets where the old ones were heading.
    pub fn restart_at(&self, values: &candle_core::Tensor) -> Result<()> {
        self.variable.set(values)?;
        Ok(self.velocity.set(&values.zeros_like()?)?)
    }

    /// `decay` is the share of the peak learning rate to use. A missing gradient is an error: candle can drop one
    /// silently.
    pub fn step(&self, gradients: &GradStore, decay: f64, settings: &Finetune) -> Result<()> {
        let gradient = gradients.get(&self.variable).with_context(|| format!("{} got no gradient", self.name))?;
        let weight_decay = if self.variable.rank() > 1 { settings.weight_decay } else { 0.0 };
        let rule = SgdRule { lr: decay * self.peak_lr, momentum: settings.momentum, weight_decay };
        Ok(sgd_step(&self.variable, &self.velocity, gradient, rule)?)
    }
}

/// From 1 to a thousandth as `progress` goes from 0 to 1.
pub fn cosine_decay(progress: f64) -> f64 {
    1e-3 + 0.999 * 0.5 * (1.0 + (std::f64::consts::PI * progress).cos())
}
