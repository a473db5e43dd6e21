//! From one batch to its loss and gradients.

use anyhow::{Context, Result, ensure};
use candle_core::{Tensor, Var};

use super::{Encoder, Input};
use crate::kernels::{Gradients, differentiate, weighted_sum};

/// The named parts of a loss, each with its weight.
pub type Terms = Vec<(&'static str, f64, Tensor)>;

/// The same, weighted and in one tensor that has no gradient.
pub struct Weighted {
    pub names: Vec<&'static str>,
    pub values: Tensor,
}

pub fn total(terms: Terms) -> Result<(Tensor, Weighted)> {
    let (names, parts): (Vec<_>, Vec<_>) = terms.into_iter().map(|(name, weight, term)| (name, (weight, term))).unzip();
    let (total, values) = weighted_sum(&parts)?;
    Ok((total, Weighted { names, values }))
}

/// A batch too large to hold is encoded twice: once for the loss, and then a chunk at a
/// time to carry the loss's gradient back. The result is the same.
pub fn gradients(
    encoder: &dyn Encoder,
    input: &Input,
    loss: impl FnOnce(&Tensor) -> Result<Terms>,
) -> Result<(Gradients, Weighted)> {
    let chunks = input.chunks(encoder.chunk())?;
    if chunks.len() == 1 {
        return differentiate(|| total(loss(&encoder.encode(input)?)?));
    }
    let features = chunks.iter().map(|chunk| Ok(encoder.encode(chunk)?.detach())).collect::<Result<Vec<_>>>()?;
    let features = Var::from_tensor(&Tensor::cat(&features, 0)?)?;
    let (mut gradients, terms) = differentiate(|| total(loss(&features)?))?;
    let upstream = gradients.remove(&features).context("the loss does not depend on the features")?;
    for (i, chunk) in chunks.iter().enumerate() {
        let (mut part, ()) = differentiate(|| {
            let features = encoder.encode(chunk)?;
            Ok(((upstream.narrow(0, i * encoder.chunk(), features.dim(0)?)? * features)?.sum_all()?, ()))
        })?;
        for (name, variable) in encoder.variables() {
            let gradient = part.remove(variable);
            ensure!(gradient.is_some(), "{name} got no gradient");
            gradient.into_iter().try_for_each(|gradient| gradients.add(variable, || Ok(gradient)))?;
        }
    }
    Ok((gradients, terms))
}
