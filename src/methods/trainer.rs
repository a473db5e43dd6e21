//! The one training loop: batches, the schedule, gradients and checkpoints.

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor, Var};
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

use super::checkpoint;
use super::optimiser::{Optimiser, Parameter, Rule, cosine_decay};
use super::step::{self, Terms};
use super::{Batch, BatchLabels, Encoder, Sample};
use crate::cluster::Labels;
use crate::config::Settings;
use crate::kernels::{Download, Replay, Rng, seeded};
use crate::progress::{Reporter, go_on};
use crate::store::{Area, Cache, Ingredients};

pub(super) const DIVERGED: &str =
    "training diverged; lower the learning rates (finetune.lr, cure.tune_lr, sepnet.pretrain_lr)";

/// A GPU may be this many steps ahead of the losses that the host has seen.
const MOST_AHEAD: usize = 64;
/// With fewer steps to an epoch, capturing one takes longer than it saves.
const FEWEST_REPLAYED: usize = 4;

/// What a method adds to the loop.
pub trait Objective: Sync {
    /// What it trains besides the encoder.
    fn parameters(&self) -> Vec<&Parameter>;
    /// What else it changes as it goes, which a checkpoint must keep.
    fn state(&self) -> Vec<(String, Var)> {
        Vec::new()
    }
    fn begin_epoch(&self, _epoch: usize, _encoder: &dyn Encoder) -> Result<()> {
        Ok(())
    }
    /// Called before an epoch's steps, and before the rest of them in a run that resumes.
    fn before_steps(&self) -> Result<()> {
        Ok(())
    }
    /// A row whose view is to stand in for `row`'s second one.
    fn partner(&self, _row: usize, _rng: &mut Rng) -> Result<Option<usize>> {
        Ok(None)
    }
    /// A GPU calls this for an epoch's first steps and replays it for the rest, so it may depend on nothing that changes
    /// within an epoch but tensors, and may read none of those back.
    fn loss(&self, batch: &Batch) -> Result<Terms>;
}

/// What a batch is made of.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Draw {
    Centres,
    OneView,
    TwoViews,
    /// With labelled and unlabelled rows drawn equally often.
    BalancedPairs,
}

impl Draw {
    fn views(self) -> usize {
        if matches!(self, Self::Centres | Self::OneView) { 1 } else { 2 }
    }
}

/// One stretch of training. It is a step of its own in the cache.
pub struct Phase<'a> {
    pub name: &'static str,
    pub ingredients: Ingredients,
    /// Of the encoder's rows.
    pub labels: &'a Labels,
    pub epochs: usize,
    pub lr: f64,
    pub rule: Rule,
    pub draw: Draw,
}

/// A row of `history.parquet`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Epoch {
    pub phase: String,
    pub epoch: usize,
    pub lr: f64,
    /// Means over the epoch's steps.
    pub terms: Vec<(String, f64)>,
}

#[derive(Clone, Copy)]
pub struct Trainer<'a> {
    pub settings: &'a Settings,
    pub cache: &'a Cache,
    pub reporter: &'a dyn Reporter,
    /// Whether to ignore checkpoints.
    pub force: bool,
}

/// A short last batch is left out, unless it is the only one.
fn steps_per_epoch(rows: usize, batch_size: usize) -> usize {
    (rows / batch_size).max(1)
}

/// The fewest epochs that make `steps` steps.
pub fn epochs_for(steps: usize, rows: usize, batch_size: usize) -> usize {
    steps.div_ceil(steps_per_epoch(rows, batch_size))
}

impl Trainer<'_> {
    /// Trains the encoder and the objective's parameters in place, from wherever an earlier run got to.
    pub fn train(&self, phase: &Phase, encoder: &dyn Encoder, objective: &dyn Objective) -> Result<Vec<Epoch>> {
        // From inside the pool, a kernel starts at once, with no thread to wake first.
        rayon::scope(|_| self.run(phase, encoder, objective))
    }

    fn run(&self, phase: &Phase, encoder: &dyn Encoder, objective: &dyn Objective) -> Result<Vec<Epoch>> {
        let ingredients = phase.ingredients.clone().settings(self.settings, &["seed", "finetune.batch_size"]);
        let ingredients = ingredients.value("schedule", (phase.epochs, phase.lr, phase.rule));
        let entry = self.cache.entry(
            Area::Checkpoints,
            ingredients.value("labels", (&phase.labels.of_row, &phase.labels.absent)).key(),
        )?;
        let file = entry.path.join("checkpoint");
        if self.force && file.exists() {
            std::fs::remove_file(&file)?;
        }
        let own = encoder.variables().iter().map(|(name, variable)| Parameter::new(name, variable, phase.lr));
        let own = own.collect::<Result<Vec<_>>>()?;
        let optimiser = Optimiser::new(phase.rule, own.iter().chain(objective.parameters()).collect())?;
        let state = [optimiser.state(), objective.state()].concat();
        let mut progress = checkpoint::restore(&file, &state)?;

        let (rows, batch_size) = (phase.labels.of_row.len(), self.settings.finetune.batch_size.settled());
        let per_epoch = steps_per_epoch(rows, batch_size);
        let (total, mut timer) = (phase.epochs * per_epoch, checkpoint::timer(&state));
        self.reporter.begin(phase.name, progress.step, total);
        while progress.step < total {
            let (epoch, first) = (progress.step / per_epoch, progress.step % per_epoch);
            let elapsed = epoch as f64 / phase.epochs as f64;
            if first == 0 {
                objective.begin_epoch(epoch, encoder)?;
                let lr = phase.lr * cosine_decay(elapsed);
                progress.history.push(Epoch { phase: phase.name.into(), epoch: epoch + 1, lr, terms: Vec::new() });
            }
            objective.before_steps()?;
            let (order, size) = (self.order(phase, epoch), batch_size.min(rows));
            let is_whole = size * phase.draw.views() <= encoder.chunk();
            let mut replay =
                Replay::new(encoder.device(), is_whole && encoder.is_light() && per_epoch >= FEWEST_REPLAYED);
            let (mut names, mut losses) = (Vec::new(), Vec::new());
            for (place, batch) in order.chunks(size).enumerate().take(per_epoch).skip(first) {
                let samples = self.samples(phase, encoder, objective, batch, progress.step)?;
                progress.step += 1;
                let mut input = encoder.load(&samples)?;
                let number = Tensor::new(progress.step as u32, &Device::Cpu)?;
                let mut changing = vec![BatchLabels::pack(phase.labels, batch, &samples)?, number];
                changing.extend(input.handle().cloned());
                losses.push(replay.run(&changing, |changing| {
                    let labels = &BatchLabels::unpack(phase.labels, &changing[0])?;
                    input.handle().into_iter().for_each(|handle| *handle = changing[2].clone());
                    let input = &input;
                    let (gradients, terms) = step::gradients(encoder, input, |features| {
                        objective.loss(&Batch { features, labels, input, encoder, progress: elapsed })
                    })?;
                    optimiser.step(&gradients, cosine_decay(elapsed), &changing[1])?;
                    names = terms.names;
                    Ok(terms.values)
                })?);

                let verdict = go_on(self.reporter);
                let saves = progress.step == total || timer.is_due() || verdict.is_err();
                if saves || place + 1 == per_epoch || losses.len() == MOST_AHEAD || encoder.device().is_cpu() {
                    self.reporter.advance(losses.len());
                    progress.history[epoch].add(&names, losses.drain(..), per_epoch)?;
                }
                if saves {
                    checkpoint::save(&file, &state, &progress)?;
                }
                verdict?;
            }
        }
        self.reporter.end();
        Ok(progress.history)
    }

    /// An epoch's rows.
    fn order(&self, phase: &Phase, epoch: usize) -> Vec<usize> {
        let rng = &mut seeded(self.settings.seed, format!("{} epoch {epoch}", phase.name));
        let mut order: Vec<usize> = (0..phase.labels.of_row.len()).collect();
        if phase.draw == Draw::BalancedPairs {
            let kinds = [phase.labels.labelled().map(|(row, _)| row).collect(), phase.labels.unlabelled()];
            order.iter_mut().for_each(|row| *row = *kinds[*row % 2].choose(rng).unwrap_or(row));
        }
        order.shuffle(rng);
        order
    }

    fn samples(
        &self,
        phase: &Phase,
        encoder: &dyn Encoder,
        objective: &dyn Objective,
        rows: &[usize],
        step: usize,
    ) -> Result<Vec<Sample>> {
        if phase.draw == Draw::Centres {
            return Ok(rows.iter().map(|&row| Sample { row, view: 0 }).collect());
        }
        let rng = &mut seeded(self.settings.seed, format!("{} step {step}", phase.name));
        let pair = |&row: &usize| {
            let ([first, second], partner) = (encoder.draw_views(rng), objective.partner(row, rng)?);
            Ok((Sample { row, view: first }, Sample { row: partner.unwrap_or(row), view: second }))
        };
        let (first, second): (Vec<_>, Vec<_>) = rows.iter().map(pair).collect::<Result<_>>()?;
        Ok(if phase.draw.views() == 1 { first } else { [first, second].concat() })
    }
}

impl Epoch {
    /// Counts in the terms of some of its `steps`.
    fn add(&mut self, names: &[&str], losses: impl Iterator<Item = Download>, steps: usize) -> Result<()> {
        self.terms.resize(names.len(), Default::default());
        // Waiting for the latest first makes it one wait.
        let losses = Vec::from_iter(losses).into_iter().rev().map(Download::wait).collect::<Result<Vec<_>, _>>()?;
        for values in losses.into_iter().rev() {
            for ((name, value), mean) in names.iter().zip(values).zip(&mut self.terms) {
                ensure!(
                    value.is_finite(),
                    "the {name} loss is not finite in epoch {} of {}: {DIVERGED}",
                    self.epoch,
                    self.phase
                );
                *mean = (name.to_string(), mean.1 + f64::from(value) / steps as f64);
            }
        }
        Ok(())
    }
}
