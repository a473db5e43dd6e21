//! The one training loop: batches, the schedule, gradients and checkpoints.

use anyhow::{Context, Result, ensure};
use candle_core::backprop::GradStore;
use candle_core::{Tensor, Var};
use rand::seq::{IndexedRandom, SliceRandom};
use serde::{Deserialize, Serialize};

use super::checkpoint;
use super::optimiser::{Optimiser, Parameter, Rule, cosine_decay};
use super::{Encoder, Sample};
use crate::cluster::Labels;
use crate::config::Settings;
use crate::kernels::{Rng, seeded};
use crate::progress::{Reporter, SaveTimer, go_on};
use crate::store::{Area, Cache, Ingredients};

pub(super) const DIVERGED: &str =
    "training diverged; lower the learning rates (finetune.lr, cure.tune_lr, sepnet.pretrain_lr)";

/// The named parts of a loss, each already weighted.
pub type Terms = Vec<(&'static str, Tensor)>;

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
    /// A row whose view is to stand in for `row`'s second one.
    fn partner(&self, _row: usize, _rng: &mut Rng) -> Result<Option<usize>> {
        Ok(None)
    }
    /// Called once a step.
    fn loss(&self, batch: &Batch) -> Result<Terms>;
}

pub struct Batch<'a> {
    /// A row for each sample: the first view of some rows, then their second if there is one.
    pub features: &'a Tensor,
    pub labels: &'a Labels,
    pub samples: &'a [Sample],
    pub encoder: &'a dyn Encoder,
    /// From 0 to 1, by epoch.
    pub progress: f64,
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
        let (total, mut timer, mut order) = (phase.epochs * per_epoch, SaveTimer::start(), Vec::new());
        self.reporter.begin(phase.name, progress.step, total);
        while progress.step < total {
            let (epoch, place) = (progress.step / per_epoch, progress.step % per_epoch);
            let elapsed = epoch as f64 / phase.epochs as f64;
            if place == 0 {
                objective.begin_epoch(epoch, encoder)?;
                let lr = phase.lr * cosine_decay(elapsed);
                progress.history.push(Epoch { phase: phase.name.into(), epoch: epoch + 1, lr, terms: Vec::new() });
            }
            if place == 0 || order.is_empty() {
                order = self.order(phase, epoch);
            }
            let batch = &order[place * batch_size..][..batch_size.min(rows)];
            let samples = self.samples(phase, encoder, objective, batch, progress.step)?;
            let labels = phase.labels.select(&batch.repeat(samples.len() / batch.len()));
            let (terms, gradients) = differentiate(encoder, &samples, |features| {
                objective.loss(&Batch { features, labels: &labels, samples: &samples, encoder, progress: elapsed })
            })?;
            progress.history[epoch].add(&terms, per_epoch)?;
            progress.step += 1;
            optimiser.step(&gradients, cosine_decay(elapsed), progress.step)?;
            let verdict = go_on(self.reporter);
            if progress.step == total || timer.is_due() || verdict.is_err() {
                checkpoint::save(&file, &state, &progress)?;
            }
            verdict?;
            self.reporter.advance(1);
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
        Ok(if phase.draw == Draw::OneView { first } else { [first, second].concat() })
    }
}

impl Epoch {
    fn add(&mut self, terms: &Terms, steps: usize) -> Result<()> {
        self.terms.resize(terms.len(), Default::default());
        for ((name, term), mean) in terms.iter().zip(&mut self.terms) {
            let value = f64::from(term.to_scalar::<f32>()?);
            ensure!(
                value.is_finite(),
                "the {name} loss is not finite in epoch {} of {}: {DIVERGED}",
                self.epoch,
                self.phase
            );
            *mean = (name.to_string(), mean.1 + value / steps as f64);
        }
        Ok(())
    }
}

pub(super) fn total(terms: &Terms) -> Result<Tensor> {
    Ok(Tensor::stack(&terms.iter().map(|(_, term)| term).collect::<Vec<_>>(), 0)?.sum_all()?)
}

/// The loss and its gradients. A batch too large to hold is encoded twice: once for the loss, and then a chunk at a
/// time to carry the loss's gradient back. The result is the same.
pub(super) fn differentiate(
    encoder: &dyn Encoder,
    samples: &[Sample],
    loss: impl FnOnce(&Tensor) -> Result<Terms>,
) -> Result<(Terms, GradStore)> {
    if samples.len() <= encoder.chunk() {
        let terms = loss(&encoder.encode(samples)?)?;
        return total(&terms)?.backward().map(|gradients| (terms, gradients)).map_err(Into::into);
    }
    let features = Var::from_tensor(&encoder.encode_frozen(samples)?)?;
    let terms = loss(&features)?;
    let mut gradients = total(&terms)?.backward()?;
    let upstream = gradients.remove(&features).context("the loss does not depend on the features")?.detach();
    for (i, chunk) in samples.chunks(encoder.chunk()).enumerate() {
        let part =
            (encoder.encode(chunk)? * upstream.narrow(0, i * encoder.chunk(), chunk.len())?)?.sum_all()?.backward()?;
        for (name, variable) in encoder.variables() {
            let gradient = part.get(variable).with_context(|| format!("{name} got no gradient"))?.detach();
            let sum = gradients.remove(variable).map_or(Ok(gradient.clone()), |sum| sum + gradient)?;
            gradients.insert(variable, sum);
        }
    }
    Ok((terms, gradients))
}
