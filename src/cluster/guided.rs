//! Clustering that leans on the labels: Ward from the labelled classes on smoothed points, then a few Lloyd rounds.

use super::ward::Tree;
use super::{Labels, Rows, centroids, distinct_neighbours, nearest_prototypes};

const NEIGHBOURS: usize = 10;
/// How much a point's neighbours weigh together, beside its own 1.
const PULL: f32 = 2.0;
const ROUNDS: usize = 8;

/// What can be worked out before the count is certain.
pub struct Guide {
    pub neighbours: Vec<Vec<usize>>,
    pub tree: Tree,
}

impl Guide {
    /// `points` have length 1. `likely_count` keeps a point's neighbours within what one class can supply.
    pub fn new(points: &Rows, labels: &Labels, likely_count: usize) -> Self {
        let neighbours = distinct_neighbours(points, labels, (points.len() / likely_count / 3).clamp(1, NEIGHBOURS));
        let mut smoothed = points.clone();
        for (point, others) in smoothed.values.chunks_exact_mut(points.width).zip(&neighbours) {
            let weight = PULL * (others.len() as f32 / NEIGHBOURS as f32).sqrt() / others.len() as f32;
            for &other in others {
                point.iter_mut().zip(points.row(other)).for_each(|(sum, value)| *sum += weight * value);
            }
        }
        Self { neighbours, tree: Tree::from_classes(&smoothed.into_unit(), labels) }
    }

    /// Each row's cluster. A class's labelled rows share one, which holds no other labelled row.
    pub fn partition(&self, points: &Rows, labels: &Labels, count: usize) -> Vec<usize> {
        let (mut clusters, free) = (self.tree.cut(count), labels.unlabelled());
        let free_points = points.select(&free);
        for _ in 0..ROUNDS {
            let prototypes = centroids(points, clusters.iter().copied().enumerate(), count);
            let choices = nearest_prototypes(&free_points, &prototypes);
            free.iter().zip(choices).for_each(|(&row, choice)| clusters[row] = choice.prototype);
        }
        clusters
    }
}
