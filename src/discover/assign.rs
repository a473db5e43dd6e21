//! Clustering a sample of the rows, and giving every row a category by that, with how sure it is.

use anyhow::{Context, Result};

use super::bulk::Bulk;
use super::clusters::Clusters;
use super::sample::places;
use super::{Assignment, Categories, Classifier, Points, Sample, under};
use crate::cluster::{Clustering, Labels, Rows, centroids, known_first, nearest_prototypes};
use crate::config::{ClusterMethod, Clusterer};
use crate::dataset::Kind;
use crate::plan::Grouping;
use crate::survey::{Familiarity, Reliability, Trial};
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
        let mut clusters = self.clusters()?;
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

    fn clusters(&self) -> Result<Clusters> {
        let (&Grouping { seed, method, rows, .. }, labels, count) = (self.plan, &self.labels, self.classes);
        let Sample { rows, labels: of_sample, .. } = Sample::new(self.points, labels, rows, seed)?;
        let points = self.points.read(&rows)?;
        let (clusterer, is_by_prototype) = match method {
            ClusterMethod::Prototypes => (None, true),
            ClusterMethod::C2p => (Some(Clusterer::Ward), true),
            ClusterMethod::By(clusterer) => (Some(clusterer), false),
        };
        let clustering =
            clusterer.map(|clusterer| Clustering { clusterer, count, seed, device: self.machine.clustering_device() });
        let metric = clustering.and_then(|clustering| clustering.metric(&points, &of_sample));
        let points = under(metric.as_ref(), points);
        let known = labels.select(&rows);
        let (mut clusters, prototypes) = match clustering {
            Some(clustering) => {
                let clusters = clustering.partition(&points, &of_sample)?;
                let prototypes = centroids(&points, clusters.iter().copied().enumerate(), count);
                (clusters, prototypes)
            }
            None => (Vec::new(), self.trained.clone().context("nothing was trained")?),
        };
        if is_by_prototype {
            clusters = nearest_prototypes(&points, &prototypes).iter().map(|choice| choice.prototype).collect();
        }
        let order = known_first(&points, &known, &clusters, &prototypes)?;
        let (place, prototypes) = (places(&order, prototypes.len()), prototypes.select(&order));
        let members =
            rows.iter().copied().zip(clusters.into_iter().map(|cluster| place[cluster])).filter(|&(_, cluster)| {
                !is_by_prototype && clusterer != Some(Clusterer::Guided) && !labels.is_absent(cluster)
            });

        let read = |places: &[usize]| self.pretrained.read(&Vec::from_iter(places.iter().map(|&place| rows[place])));
        let familiarity = || Familiarity::new(read, &labels.without(self.guesses).select(&rows));
        let familiarity = self.plan.is_regrouped.then(familiarity).transpose()?.flatten();
        let prototypes = match &familiarity {
            None => prototypes.into(),
            Some(familiarity) => familiarity.regroup(&points, &known, prototypes, count)?,
        };
        let whole = (rows.len() == labels.of_row.len()).then(|| points.select(&places(&rows, rows.len())));
        Ok(Clusters {
            metric,
            prototypes,
            share_new: familiarity.and_then(|own| own.share_new()),
            members: members.collect(),
            whole,
        })
    }
}
