//! The class count, from the heights at which the posing classes come out whole.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Rehearsal, labelled_share};
use crate::cluster::Labels;
use crate::cluster::ward::Tree;

const HEIGHTS: usize = 60;
/// The heights whose focus is within this share of the best are averaged, which is steadier than the peak. Those
/// within half of it give the range.
const TOLERANCE: f64 = 0.08;
/// No new cluster is taken to stand for more classes than this.
const MOST_PER_CLUSTER: f64 = 2.0;

/// An estimate of the class count, with a range that holds the true one about four times in five.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count<Number = usize> {
    /// Known and new classes together.
    pub classes: Number,
    /// The least.
    pub low: Number,
    /// The most.
    pub high: Number,
}

impl Count<f64> {
    /// A `share` of the way from this to `other`, in ratios.
    pub(super) fn towards(self, other: Count, share: f64) -> Self {
        let between = |from: f64, to: usize| from * (to as f64 / from).powf(share);
        Self {
            classes: between(self.classes, other.classes),
            low: between(self.low, other.low),
            high: between(self.high, other.high),
        }
    }
}

impl std::fmt::Display for Count {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "estimated {} classes ({} to {})", self.classes, self.low, self.high)
    }
}

/// How the posing classes come out at each height of the rehearsals' trees.
struct Wholeness {
    /// A class's recall squared over its cluster's size peaks as its F-score does, and needs no negatives. This is the
    /// sum over the classes, each as a share of its own best.
    focus: Vec<f64>,
    /// How many new clusters' worth of rows their labelled rows make.
    worth: Vec<f64>,
}

impl Wholeness {
    fn measure(rehearsals: &[Rehearsal], labels: &Labels, share: f64, heights: &[f64]) -> Self {
        let (mut worth, mut focus) = (vec![0.0; HEIGHTS], vec![vec![0.0; HEIGHTS]; labels.known]);
        let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
        let class_pairs: Vec<f64> = labels.by_class().iter().map(|rows| pairs(rows.len()).max(1.0)).collect();
        for (rehearsal, (i, &height)) in rehearsals.iter().flat_map(|r| heights.iter().enumerate().map(move |h| (r, h)))
        {
            let count = rehearsal.guide.tree.count_at(height);
            let (clusters, mut sizes, mut cells) = (rehearsal.guide.tree.cut(count), vec![0.0; count], BTreeMap::new());
            clusters.iter().for_each(|&cluster| sizes[cluster] += 1.0);
            rehearsal.posing(labels).for_each(|(row, class)| *cells.entry((class, clusters[row])).or_insert(0) += 1);
            let is_known = rehearsal.shown.in_clusters(&clusters, count);
            for ((class, cluster), rows) in cells {
                // A small cluster that holds more labels than its share has them by luck.
                let size = f64::max(sizes[cluster], rows as f64 / share);
                focus[class][i] = f64::max(focus[class][i], pairs(rows) / class_pairs[class] / size);
                if is_known[cluster].is_none() {
                    worth[i] += rows as f64 / sizes[cluster];
                }
            }
        }
        let best: Vec<f64> = focus.iter().map(|curve| curve.iter().copied().fold(1e-12, f64::max)).collect();
        let summed = |i: usize| focus.iter().zip(&best).map(|(curve, best)| curve[i] / best).sum();
        Self { focus: (0..HEIGHTS).map(summed).collect(), worth }
    }

    /// The heights whose focus is within `tolerance` of the best, with weights that add up to 1.
    fn summit(&self, tolerance: f64) -> Vec<(usize, f64)> {
        let base = (1.0 - tolerance) * self.focus.iter().copied().fold(0.0, f64::max) - 1e-12;
        let above = || self.focus.iter().map(|focus| focus - base).enumerate().filter(|&(_, rise)| rise > 0.0);
        let total: f64 = above().map(|(_, rise)| rise).sum();
        above().map(|(i, rise)| (i, rise / total)).collect()
    }
}

/// Counts the new clusters of the whole tree at those heights. Some classes are split there and some merged, so that
/// number is also divided by the clusters that an average posing class made. This needs the share of a known class
/// that is labelled, of which there are two readings. The median of the three counts stands.
pub fn held_out(tree: &Tree, labels: &Labels, rehearsals: &[Rehearsal], most: usize) -> Count {
    let trees = || rehearsals.iter().map(|rehearsal| &rehearsal.guide.tree).chain([tree]);
    let highest = 2.0 * trees().filter_map(|tree| Some(tree.merges.last()?.cost)).fold(1e-9, f64::max);
    let finest = tree.merges.get(tree.rows - most.min(400 + 3 * labels.known));
    let lowest = finest.map_or(0.0, |merge| merge.cost).max(1e-4 * highest);
    let heights: Vec<f64> =
        (0..HEIGHTS).map(|i| lowest * (highest / lowest).powf(i as f64 / (HEIGHTS - 1) as f64)).collect();

    let by_neighbours = labelled_share(rehearsals, labels);
    let wholeness = Wholeness::measure(rehearsals, labels, by_neighbours, &heights);
    let (summit, count_at) = (wholeness.summit(TOLERANCE), |i: usize| tree.count_at(heights[i]));
    let mean = |of: &dyn Fn(usize) -> f64| summit.iter().map(|&(i, weight)| weight * of(i)).sum::<f64>();
    let known_rows = mean(&|i| {
        let clusters = tree.cut(count_at(i));
        let is_known = labels.in_clusters(&clusters, count_at(i));
        clusters.iter().filter(|&&cluster| is_known[cluster].is_some()).count() as f64
    });
    let by_clusters = labels.labelled().count() as f64 / known_rows;
    let new = mean(&|i| count_at(i).saturating_sub(labels.known) as f64);
    let corrected = |share: f64| (share * labels.known as f64 / mean(&|i| wholeness.worth[i])).min(MOST_PER_CLUSTER);
    let mut counts = [1.0, corrected(by_neighbours), corrected(by_clusters)]
        .map(|per_cluster| labels.known + (new * per_cluster).round() as usize);
    counts.sort_unstable();
    let range = wholeness.summit(TOLERANCE / 2.0).into_iter().map(|(i, _)| count_at(i));
    let (low, high) = range.fold((counts[0], counts[2]), |(low, high), count| (low.min(count), high.max(count)));
    Count { classes: counts[1], low, high }
}
