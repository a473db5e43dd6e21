//! SGD with momentum, and AdamW. Under both, only matrices decay.

use anyhow::{Context, Result};
use candle_core::{DType, Tensor, Var};
use serde::Serialize;

use super::shared::Schedule;
use crate::kernels::{AdamRule, Gradients, SgdRule, adam_step, sgd_step};

#[derive(Clone, Copy, Serialize)]
pub enum Rule {
    Sgd { momentum: f64, weight_decay: f64 },
    AdamW { weight_decay: f64 },
}

impl Rule {
    pub fn sgd(settings: &Schedule) -> Self {
        Self::Sgd { momentum: settings.momentum, weight_decay: settings.weight_decay }
    }
}

fn zeros_like(variable: &Var) -> Result<Var> {
    Ok(Var::zeros(variable.shape(), DType::F32, variable.device())?)
}

pub struct Parameter {
    pub name: String,
    pub variable: Var,
    pub velocity: Var,
    peak_lr: f64,
}

impl Parameter {
    pub fn new(name: impl Into<String>, variable: &Var, peak_lr: f64) -> Result<Self> {
        let velocity = zeros_like(variable)?;
        Ok(Self { name: name.into(), variable: variable.clone(), velocity, peak_lr })
    }

    /// Gives the variable new values, and forgets where the old ones were heading.
    pub fn restart_at(&self, values: &Tensor) -> Result<()> {
        self.variable.set(values)?;
        Ok(self.velocity.set(&values.zeros_like()?)?)
    }
}

pub struct Optimiser<'a> {
    rule: Rule,
    parameters: Vec<&'a Parameter>,
    /// AdamW's mean squared gradients, for each parameter.
    squares: Vec<Var>,
}

impl<'a> Optimiser<'a> {
    pub fn new(rule: Rule, parameters: Vec<&'a Parameter>) -> Result<Self> {
        let squares = parameters.iter().filter(|_| matches!(rule, Rule::AdamW { .. }));
        let squares = squares.map(|parameter| zeros_like(&parameter.variable)).collect::<Result<_>>()?;
        Ok(Self { rule, parameters, squares })
    }

    /// All that changes with a step, by name.
    pub fn state(&self) -> Vec<(String, Var)> {
        let named = |prefix: &str, p: &Parameter, variable: &Var| (format!("{prefix}{}", p.name), variable.clone());
        let own = self.parameters.iter().flat_map(|p| [named("", p, &p.variable), named("velocity.", p, &p.velocity)]);
        own.chain(self.parameters.iter().zip(&self.squares).map(|(p, square)| named("square.", p, square))).collect()
    }

    /// `share` is that of the peak learning rates, and `step` is a u32 that counts from 1. A missing gradient is an
    /// error: candle can drop one silently.
    pub fn step(&self, gradients: &Gradients, share: f64, step: &Tensor) -> Result<()> {
        for (i, Parameter { name, variable, velocity, peak_lr }) in self.parameters.iter().enumerate() {
            let gradient = gradients.get(variable).with_context(|| format!("{name} got no gradient"))?;
            let (lr, decays) = (share * peak_lr, f64::from(u8::from(variable.rank() > 1)));
            match self.rule {
                Rule::Sgd { momentum, weight_decay } => sgd_step(
                    variable,
                    velocity,
                    gradient,
                    SgdRule { lr, momentum, weight_decay: decays * weight_decay },
                )?,
                Rule::AdamW { weight_decay } => {
                    let rule = AdamRule { lr, weight_decay: decays * weight_decay, step };
                    adam_step(variable, [velocity, &self.squares[i]], gradient, rule)?
                }
            }
        }
        Ok(())
    }
}

/// From 1 to a thousandth as `progress` goes from 0 to 1.
pub fn cosine_decay(progress: f64) -> f64 {
    1e-3 + 0.999 * 0.5 * (1.0 + (std::f64::consts::PI * progress).cos())
}
