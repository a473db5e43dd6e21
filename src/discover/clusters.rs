//! Clustering a sample of the rows into prototypes, and choosing one of those for every row.

use std::cmp::Reverse;
use std::collections::HashMap;

use anyhow::{Context, Result};

use super::sample::places;
use super::{Assigning, Points, Sample, under};
use crate::cluster::{
    Choice, Clustering, Labels, Metric, Prototypes, Rows, centroids, known_first, nearest_prototypes,
};
use crate::config::{ClusterMethod, Clusterer};
use crate::plan::Grouping;
use crate::survey::Familiarity;

/// Clusters that were found in a sample of the rows.
pub struct Clusters {
    pub metric: Option<Metric>,
    /// With known class `i` in row `i`.
    pub prototypes: Prototypes,
    /// Of the unlabelled rows, however they were clustered, where the labels can tell.
    pub share_new: Option<f64>,
    /// The rows whose cluster is settled, which need not be that of their nearest prototype.
    members: HashMap<usize, usize>,
    /// The sample, if it is every row.
    whole: Option<Rows>,
}

impl Clusters {
    pub fn find(task: &Assigning) -> Result<Self> {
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
        let (mut clusters, prototypes) = match clustering {
            Some(clustering) => {
                let clusters = clustering.partition(&points, &of_sample)?;
                let prototypes = centroids(&points, clusters.iter().copied().enumerate(), count);
                (clusters, prototypes)
            }
            None => (Vec::new(), task.trained.clone().context("nothing was trained")?),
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

        let read = |places: &[usize]| task.pretrained.read(&Vec::from_iter(places.iter().map(|&place| rows[place])));
        let familiarity = || Familiarity::new(read, &labels.without(task.guesses).select(&rows));
        let familiarity = task.plan.is_regrouped.then(familiarity).transpose()?.flatten();
        let prototypes = match &familiarity {
            None => prototypes.into(),
            Some(familiarity) => familiarity.regroup(&points, &known, prototypes, count)?,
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
    pub fn settle(&mut self, points: &dyn Points, labels: &Labels) -> Result<Vec<Choice>> {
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
