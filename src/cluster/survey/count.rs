//! Four opinions on the class count. Each fails on some kind of data, and seldom two on the same.

use std::collections::BTreeMap;

use super::{Rehearsal, labelled_share};
use crate::cluster::guided::Guide;
use crate::cluster::{Labels, Metric, Rows};

const HEIGHTS: usize = 60;

/// How well the posing classes come out at each height of the rehearsals' trees.
struct Wholeness {
    /// Their rows that are in their own class's cluster.
    accuracy: Vec<f64>,
    /// By class: its recall squared over its cluster's size, which peaks as the F-score does and needs no negatives.
    focus: Vec<Vec<f64>>,
}

impl Wholeness {
    fn measure(rehearsals: &[Rehearsal], labels: &Labels, share: f64, heights: &[f64]) -> Self {
        let (mut accuracy, mut focus) = (vec![0.0; HEIGHTS], vec![vec![0.0; HEIGHTS]; labels.known]);
        let pairs = |count: usize| (count * count.saturating_sub(1)) as f64;
        let class_pairs: Vec<f64> = labels.by_class().iter().map(|rows| pairs(rows.len()).max(1.0)).collect();
        for (rehearsal, (i, &height)) in rehearsals.iter().flat_map(|r| heights.iter().enumerate().map(move |h| (r, h)))
        {
            let count = rehearsal.guide.tree.count_at(height);
            let (clusters, mut sizes, mut cells) = (rehearsal.guide.tree.cut(count), vec![0.0; count], BTreeMap::new());
            clusters.iter().for_each(|&cluster| sizes[cluster] += 1.0);
            rehearsal.posing(labels).for_each(|(row, class)| *cells.entry((class, clusters[row])).or_insert(0) += 1);
            let mut cells: Vec<((usize, usize), usize)> = cells.into_iter().collect();
            cells.sort_by_key(|&(_, rows)| std::cmp::Reverse(rows));

            // A greedy matching, in which the clusters of the shown classes are already taken.
            let (mut taken, mut matched) = (vec![false; count], vec![false; labels.known]);
            rehearsal.shown.labelled().for_each(|(row, _)| taken[clusters[row]] = true);
            for ((class, cluster), rows) in cells {
                // A small cluster that holds more labels than its share has them by luck.
                let size = f64::max(sizes[cluster], rows as f64 / share);
                focus[class][i] = f64::max(focus[class][i], pairs(rows) / class_pairs[class] / size);
                if !taken[cluster] && !matched[class] {
                    (taken[cluster], matched[class]) = (true, true);
                    // One row is matched however fine the cut.
                    accuracy[i] += (rows - 1) as f64;
                }
            }
        }
        Self { accuracy, focus }
    }

    /// Over the classes, each as a share of its own best.
    fn mean_focus(&self) -> Vec<f64> {
        let best: Vec<f64> = self.focus.iter().map(|curve| curve.iter().copied().fold(1e-12, f64::max)).collect();
        (0..HEIGHTS).map(|i| self.focus.iter().zip(&best).map(|(curve, best)| curve[i] / best).sum()).collect()
    }
}

/// The centre of the part of a curve that is within `tolerance` of its peak, which is steadier than the peak.
fn summit(heights: &[f64], curve: &[f64], tolerance: f64) -> f64 {
    let base = (1.0 - tolerance) * curve.iter().copied().fold(0.0, f64::max);
    let weights = || curve.iter().map(|value| (value - base).max(0.0) + 1e-12);
    (weights().zip(heights).map(|(weight, height)| weight * height.ln()).sum::<f64>() / weights().sum::<f64>()).exp()
}

/// Two opinions cut the whole tree at the height where the posing classes came out best. The other two take the new
/// classes to be as large as the known ones, on average.
pub fn opinions(points: &Rows, labels: &Labels, rehearsals: &[Rehearsal], most: usize) -> Vec<usize> {
    let tree = Guide::new(&Metric::fit(points, labels).apply(points), labels, 2 * labels.known).tree;
    let costs = || rehearsals.iter().map(|rehearsal| &rehearsal.guide.tree).chain([&tree]);
    let highest = 2.0 * costs().filter_map(|tree| Some(tree.merges.last()?.cost)).fold(1e-9, f64::max);
    let finest = tree.merges.get(tree.rows - most.min(400 + 3 * labels.known));
    let lowest = finest.map_or(0.0, |merge| merge.cost).max(1e-4 * highest);
    let heights: Vec<f64> =
        (0..HEIGHTS).map(|i| lowest * (highest / lowest).powf(i as f64 / (HEIGHTS - 1) as f64)).collect();

    let share = labelled_share(rehearsals, labels);
    let wholeness = Wholeness::measure(rehearsals, labels, share, &heights);
    let by_accuracy = tree.count_at(summit(&heights, &wholeness.accuracy, 0.05));
    let by_focus = tree.count_at(summit(&heights, &wholeness.mean_focus(), 0.08));

    let (clusters, mut is_known) = (tree.cut(by_focus), vec![false; by_focus]);
    labels.labelled().for_each(|(row, _)| is_known[clusters[row]] = true);
    let in_known_clusters = clusters.iter().filter(|&&cluster| is_known[cluster]).count() as f64;
    let by_size = |known_rows: f64| ((labels.known * points.len()) as f64 / known_rows).round() as usize;
    vec![by_accuracy, by_focus, by_size(in_known_clusters), by_size(labels.labelled().count() as f64 / share)]
}
