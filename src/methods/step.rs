//! From one batch to its loss and gradients.

use anyhow::{Context, Result, ensure};
use candle_core::{Tensor, Var};

use super::{Encoder, Input, Sample};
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

/// `input` is that of `samples`. A batch too large to hold is encoded twice: once for the loss, and then a chunk at a
/// time to carry the loss's gradient back. The result is the same.
pub fn gradients(
    encoder: &dyn Encoder,
    samples: &[Sample],
    input: &Input,
    loss: impl FnOnce(&Tensor) -> Result<Terms>,
) -> Result<(Gradients, Weighted)> {
    if samples.len() <= encoder.chunk() {
        return differentiate(|| total(loss(&encoder.encode(input)?)?));
    }
    let features = Var::from_tensor(&encoder.encode_frozen(samples)?)?;
    let (mut gradients, terms) = differentiate(|| total(loss(&features)?))?;
    let upstream = gradients.remove(&features).context("the loss does not depend on the features")?;
    for (i, chunk) in samples.chunks(encoder.chunk()).enumerate() {
        let (input, upstream) = (encoder.load(chunk)?, upstream.narrow(0, i * encoder.chunk(), chunk.len())?);
        let (mut part, ()) = differentiate(|| Ok(((encoder.encode(&input)? * upstream)?.sum_all()?, ())))?;
        for (name, variable) in encoder.variables() {
            let gradient = part.remove(variable);
            ensure!(gradient.is_some(), "{name} got no gradient");
            gradient.into_iter().try_for_each(|gradient| gradients.add(variable, || Ok(gradient)))?;
        }
    }
    Ok((gradients, terms))
}
