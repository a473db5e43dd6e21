//! Training a method on a sample of the rows, unless a trial shows that it would do harm.

use anyhow::{Result, ensure};

use super::{Points, Sample};
use crate::cluster::{Clustering, Labels, Metric, ordered_centroids};
use crate::config::Clusterer;
use crate::error::require;
use crate::methods::{Adapted, Backbone, Blocks, Checkpoints, Job, Trained, Trainer, Training};
use crate::progress::{Reporter, go_on};
use crate::survey::Trial;
use crate::tokens::Machine;
use crate::vit::Tuned;

/// What trains: an adapter on the embeddings, or the model that made them.
pub enum Subject<'a> {
    Embeddings,
    Images(Blocks<'a>),
}

/// What gives a row its trained embedding.
pub enum Learnt<'a> {
    Adapter(Metric),
    /// Under the tuned weights.
    Blocks(Blocks<'a>),
}

pub struct Learning<'a> {
    /// The pretrained embeddings.
    pub points: &'a dyn Points,
    pub labels: &'a Labels,
    /// The rows whose label is a model's guess, ascending.
    pub guesses: &'a [usize],
    pub classes: usize,
    pub plan: &'a Training,
    pub subject: Subject<'a>,
    pub machine: &'a Machine,
    pub checkpoints: Option<Checkpoints<'a>>,
    pub reporter: &'a dyn Reporter,
}

impl<'a> Learning<'a> {
    pub fn run(self) -> Result<(Learnt<'a>, Trained, Option<Trial>)> {
        let sample = Sample::new(self.points, self.labels, self.plan.rows, self.plan.shared.seed)?;
        let (learnt, mut trained, trial) = self.on(&sample.rows, &sample.labels.clone().within(self.classes))?;
        trained.prototypes = sample.in_tables_order(&trained.prototypes);
        trained.absent = sample.in_table(&trained.absent);
        Ok((learnt, trained, trial))
    }

    /// `labels` are of the `rows`.
    fn on(&self, rows: &[usize], labels: &Labels) -> Result<(Learnt<'a>, Trained, Option<Trial>)> {
        let classes = self.classes;
        ensure!(labels.labelled().count() > 0, "no labelled row could be read; mend them, or set finetune.method=none");
        ensure!(
            classes <= rows.len(),
            "{} rows cannot train {classes} classes; raise finetune.images or cache.max_size",
            rows.len()
        );
        let guesses = (0..rows.len()).filter(|&place| self.guesses.binary_search(&rows[place]).is_ok());
        let trusted = &labels.without(&Vec::from_iter(guesses));
        let trial = if self.plan.trial { self.trial(rows, trusted)? } else { None };
        let trains = trial.is_none_or(|trial| trial.passed);
        if let (true, Subject::Images(blocks)) = (trains, &self.subject) {
            let blocks = blocks.select(rows);
            let trained = self.fit(&blocks, labels, trusted, classes)?;
            return Ok((Learnt::Blocks(blocks), trained, trial));
        }
        let adapted = Adapted::new(self.points.read(rows)?, labels, self.machine);
        let trained = if trains {
            self.fit(&adapted, labels, trusted, classes)
        } else {
            self.untrained(&adapted, labels, classes)
        }?;
        Ok((Learnt::Adapter(adapted.folded(&trained.tuned)?), trained, trial))
    }

    pub(super) fn fit(
        &self,
        backbone: &dyn Backbone,
        labels: &Labels,
        trusted: &Labels,
        classes: usize,
    ) -> Result<Trained> {
        go_on(self.reporter)?;
        let trainer = Trainer { shared: &self.plan.shared, checkpoints: self.checkpoints, reporter: self.reporter };
        let trained = self.plan.recipe.train(&Job { labels, trusted, classes, backbone, trainer })?;
        require!(trained.prototypes.is_finite(), NotFinite, "the trained prototypes are not finite; lower finetune.lr");
        Ok(trained)
    }

    /// The metric alone, with the guided clustering's centroids as prototypes.
    pub(super) fn untrained(&self, Adapted { points, .. }: &Adapted, labels: &Labels, count: usize) -> Result<Trained> {
        let (seed, device) = (self.plan.shared.seed, self.machine.device()?);
        let clusters = Clustering { clusterer: Clusterer::Guided, count, seed, device }.partition(points, labels)?;
        let prototypes = ordered_centroids(points, labels, &clusters, count)?;
        Ok(Trained { tuned: Tuned::new(), prototypes, absent: labels.absent.clone(), history: Vec::new() })
    }
}
