//! Clustering a sample of the rows into prototypes, and giving every row a category by those.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result};

use super::bulk::Bulk;
use super::sample::places;
use super::{Assignment, Categories, Classifier, Points, Sample, under};
use crate::cluster::{
    Choice, Clustering, Labels, Metric, Prototypes, Rows, centroids, known_first, nearest_prototypes,
};
use crate::config::{ClusterMethod, Clusterer};
use crate::dataset::Kind;
use crate::plan::Grouping;
use crate::survey::{Familiarity, Reliability, Trial};
use crate::tokens::Machine;

/// Where most clusters turn out to be modes of known classes, up to this many times as many are tried.
const MOST_CLUSTERS: usize = 8;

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

/// Clusters that were found in a sample of the rows.
struct Clusters {
    metric: Option<Metric>,
    /// With known class `i` in row `i`.
    prototypes: Prototypes,
    /// Of the unlabelled rows, however they were clustered, where the labels can tell.
    share_new: Option<f64>,
    /// The rows whose cluster is settled, which need not be that of their nearest prototype.
    members: HashMap<usize, usize>,
    /// The sample, if it is every row.
    whole: Option<Rows>,
}

impl Clusters {
    fn find(task: &Assigning) -> Result<Self> {
        let (&Grouping { seed, method, rows, .. }, labels, count) = (task.plan, &task.labels, task.classes);
        let Sample { rows, labels: of_sample, .. } = Sample::new(task.points, labels, rows, seed)?;
        let points = task.points.read(&rows)?;
        let (clusterer, is_by_prototype) = match method {
            ClusterMethod::Prototypes => (None, true),
            ClusterMethod::C2p => (Some(Clusterer::Ward), true),
            ClusterMethod::By(clusterer) => (Some(clusterer), false),
        };
        let clustering =
            clusterer.map(|clusterer| Clustering { clusterer, count, seed, device: task.machine.clustering_device() });
        let metric = clustering.and_then(|clustering| clustering.metric(&points, &of_sample));
        let points = under(metric.as_ref(), points);
        let known = labels.select(&rows);
        // Each row's cluster and the clusters' prototypes, with the known classes first.
        let cut = |count: usize| -> Result<(Vec<usize>, Rows)> {
            let (clusters, prototypes) = match clustering {
                Some(clustering) => {
                    let clusters = Clustering { count, ..clustering }.partition(&points, &of_sample)?;
                    let prototypes = centroids(&points, clusters.iter().copied().enumerate(), count);
                    (clusters, prototypes)
                }
                None => (Vec::new(), task.trained.clone().context("nothing was trained")?),
            };
            let nearest = || nearest_prototypes(&points, &prototypes).iter().map(|choice| choice.prototype).collect();
            let clusters = if is_by_prototype { nearest() } else { clusters };
            let order = known_first(&points, &known, &clusters, &prototypes)?;
            let place = places(&order, prototypes.len());
            Ok((clusters.into_iter().map(|cluster| place[cluster]).collect(), prototypes.select(&order)))
        };
        let (clusters, prototypes) = cut(count)?;
        let members = rows.iter().copied().zip(clusters).filter(|&(_, cluster)| {
            !is_by_prototype && clusterer != Some(Clusterer::Guided) && !labels.is_absent(cluster)
        });

        let read = |places: &[usize]| task.pretrained.read(&Vec::from_iter(places.iter().map(|&place| rows[place])));
        let familiarity = || Familiarity::new(read, &labels.without(task.guesses).select(&rows));
        let familiarity = task.plan.is_regrouped.then(familiarity).transpose()?.flatten();
        let prototypes = match &familiarity {
            None => prototypes.into(),
            Some(familiarity) => {
                let (mut found, mut clusters) = (familiarity.regroup(&points, &known, prototypes, count)?, count);
                let most = if clustering.is_some() { (MOST_CLUSTERS * count).min(known.present().0.len()) } else { 0 };
                while found.categories() < count
                    && 2 * found.modes.len() > clusters - labels.known
                    && 2 * clusters <= most
                {
                    clusters *= 2;
                    found = familiarity.regroup(&points, &known, cut(clusters)?.1, count)?;
                }
                found
            }
        };
        let whole = (rows.len() == labels.of_row.len()).then(|| points.select(&places(&rows, rows.len())));
        Ok(Self {
            metric,
            prototypes,
            share_new: familiarity.and_then(|own| own.share_new()),
            members: members.collect(),
            whole,
        })
    }

    /// For every row. A labelled one keeps its class.
    fn choices(&self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
        let choose = |first: usize, points: &Rows| {
            let given = |i: usize| labels.of_row[first + i].or_else(|| self.members.get(&(first + i)).copied());
            self.prototypes.choose(points, &labels.absent, given)
        };
        if let Some(points) = &self.whole {
            return Ok(choose(0, points));
        }
        let (mut choices, all) = (Vec::new(), (0..labels.of_row.len()).collect::<Vec<_>>());
        points.scan(&all, &mut |first, points| {
            choices.extend(choose(first, &under(self.metric.as_ref(), points)));
            Ok(())
        })?;
        Ok(choices)
    }

    /// Puts the new clusters in order of size, drops those that hold no row, and returns every row's choice.
    fn settle(&mut self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
        let (mut choices, known, count) = (self.choices(points, labels)?, labels.known, self.prototypes.categories());
        let (mut sizes, mut order) = (vec![0; count], (0..count).collect::<Vec<_>>());
        choices.iter().for_each(|choice| sizes[choice.prototype] += 1);
        order[known..].sort_by_key(|&cluster| Reverse(sizes[cluster]));
        order.truncate(known + order[known..].partition_point(|&cluster| sizes[cluster] > 0));
        let place = places(&order, count);
        let kept = Vec::from_iter(order.iter().copied().chain(count..self.prototypes.rows.len()));
        self.prototypes.rows = self.prototypes.rows.select(&kept);
        self.members.retain(|row, _| labels.of_row[*row].is_none());
        self.members.values_mut().for_each(|cluster| *cluster = place[*cluster]);
        for choice in &mut choices {
            (choice.prototype, choice.runner_up) =
                (place[choice.prototype], choice.runner_up.map(|other| place[other]));
        }
        // Margins are over the other prototypes, so they change when one is dropped.
        if order.len() < count { self.choices(points, labels) } else { Ok(choices) }
    }
}
