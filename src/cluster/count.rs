//! Estimating the number of classes from the cuts of one Ward tree.

use anyhow::Result;

use super::ward::Tree;
use super::{Labels, Rows, best_matching};
use crate::kernels::{Operand, product};

/// A cut this close to the best labelled accuracy counts as equally good.
const TOLERANCE: f64 = 0.01;
/// No cut is tried whose clusters average fewer rows than this.
const SMALLEST_MEAN_SIZE: usize = 4;

/// The finest cut whose accuracy on the labelled rows is within a point of the best, and never fewer classes than
/// are labelled: too few classes hurt far more than too many. Where the labels never tell against a finer cut, as
/// with none or one a class, it is the cut with the best silhouette.
pub fn estimate_classes(points: &Rows, labels: &Labels) -> Result<usize> {
    let tree = Tree::build(points)?;
    let fewest = labels.known.max(1);
    let most = (points.len() / SMALLEST_MEAN_SIZE).max(fewest + 1).min(points.len());
    let slack = TOLERANCE * labels.labelled().count() as f64;
    let (mut peak, mut finest) = (0.0, fewest);
    for count in steps(fewest, most, 50) {
        let table = labels.against(&tree.cut(count), count);
        // No matching beats each class's largest cluster, and those only shrink from here on.
        let ceiling: f64 = (0..table.rows).map(|class| table.row(class).iter().copied().fold(0.0, f64::max)).sum();
        if ceiling < peak - slack {
            return Ok(finest);
        }
        let right = if labels.known == 0 { 0.0 } else { table.gain(&best_matching(&table)?) };
        peak = right.max(peak);
        if right >= peak - slack {
            finest = count;
        }
    }
    let scores = steps(fewest.max(2), most.min(1000).max(fewest), 8)
        .map(|count| (silhouette(points, &tree.cut(count), count), count));
    Ok(scores.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(fewest, |best| best.1))
}

/// From `first` to `last`, in steps of one part in `parts`.
fn steps(first: usize, last: usize, parts: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), move |count| Some(count + (count / parts).max(1)))
        .take_while(move |count| *count <= last)
}

/// The mean silhouette of unit-length points under the cosine distance, on at most a few thousand of them.
fn silhouette(points: &Rows, clusters: &[usize], count: usize) -> f64 {
    let (mut sums, mut sizes) = (vec![0f32; count * points.width], vec![0f32; count]);
    for (point, &cluster) in points.iter().zip(clusters) {
        sizes[cluster] += 1.0;
        sums[cluster * points.width..].iter_mut().zip(point).for_each(|(sum, value)| *sum += value);
    }
    let sample: Vec<usize> = (0..points.len()).step_by(points.len().div_ceil(4000)).collect();
    let totals = product(points.select(&sample).operand(), Operand::rows(&sums, points.width).t());
    let score = |(&row, totals): (&usize, &[f32])| {
        let own = clusters[row];
        let within = 1.0 - (totals[own] - 1.0) / (sizes[own] - 1.0);
        let outside = (0..count).filter(|&k| k != own).map(|k| 1.0 - totals[k] / sizes[k]).fold(f32::MAX, f32::min);
        if sizes[own] > 1.0 { f64::from((outside - within) / outside.max(within).max(1e-6)) } else { 0.0 }
    };
    sample.iter().zip(totals.chunks_exact(count)).map(score).sum::<f64>() / sample.len() as f64
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn the_count_is_found_with_many_labels_one_a_class_or_none() {
        let points = blobs(8, 30, 32, 0.3);
        let estimate = |known: usize, labelled_rows: usize| {
            let of_row = (0..240).map(|row| (row < labelled_rows && row % 8 < known).then_some(row % 8)).collect();
            estimate_classes(&points, &Labels { of_row, known }).unwrap()
        };
        assert!((8..=10).contains(&estimate(6, 120)));
        assert_eq!((estimate(4, 8), estimate(0, 0)), (8, 8));
    }
}
