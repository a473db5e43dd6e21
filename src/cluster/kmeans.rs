//! k-means, plain or with the labelled rows held to their classes.

use anyhow::Result;
use candle_core::Device;
use rand::RngExt as _;
use rand::distr::weighted::WeightedIndex;

use super::neighbours::{argmin, squared_length};
use super::products::Multiplied;
use super::{Labels, Rows};
use crate::kernels::Rng;

const MOST_ROUNDS: usize = 300;

pub struct Fit {
    pub clusters: Vec<usize>,
    /// The sum of squared distances to the centres.
    pub inertia: f64,
}

/// Running sums, so that a round costs only the rows that move.
struct Centres {
    means: Rows,
    sums: Vec<f64>,
    sizes: Vec<f64>,
}

impl Centres {
    fn new(count: usize, width: usize) -> Self {
        Self {
            means: Rows { values: vec![0.0; count * width], width },
            sums: vec![0.0; count * width],
            sizes: vec![0.0; count],
        }
    }

    fn add(&mut self, cluster: usize, point: &[f32], weight: f64) {
        self.sizes[cluster] += weight;
        self.sums[cluster * point.len()..]
            .iter_mut()
            .zip(point)
            .for_each(|(sum, &value)| *sum += weight * f64::from(value));
    }

    /// Moves each centre that has rows to their mean, and returns how far each went.
    fn update(&mut self) -> Vec<f32> {
        let width = self.means.width;
        let shift = |((mean, sum), &size): ((&mut [f32], &[f64]), &f64)| {
            let step = |(mean, sum): (&mut f32, &f64)| (std::mem::replace(mean, (sum / size) as f32) - *mean).powi(2);
            if size > 0.0 { mean.iter_mut().zip(sum).map(step).sum::<f32>().sqrt() } else { 0.0 }
        };
        self.means
            .values
            .chunks_exact_mut(width)
            .zip(self.sums.chunks_exact(width))
            .zip(&self.sizes)
            .map(shift)
            .collect()
    }
}

/// Greedy k-means++ for the centres after the first `given`: of a few rows drawn by their squared distance to the
/// centres so far, each is the one that lowers the inertia most. Rows that are `held` take no part.
fn seed(
    multiplied: &Multiplied,
    squares: &[f32],
    held: &[Option<usize>],
    means: &mut Rows,
    given: usize,
    rng: &mut Rng,
) -> Result<()> {
    let (points, all) = (multiplied.points, Vec::from_iter(0..held.len()));
    let distances = |to: &Rows| {
        let own: Vec<f32> = to.iter().map(squared_length).collect();
        let row = |row: usize, dots: &[f32]| {
            dots.iter().zip(&own).map(|(dot, own)| (squares[row] + own - 2.0 * dot).max(0.0)).collect::<Vec<_>>()
        };
        multiplied.map(&all, to, row)
    };
    let mut nearest: Vec<f32> = held.iter().map(|class| if class.is_some() { 0.0 } else { 1e20 }).collect();
    if given > 0 {
        let to_given = distances(&means.select(&(0..given).collect::<Vec<_>>()))?;
        nearest.iter_mut().zip(to_given).for_each(|(nearest, row)| *nearest = row.into_iter().fold(*nearest, f32::min));
    }
    let trials = 2 + (means.len() as f64).ln() as usize;
    for centre in given..means.len() {
        // With fewer distinct rows than centres, every weight ends at zero.
        let weights = WeightedIndex::new(&nearest).ok();
        let mut draw = || match &weights {
            Some(weights) => rng.sample(weights),
            None => rng.random_range(0..points.len()),
        };
        let candidates = points.select(&(0..if centre == 0 { 1 } else { trials }).map(|_| draw()).collect::<Vec<_>>());
        let to_candidates = distances(&candidates)?;
        let inertia = |trial: usize| {
            to_candidates.iter().zip(&nearest).map(|(row, &now)| f64::from(row[trial].min(now))).sum::<f64>() as f32
        };
        let best = argmin((0..candidates.len()).map(inertia)).0;
        means.values[centre * points.width..][..points.width].copy_from_slice(candidates.row(best));
        nearest.iter_mut().zip(to_candidates).for_each(|(nearest, row)| *nearest = nearest.min(row[best]));
    }
    Ok(())
}

/// Lloyd's rounds until no row moves. With `labels`, cluster `i` is known class `i` and keeps its labelled rows.
pub fn kmeans(points: &Rows, labels: Option<&Labels>, count: usize, rng: &mut Rng, device: &Device) -> Result<Fit> {
    let multiplied = Multiplied::new(points, device)?;
    let squares: Vec<f32> = points.iter().map(squared_length).collect();
    let mut clusters = labels.map_or_else(|| vec![None; points.len()], |labels| labels.of_row.clone());
    let mut centres = Centres::new(count, points.width);
    labels.into_iter().flat_map(Labels::labelled).for_each(|(row, class)| centres.add(class, points.row(row), 1.0));
    centres.update();
    seed(&multiplied, &squares, &clusters, &mut centres.means, labels.map_or(0, |labels| labels.known), rng)?;

    // Hamerly's bound: a row cannot move until the centres have used up its lead over the runner-up.
    let mut leads: Vec<f32> = clusters.iter().map(|held| if held.is_some() { f32::INFINITY } else { 0.0 }).collect();
    for _ in 0..MOST_ROUNDS {
        let own: Vec<f32> = centres.means.iter().map(squared_length).collect();
        let (open, mut moved) = ((0..points.len()).filter(|&row| leads[row] <= 0.0).collect::<Vec<_>>(), false);
        let found = multiplied.map(&open, &centres.means, |row, dots| {
            let distances = || dots.iter().zip(&own).map(|(dot, own)| (squares[row] + own - 2.0 * dot).max(0.0));
            let (best, least) = argmin(distances());
            let second =
                distances().enumerate().filter(|&(k, _)| k != best).fold(f32::INFINITY, |second, (_, d)| second.min(d));
            (best, second.sqrt() - least.sqrt())
        })?;
        for (&row, (cluster, lead)) in open.iter().zip(found) {
            leads[row] = lead;
            let before = clusters[row].replace(cluster);
            if before != Some(cluster) {
                before.into_iter().for_each(|before| centres.add(before, points.row(row), -1.0));
                centres.add(cluster, points.row(row), 1.0);
                moved = true;
            }
        }
        if !moved {
            break;
        }
        let shifts = centres.update();
        let farthest = shifts.iter().copied().fold(0.0, f32::max);
        leads.iter_mut().zip(clusters.iter().flatten()).for_each(|(lead, &own)| *lead -= shifts[own] + farthest);
    }
    let explained: f64 =
        centres.means.iter().zip(&centres.sizes).map(|(mean, size)| size * f64::from(squared_length(mean))).sum();
    Ok(Fit {
        clusters: clusters.into_iter().flatten().collect(),
        inertia: squares.into_iter().map(f64::from).sum::<f64>() - explained,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;
    use crate::kernels::seeded;

    #[test]
    fn it_ends_with_every_free_row_at_its_nearest_mean() {
        let points = blobs(12, 60, 9, 1.0);
        let labels = Labels::new((0..720).map(|row| (row < 120 && row % 12 < 4).then_some(row % 12)).collect(), 4);
        for labels in [None, Some(&labels)] {
            let fit = kmeans(&points, labels, 12, &mut seeded(0, "test"), &Device::Cpu).unwrap();
            let members = |k: usize| points.select(&(0..720).filter(|&row| fit.clusters[row] == k).collect::<Vec<_>>());
            let means: Vec<Vec<f32>> = (0..12).map(|k| members(k).mean()).collect();
            let distance =
                |row: usize, k: usize| points.row(row).iter().zip(&means[k]).map(|(a, b)| (a - b).powi(2)).sum::<f32>();
            for row in 0..720 {
                let held = labels.and_then(|labels| labels.of_row[row]);
                assert_eq!(fit.clusters[row], held.unwrap_or(argmin((0..12).map(|k| distance(row, k))).0));
            }
            assert!(
                (fit.inertia - (0..720).map(|row| f64::from(distance(row, fit.clusters[row]))).sum::<f64>()).abs()
                    < 1e-3
            );
        }
    }
}
