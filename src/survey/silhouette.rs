//! The class count where labels say nothing about it.

use anyhow::Result;
use candle_core::Device;

use crate::cluster::Rows;
use crate::cluster::ward::Tree;
use crate::kernels::{Operand, product};

/// The cut of a Ward tree that has the best silhouette, from `fewest` to `most` clusters.
pub fn best_cut(points: &Rows, fewest: usize, most: usize, device: &Device) -> Result<usize> {
    let tree = Tree::build(points, device)?;
    let scores = steps(fewest.max(2), most, 8).map(|count| (silhouette(points, &tree.cut(count), count), count));
    Ok(scores.max_by(|a, b| a.0.total_cmp(&b.0)).map_or(fewest, |best| best.1))
}

/// From `first` to `last`, in steps of one part in `parts`.
pub fn steps(first: usize, last: usize, parts: usize) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(first), move |count| Some(count + (count / parts).max(1)))
        .take_while(move |count| *count <= last)
}

/// The mean silhouette of unit-length points under the cosine distance, on at most a few thousand of them.
pub fn silhouette(points: &Rows, clusters: &[usize], count: usize) -> f64 {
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
