//! Giving every row a category, and keeping what will give later rows one.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result, ensure};

use super::sample::places;
use super::{Assignment, Categories, Points, Sample};
use crate::cluster::{
    Choice, Clustering, Labels, Metric, Rows, centroids, choose_prototypes, known_first, nearest_prototypes,
};
use crate::config::{ClusterMethod, Clusterer};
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
    /// A row for each category.
    pub prototypes: Rows,
    pub categories: Categories,
}

pub fn under(metric: Option<&Metric>, points: Rows) -> Rows {
    metric.map(|metric| metric.apply(&points)).unwrap_or(points)
}

impl Classifier {
    /// Of the embeddings that it takes.
    pub fn width(&self) -> usize {
        self.adapter.as_ref().or(self.metric.as_ref()).map_or(self.prototypes.width, |first| first.mean.len())
    }

    pub fn assign(&self, points: Rows) -> Result<impl Iterator<Item = Assignment>> {
        let (width, own) = (points.width, self.width());
        ensure!(
            width == own,
            "these embeddings have {width} values, and the run's had {own}; embed with the same model"
        );
        let points = under(self.metric.as_ref(), under(self.adapter.as_ref(), points));
        Ok(nearest_prototypes(&points, &self.prototypes).into_iter().map(|choice| self.categories.assignment(choice)))
    }
}

pub struct Assigning<'a> {
    /// The trained embeddings, and the prototypes that training left, if there was any.
    pub points: &'a dyn Points,
    pub trained: Option<Rows>,
    pub trial: Option<Trial>,
    /// What the embeddings were trained from.
    pub kind: Kind,
    /// The known classes, sorted.
    pub names: &'a [String],
    pub labels: Labels,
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
        let Clusters { metric, prototypes, .. } = { clusters };
        // The rehearsals do not train. An adapter gains less than its trial, with half of the labels, would suggest.
        let lift = self.trial.map_or(0.0, Trial::lift) * if self.kind == Kind::Images { 1.0 } else { 0.5 };
        let reliability = if self.plan.is_rehearsed { reliability(self.classes)? } else { None };
        let categories = Categories::new(
            self.names,
            &self.labels,
            &prototypes,
            &choices,
            reliability.map(|found| found.lifted(lift)),
        );
        let mut assignments: Vec<Assignment> =
            choices.into_iter().map(|choice| categories.assignment(choice)).collect();
        self.labels.labelled().for_each(|(row, _)| assignments[row].confidence = 1.0);
        Ok((Classifier { adapter: None, metric, prototypes, categories }, assignments))
    }
}

/// Clusters that were found in a sample of the rows.
struct Clusters {
    metric: Option<Metric>,
    /// With known class `i` in row `i`.
    prototypes: Rows,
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
        let (clusters, prototypes) = match clustering {
            Some(clustering) => {
                let clusters = clustering.partition(&points, &of_sample)?;
                let prototypes = centroids(&points, clusters.iter().copied().enumerate(), count);
                (clusters, prototypes)
            }
            None => (Vec::new(), task.trained.clone().context("nothing was trained")?),
        };
        let nearest = || nearest_prototypes(&points, &prototypes).into_iter().map(|choice| choice.prototype).collect();
        let clusters = if is_by_prototype { nearest() } else { clusters };
        let order = known_first(&points, &labels.select(&rows), &clusters, &prototypes)?;

        let place = places(&order, prototypes.len());
        let members = rows.iter().zip(clusters).map(|(&row, cluster)| (row, place[cluster]));
        let members = members.filter(|&(_, cluster)| {
            !is_by_prototype && clusterer != Some(Clusterer::Guided) && !labels.is_absent(cluster)
        });
        Ok(Self {
            metric,
            prototypes: prototypes.select(&order),
            members: members.collect(),
            whole: (rows.len() == labels.of_row.len()).then(|| points.select(&places(&rows, rows.len()))),
        })
    }

    /// For every row. A labelled one keeps its class.
    fn choices(&self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
        let choose = |first: usize, points: &Rows| {
            let given = |i: usize| labels.of_row[first + i].or_else(|| self.members.get(&(first + i)).copied());
            choose_prototypes(points, &self.prototypes, &labels.absent, given)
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
        let (mut choices, known, count) = (self.choices(points, labels)?, labels.known, self.prototypes.len());
        let (mut sizes, mut order) = (vec![0; count], (0..count).collect::<Vec<_>>());
        choices.iter().for_each(|choice| sizes[choice.prototype] += 1);
        order[known..].sort_by_key(|&cluster| Reverse(sizes[cluster]));
        order.truncate(known + order[known..].partition_point(|&cluster| sizes[cluster] > 0));
        let place = places(&order, count);
        self.prototypes = self.prototypes.select(&order);
        self.members.retain(|row, _| labels.of_row[*row].is_none());
        self.members.values_mut().for_each(|cluster| *cluster = place[*cluster]);
        choices.iter_mut().for_each(|choice| choice.prototype = place[choice.prototype]);
        // Margins are over the other prototypes, so they change when one is dropped.
        if order.len() < count { self.choices(points, labels) } else { Ok(choices) }
    }
}
