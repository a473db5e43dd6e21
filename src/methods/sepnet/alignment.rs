//! Prototype alignment and refinement: which cluster of the unlabelled rows is which known class, if any.

use anyhow::{Result, ensure};
use candle_core::Device;

use crate::cluster::{Clustering, Labels, Rows, Table, best_matching, centroids, choose_prototypes, map_products};
use crate::config::AbsentRule;
use crate::methods::Shared;

/// Eq. 5's `k`.
const RANKS: usize = 2;

/// A prototype for every class, known ones first. An absent class has its labelled rows' mean, and any other the mean
/// of a cluster.
pub struct Aligned {
    pub prototypes: Rows,
    pub absent: Vec<usize>,
}

fn distance(cosine: f32) -> f64 {
    f64::from(2.0 - 2.0 * cosine).max(0.0).sqrt()
}

/// Eq. 3: for each labelled prototype, its unlabelled one and their distance, in the matching of least total distance.
pub fn matched(labelled: &Rows, unlabelled: &Rows) -> Result<Vec<Option<(usize, f64)>>> {
    let cells =
        map_products(labelled, unlabelled, |_, cosines| cosines.iter().map(|&c| 2.0 - distance(c)).collect::<Vec<_>>());
    let gains = Table { rows: labelled.len(), columns: unlabelled.len(), cells: cells.concat() };
    let with_distance =
        |(row, column): (usize, Option<usize>)| column.map(|column| (column, 2.0 - gains.row(row)[column]));
    Ok(best_matching(&gains)?.into_iter().enumerate().map(with_distance).collect())
}

/// Eq. 4: the `count` classes whose matches have the highest Z-scores, ascending. A Z-score ranks as its distance does.
pub fn misaligned(matches: &[Option<(usize, f64)>], count: usize) -> Vec<usize> {
    let distance = |class: usize| matches[class].map_or(f64::INFINITY, |found| found.1);
    let mut classes: Vec<usize> = (0..matches.len()).collect();
    classes.sort_by(|&a, &b| distance(b).total_cmp(&distance(a)));
    classes.truncate(count);
    classes.sort_unstable();
    classes
}

impl Aligned {
    /// Eq. 2b to 4, on the memory.
    pub fn find(
        memory: &Rows,
        labels: &Labels,
        classes: usize,
        quantile: f64,
        shared: Shared,
        device: &Device,
    ) -> Result<Self> {
        let by_quantile = (shared.absent == AbsentRule::Quantile)
            .then(|| labels.known - (quantile * labels.known as f64).ceil() as usize);
        let (free, count) = (labels.unlabelled(), classes - by_quantile.unwrap_or(labels.absent.len()));
        ensure!(
            (1..=free.len()).contains(&count),
            "SEPNet cannot make {count} clusters of {} unlabelled rows; change classes, or set finetune.method=cure",
            free.len()
        );
        let clustering = Clustering { clusterer: shared.schedule.clusterer, count, seed: shared.seed, device };
        // The quantile leaves fewer clusters than there may be known classes, so labels cannot hold one each.
        let (points, shown) = if by_quantile.is_none() && clustering.clusterer.reads_labels() {
            let (rows, present) = labels.present();
            (memory.select(&rows), present)
        } else {
            (memory.select(&free), Labels::new(vec![None; free.len()], 0))
        };
        let measured = clustering.metric(&points, &shown).map(|metric| metric.apply(&points));
        let clusters = clustering.partition(measured.as_ref().unwrap_or(&points), &shown)?;
        let unlabelled = centroids(&points, clusters.into_iter().enumerate(), count);
        let labelled = centroids(memory, labels.labelled(), labels.known);

        let candidates: Vec<usize> = (0..labels.known).filter(|&class| !labels.is_absent(class)).collect();
        let mut matches = vec![None; labels.known];
        candidates
            .iter()
            .zip(matched(&labelled.select(&candidates), &unlabelled)?)
            .for_each(|(&k, found)| matches[k] = found);
        let absent = by_quantile.map_or_else(|| labels.absent.clone(), |count| misaligned(&matches, count));
        absent.iter().for_each(|&class| matches[class] = None);

        let of_known = |(class, found): (usize, &Option<(usize, f64)>)| {
            found.map_or(labelled.row(class), |found| unlabelled.row(found.0))
        };
        let novel = (0..count).filter(|&cluster| matches.iter().flatten().all(|found| found.0 != cluster));
        let rows = matches.iter().enumerate().map(of_known).chain(novel.map(|cluster| unlabelled.row(cluster)));
        Ok(Self { prototypes: Rows { values: rows.flatten().copied().collect(), width: memory.width }, absent })
    }

    /// The classes that have an unlabelled prototype.
    pub fn present(&self) -> Vec<usize> {
        (0..self.prototypes.len()).filter(|class| self.absent.binary_search(class).is_err()).collect()
    }

    /// Each row's label, or else its pseudo-label: the nearest unlabelled prototype.
    pub fn targets(&self, points: &Rows, labels: &Labels) -> Vec<usize> {
        let choices = choose_prototypes(points, &self.prototypes, &self.absent, |row| labels.of_row[row]);
        choices.into_iter().map(|choice| choice.prototype).collect()
    }

    /// The same clusters, with their prototypes moved to where their rows now are.
    pub fn moved_to(mut self, points: &Rows, labels: &Labels) -> Self {
        let counts = |&(row, class): &(usize, usize)| labels.of_row[row].is_none() || self.absent.contains(&class);
        let moved = centroids(
            points,
            self.targets(points, labels).into_iter().enumerate().filter(counts),
            self.prototypes.len(),
        );
        for (old, new) in self.prototypes.values.chunks_exact_mut(points.width).zip(moved.iter()) {
            if new.iter().any(|&value| value != 0.0) {
                old.copy_from_slice(new);
            }
        }
        self
    }

    /// Eq. 5: summed over the unlabelled prototypes, the mean distance to those of their rows that have the same
    /// nearest prototypes as they have.
    pub fn rank_spread(&self, unlabelled: &Rows) -> f64 {
        let prototypes = self.prototypes.select(&self.present());
        let nearest = |_, cosines: &[f32]| {
            let mut order: Vec<usize> = (0..cosines.len()).collect();
            order.sort_by(|&a, &b| cosines[b].total_cmp(&cosines[a]));
            (order[..RANKS.min(order.len())].to_vec(), distance(cosines[order[0]]))
        };
        let (own, mut sums) = (map_products(&prototypes, &prototypes, nearest), vec![(0.0, 0.0); prototypes.len()]);
        for (ranks, distance) in map_products(unlabelled, &prototypes, nearest) {
            if ranks == own[ranks[0]].0 {
                sums[ranks[0]] = (sums[ranks[0]].0 + distance, sums[ranks[0]].1 + 1.0);
            }
        }
        // A prototype with no such row would otherwise look perfect, so it counts as the mean of the others.
        let means: Vec<f64> = sums.into_iter().filter(|sum| sum.1 > 0.0).map(|sum| sum.0 / sum.1).collect();
        means.iter().sum::<f64>() * prototypes.len() as f64 / means.len() as f64
    }
}
