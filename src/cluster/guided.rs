//! Clustering that leans on the labels: Ward from the labelled classes on smoothed points, then a few Lloyd rounds.
//! If that leaves pockets, it is done again with those held apart.

use anyhow::Result;
use candle_core::Device;

use super::ward::Tree;
use super::{Labels, Rows, centroids, distinct_neighbours, nearest_prototypes, pockets};

const NEIGHBOURS: usize = 10;
/// How much a point's neighbours weigh together, beside its own 1.
const PULL: f32 = 2.0;
const ROUNDS: usize = 8;

/// How many neighbours each of some `rows` may have, within what one of so many `classes` can supply.
pub fn neighbour_count(rows: usize, classes: usize) -> usize {
    (rows / classes / 3).clamp(1, NEIGHBOURS)
}

/// Each row's nearest others, for points in about so many `classes`.
pub fn guiding_neighbours(points: &Rows, labels: &Labels, classes: usize, device: &Device) -> Result<Vec<Vec<usize>>> {
    distinct_neighbours(points, labels, neighbour_count(points.len(), classes), device)
}

/// What can be worked out before the count is certain.
pub struct Guide {
    pub neighbours: Vec<Vec<usize>>,
    pub tree: Tree,
    smoothed: Rows,
    device: Device,
}

impl Guide {
    /// `points` have length 1.
    pub fn new(points: &Rows, labels: &Labels, likely_count: usize, device: &Device) -> Result<Self> {
        Self::among(guiding_neighbours(points, labels, likely_count, device)?, points, labels, device)
    }

    pub fn among(neighbours: Vec<Vec<usize>>, points: &Rows, labels: &Labels, device: &Device) -> Result<Self> {
        let smoothed = Rows::build(points.len(), points.width, |row, point| {
            let others = &neighbours[row];
            let weight = PULL * (others.len() as f32 / NEIGHBOURS as f32).sqrt() / others.len() as f32;
            point.copy_from_slice(points.row(row));
            for &other in others {
                point.iter_mut().zip(points.row(other)).for_each(|(sum, value)| *sum += weight * value);
            }
        });
        let (smoothed, device) = (smoothed.into_unit(), device.clone());
        Ok(Self { neighbours, tree: Tree::from_classes(&smoothed, labels, &device)?, smoothed, device })
    }

    /// Each row's cluster. A class's labelled rows share one, which holds no other labelled row.
    pub fn partition(&self, points: &Rows, labels: &Labels, count: usize) -> Result<Vec<usize>> {
        let clusters = refined(points, labels, self.tree.cut(count), count);
        let Some(labels) = pockets::as_classes(points, labels, &clusters, count) else { return Ok(clusters) };
        Ok(refined(points, &labels, Tree::from_classes(&self.smoothed, &labels, &self.device)?.cut(count), count))
    }
}

/// Lloyd's rounds, in which labelled rows stay where they are.
fn refined(points: &Rows, labels: &Labels, mut clusters: Vec<usize>, count: usize) -> Vec<usize> {
    let free = labels.unlabelled();
    let free_points = points.select(&free);
    for _ in 0..ROUNDS {
        let prototypes = centroids(points, clusters.iter().copied().enumerate(), count);
        let (choices, mut is_settled) = (nearest_prototypes(&free_points, &prototypes), true);
        for (&row, choice) in free.iter().zip(choices) {
            is_settled &= std::mem::replace(&mut clusters[row], choice.prototype) == choice.prototype;
        }
        if is_settled {
            break;
        }
    }
    clusters
}
