//! Giving every row a category, with how sure that is.

use anyhow::Result;

use super::bulk::Bulk;
use super::clusters::Clusters;
use super::{Assignment, Categories, Classifier, Points};
use crate::cluster::{Labels, Rows};
use crate::dataset::Kind;
use crate::plan::Grouping;
use crate::survey::{Reliability, Trial};
use crate::tokens::Machine;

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
