//! From one batch to its loss, its gradients and a change of the weights.

use anyhow::{Context, Result};
use candle_core::{Device, Tensor, Var};

use super::optimiser::{Optimiser, cosine_decay};
use super::{Batch, BatchLabels, Encoder, Input, Objective, Sample, Terms};
use crate::cluster::Labels;
use crate::kernels::{Download, Gradients, Replay, differentiate, weighted_sum};

/// A GPU may be this many steps ahead of the losses that the host has seen.
const MOST_AHEAD: usize = 64;

/// What stays the same through an epoch.
#[derive(Clone, Copy)]
pub struct Learner<'a> {
    pub encoder: &'a dyn Encoder,
    pub objective: &'a dyn Objective,
    pub optimiser: &'a Optimiser<'a>,
    pub labels: &'a Labels,
    /// From 0 to 1.
    pub progress: f64,
}

/// An epoch's steps. None of them waits for a GPU.
pub struct Steps<'a> {
    learner: Learner<'a>,
    replay: Replay,
    names: Vec<&'static str>,
    unseen: Vec<Download>,
}

impl<'a> Steps<'a> {
    pub fn new(learner: Learner<'a>, is_replayed: bool) -> Self {
        let replay = Replay::new(learner.encoder.device(), is_replayed);
        Self { learner, replay, names: Vec::new(), unseen: Vec::new() }
    }

    /// `samples` are one or two views of `rows`, and `number` counts the phase's steps from 1.
    pub fn take(&mut self, rows: &[usize], samples: &[Sample], number: usize) -> Result<()> {
        let Learner { encoder, objective, optimiser, labels, progress } = self.learner;
        let mut input = encoder.load(samples)?;
        let mut changing = vec![BatchLabels::pack(labels, rows, samples)?, Tensor::new(number as u32, &Device::Cpu)?];
        changing.extend(input.handle().cloned());
        self.unseen.push(self.replay.run(&changing, |changing| {
            input.handle().into_iter().for_each(|handle| *handle = changing[2].clone());
            let (labels, input) = (&BatchLabels::unpack(labels, &changing[0])?, &input);
            let loss = |features: &Tensor| objective.loss(&Batch { features, labels, input, encoder, progress });
            let (gradients, terms) = gradients(encoder, input, loss)?;
            optimiser.step(&gradients, cosine_decay(progress), &changing[1])?;
            self.names = terms.names;
            Ok(terms.values)
        })?);
        Ok(())
    }

    /// Whether the losses so far are at hand, or have waited long enough.
    pub fn should_report(&self) -> bool {
        self.learner.encoder.device().is_cpu() || self.unseen.len() >= MOST_AHEAD
    }

    /// The weighted terms of each step since the last call.
    pub fn losses(&mut self) -> Result<Vec<Vec<(&'static str, f32)>>> {
        // Waiting for the latest first makes it one wait.
        let values = self.unseen.drain(..).rev().map(Download::wait).collect::<Result<Vec<_>, _>>()?;
        Ok(values.into_iter().rev().map(|values| self.names.iter().copied().zip(values).collect()).collect())
    }
}

/// A loss's terms, weighted and in one tensor that has no gradient.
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
            let gradient = part.remove(variable).with_context(|| format!("{name} got no gradient"))?;
            gradients.add(variable, || Ok(gradient))?;
        }
    }
    Ok((gradients, terms))
}
