//! The estimators of the class count that the papers use.

use std::collections::BTreeMap;

use anyhow::Result;
use candle_core::Device;

use crate::cluster::kmeans::kmeans;
use crate::cluster::{Labels, Rows, best_matching};
use crate::kernels::{Operand, product, seeded};

/// The rows of `scored` that the best matching of clusters to classes gets right.
fn rows_right(scored: &Labels, clusters: &[usize], count: usize) -> Result<f64> {
    let table = scored.against(clusters, count);
    Ok(table.gain(&best_matching(&table)?))
}

/// Vaze and others (2022), as in CURE's Table 20: the count at which k-means on all rows is most accurate on the
/// labelled ones. The search is by golden section, which is Brent's method without its parabolic steps.
pub fn vaze(points: &Rows, labels: &Labels, most: usize, device: &Device) -> Result<usize> {
    let mut scores = BTreeMap::new();
    let (mut low, mut high) = (labels.known as f64, most as f64);
    while high - low > 1.0 || scores.is_empty() {
        let step = 0.382 * (high - low);
        let inner = [low + step, high - step];
        let [left, right] = inner.map(|count| count.round() as usize);
        for count in [left, right] {
            if let std::collections::btree_map::Entry::Vacant(score) = scores.entry(count) {
                let clusters = kmeans(points, None, count, &mut seeded(0, "Vaze"), device)?.clusters;
                score.insert(rows_right(labels, &clusters, count)?);
            }
        }
        if scores[&left] >= scores[&right] { high = inner[1] } else { low = inner[0] }
    }
    Ok(scores.into_iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).map_or(labels.known, |best| best.0))
}

/// DTC's (Han, Vedaldi and Zisserman, 2019), as in SEPNet's Appendix F.2. Four fifths of the known classes anchor
/// semi-supervised k-means. The count is the mean of the one that is most accurate on the other fifth and the one with
/// the best silhouette on the unlabelled rows, less the clusters under a hundredth of the largest.
pub fn dtc(points: &Rows, labels: &Labels, most: usize, device: &Device) -> Result<usize> {
    let (anchors, unlabelled) = (4 * labels.known / 5, labels.unlabelled());
    let part = |keep: &dyn Fn(usize) -> bool| labels.of_row.iter().map(|class| class.filter(|&k| keep(k))).collect();
    let (anchored, probes) =
        (Labels::new(part(&|k| k < anchors), anchors), Labels::new(part(&|k| k >= anchors), labels.known));
    let fit = |count| kmeans(points, Some(&anchored), count, &mut seeded(0, "DTC"), device).map(|fit| fit.clusters);
    let (free, mut best) = (points.select(&unlabelled), [(f64::MIN, labels.known); 2]);
    let next =
        |count: &usize| Some(count + (count / 10).max(1)).filter(|&next| next <= most.min(5 * labels.known + 100));
    for count in std::iter::successors(Some(labels.known), next) {
        let clusters = fit(count)?;
        let of_free: Vec<usize> = unlabelled.iter().map(|&row| clusters[row]).collect();
        for (best, score) in
            best.iter_mut().zip([rows_right(&probes, &clusters, count)?, silhouette(&free, &of_free, count)])
        {
            *best = if score > best.0 { (score, count) } else { *best };
        }
    }
    let mut sizes = vec![0; (best[0].1 + best[1].1) / 2];
    fit(sizes.len())?.into_iter().for_each(|cluster| sizes[cluster] += 1);
    let largest = sizes.iter().copied().max().unwrap_or(0);
    Ok(sizes.into_iter().filter(|size| 100 * size >= largest).count())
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
