//! Giving every row a category, and keeping what will give later rows one.

use anyhow::{Result, ensure};

use super::bulk::Bulk;
use super::clusters::Clusters;
use super::unseen::unseen_groups;
use super::{Assignment, Categories, Points};
use crate::cluster::{Labels, Metric, Prototypes, Rows};
use crate::dataset::Kind;
use crate::plan::Grouping;
use crate::survey::{Reliability, Trial};
use crate::tokens::Machine;

/// From an embedding to its category.
#[derive(Clone)]
pub struct Classifier {
    /// What an embedding goes through: a trained adapter, and then the clustering's own metric.
    pub adapter: Option<Metric>,
    pub metric: Option<Metric>,
    pub prototypes: Prototypes,
    pub categories: Categories,
}

pub fn under(metric: Option<&Metric>, points: Rows) -> Rows {
    metric.map(|metric| metric.apply(&points)).unwrap_or(points)
}

impl Classifier {
    /// As it is stored. `rows` are the prototypes.
    pub fn new(adapter: Option<Metric>, metric: Option<Metric>, rows: Rows, categories: Categories) -> Self {
        Self { adapter, metric, prototypes: Prototypes { rows, modes: categories.modes.clone() }, categories }
    }

    /// Of the embeddings that it takes.
    pub fn width(&self) -> usize {
        self.adapter.as_ref().or(self.metric.as_ref()).map_or(self.prototypes.rows.width, |first| first.mean.len())
    }

    fn measured(&self, points: Rows) -> Rows {
        under(self.metric.as_ref(), under(self.adapter.as_ref(), points))
    }

    /// The places of each group, among a few thousand `points` at most, that is none of the categories.
    pub fn unseen(&self, points: Rows) -> Result<Vec<Vec<usize>>> {
        if points.is_empty() { Ok(Vec::new()) } else { unseen_groups(&self.measured(points), &self.prototypes.rows) }
    }

    pub fn assign(&self, points: Rows) -> Result<impl Iterator<Item = Assignment>> {
        let (width, own) = (points.width, self.width());
        ensure!(
            width == own,
            "these embeddings have {width} values, and the run's had {own}; embed with the same model"
        );
        let likeness = |point| self.categories.bulk.as_ref().map_or(0.0, |bulk| bulk.likeness(point));
        let likeness = Vec::from_iter(points.iter().map(likeness));
        let choices = self.prototypes.choose(&self.measured(points), &[], |_| None);
        Ok(choices.into_iter().zip(likeness).map(|(choice, likeness)| self.categories.assignment(choice, likeness)))
    }
}

pub struct Assigning<'a> {
    pub pretrained: &'a dyn Points,
    /// The trained embeddings, and the prototypes that training left, if there was any.
    pub points: &'a dyn Points,
    pub trained: Option<Rows>,
    pub trial: Option<Trial>,
    /// What the embeddings were trained from.
    pub kind: Kind,
    /// The known classes, sorted.
    pub names: &'a [String],
    pub labels: Labels,
    /// The rows whose label is a model's guess.
    pub guesses: &'a [usize],
    pub classes: usize,
    pub plan: &'a Grouping,
    pub machine: &'a Machine,
}

impl Assigning<'_> {
    /// `reliability` asks the survey about some number of categories. The classifier has no adapter yet.
    pub fn run(
        mut self,
        reliability: impl FnOnce(usize) -> Result<Option<Reliability>>,
    ) -> Result<(Classifier, Vec<Assignment>)> {
        self.classes = self.plan.classes.unwrap_or(self.classes);
        self.labels = self.labels.within(self.classes);
        let mut clusters = Clusters::find(&self)?;
        let choices = clusters.settle(self.points, &self.labels)?;
        let Clusters { metric, prototypes, share_new, .. } = { clusters };
        // The rehearsals do not train. An adapter gains less than its trial, with half of the labels, would suggest.
        let lift = self.trial.map_or(0.0, Trial::lift) * if self.kind == Kind::Images { 1.0 } else { 0.5 };
        let reliability = if self.plan.is_rehearsed { reliability(self.classes)? } else { None };
        // Later rows are judged as they come out of the model, before any adapter.
        let is_tuned = self.kind == Kind::Images && self.trial.is_none_or(|trial| trial.passed);
        let trusted = self.labels.without(self.guesses);
        let (bulk, likeness) = Bulk::fit(if is_tuned { self.points } else { self.pretrained }, &trusted)?;
        // Whatever is new and has no new category has a wrong name.
        let free = self.labels.unlabelled();
        let placed = free.iter().filter(|&&row| choices[row].prototype >= self.labels.known).count();
        let missed = share_new.map_or(0.0, |share| share - placed as f64 / free.len() as f64);
        let reliability = reliability.map(|found| found.lifted(lift).less(missed));
        let categories = Categories::new(self.names, &self.labels, &prototypes, &choices, bulk, reliability);
        let mut assignments =
            Vec::from_iter(choices.into_iter().zip(likeness).map(|(choice, own)| categories.assignment(choice, own)));
        for (row, _) in trusted.labelled() {
            assignments[row] = Assignment { confidence: 1.0, is_outlier: false, ..assignments[row] };
        }
        Ok((Classifier { adapter: None, metric, prototypes, categories }, assignments))
    }
}
