//! The one training loop: batches, the schedule, gradients and checkpoints.

use anyhow::Result;
use rand::seq::{IndexedRandom, SliceRandom};

use super::checkpoint;
use super::optimiser::{Optimiser, Parameter, Rule, cosine_decay};
use super::shared::Schedule;
use super::step::{Learner, Steps};
use super::{Checkpoints, Encoder, Epoch, Objective, Sample, Shared};
use crate::cluster::Labels;
use crate::kernels::seeded;
use crate::progress::{Reporter, go_on};
use crate::store::Ingredients;

/// With fewer steps to an epoch, capturing one takes longer than it saves.
const FEWEST_REPLAYED: usize = 4;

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

#[derive(Clone, Copy)]
pub struct Trainer<'a> {
    pub shared: &'a Shared,
    pub checkpoints: Option<Checkpoints<'a>>,
    pub reporter: &'a dyn Reporter,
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
        let (Shared { seed, schedule: Schedule { batch_size, .. }, .. }, labels) = (*self.shared, phase.labels);
        let ingredients =
            phase.ingredients.clone().value("schedule", (seed, batch_size, phase.epochs, phase.lr, phase.rule));
        let open =
            |checkpoints: Checkpoints| checkpoints.open(ingredients.value("labels", (&labels.of_row, &labels.absent)));
        let saved = self.checkpoints.map(open).transpose()?;
        let own = encoder.variables().iter().map(|(name, variable)| Parameter::new(name, variable, phase.lr));
        let own = own.collect::<Result<Vec<_>>>()?;
        let optimiser = Optimiser::new(phase.rule, own.iter().chain(objective.parameters()).collect())?;
        let state = [optimiser.state(), objective.state()].concat();
        let mut progress =
            saved.as_ref().map(|(file, _)| checkpoint::restore(file, &state)).transpose()?.unwrap_or_default();

        let rows = labels.of_row.len();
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
            let is_replayed = size * phase.draw.views() <= encoder.chunk() && per_epoch >= FEWEST_REPLAYED;
            let learner =
                Learner { encoder, objective, optimiser: &optimiser, labels: phase.labels, progress: elapsed };
            let mut steps = Steps::new(learner, is_replayed && encoder.is_light());
            for (place, batch) in order.chunks(size).enumerate().take(per_epoch).skip(first) {
                let samples = self.samples(phase, encoder, objective, batch, progress.step)?;
                progress.step += 1;
                steps.take(batch, &samples, progress.step)?;
                let verdict = go_on(self.reporter);
                let saves = progress.step == total || timer.is_due() || verdict.is_err();
                if saves || place + 1 == per_epoch || steps.should_report() {
                    let losses = steps.losses()?;
                    losses.iter().try_for_each(|terms| progress.history[epoch].add(terms, per_epoch))?;
                    self.reporter.advance(losses.len());
                }
                if let (true, Some((file, _))) = (saves, &saved) {
                    checkpoint::save(file, &state, &progress)?;
                }
                verdict?;
            }
        }
        self.reporter.end();
        Ok(progress.history)
    }

    /// An epoch's rows.
    fn order(&self, phase: &Phase, epoch: usize) -> Vec<usize> {
        let rng = &mut seeded(self.shared.seed, format!("{} epoch {epoch}", phase.name));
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
        let rng = &mut seeded(self.shared.seed, format!("{} step {step}", phase.name));
        let pair = |&row: &usize| {
            let ([first, second], partner) = (encoder.draw_views(rng), objective.partner(row, rng)?);
            Ok((Sample { row, view: first }, Sample { row: partner.unwrap_or(row), view: second }))
        };
        let (first, second): (Vec<_>, Vec<_>) = rows.iter().map(pair).collect::<Result<_>>()?;
        Ok(if phase.draw.views() == 1 { first } else { [first, second].concat() })
    }
}
