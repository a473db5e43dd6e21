//! A Gaussian mixture with diagonal covariances, by EM from k-means. A class seldom has enough rows to estimate a
//! full covariance of an embedding.

use anyhow::Result;
use candle_core::Device;

use super::Rows;
use super::kmeans::kmeans;
use super::neighbours::argmin;
use super::products::map_products;
use crate::kernels::Rng;

// All three are scikit-learn's defaults.
const MOST_ROUNDS: usize = 100;
const TOLERANCE: f64 = 1e-3;
const LEAST_VARIANCE: f64 = 1e-6;
/// A component this many nats behind a row's best takes no share of it.
const NEGLIGIBLE: f32 = 16.0;

/// A row's components with their shares of it, the likeliest first.
type Shares = Vec<(usize, f32)>;

pub fn gmm(points: &Rows, count: usize, rng: &mut Rng, device: &Device) -> Result<Vec<usize>> {
    let mut shares: Vec<Shares> =
        kmeans(points, None, count, rng, device)?.clusters.into_iter().map(|cluster| vec![(cluster, 1.0)]).collect();
    // A log density is linear in a row's values and their squares. Centring keeps those sums accurate in f32.
    let (origin, mut values) = (points.mean(), Vec::with_capacity(2 * points.values.len()));
    for point in points.iter() {
        let centred = point.iter().zip(&origin).map(|(value, origin)| value - origin);
        values.extend(centred.clone());
        values.extend(centred.map(|value| value * value));
    }
    let (powers, mut before) = (Rows { values, width: 2 * points.width }, f64::NEG_INFINITY);
    for _ in 0..MOST_ROUNDS {
        let (slopes, offsets) = maximise(&powers, &shares, count);
        let likelihoods: Vec<f64>;
        (shares, likelihoods) = map_products(&powers, &slopes, |_, dots| expect(dots, &offsets)).into_iter().unzip();
        let likelihood = likelihoods.iter().sum::<f64>() / points.len() as f64;
        if (likelihood - std::mem::replace(&mut before, likelihood)).abs() < TOLERANCE {
            break;
        }
    }
    Ok(shares.into_iter().map(|shares| shares[0].0).collect())
}

/// Each component's weighted log density, as slopes on a row's powers and an offset.
fn maximise(powers: &Rows, shares: &[Shares], count: usize) -> (Rows, Vec<f32>) {
    let (mut sums, mut sizes) = (vec![0f64; count * powers.width], vec![1e-12; count]);
    for (row, shares) in powers.iter().zip(shares) {
        for &(component, share) in shares {
            sizes[component] += f64::from(share);
            sums[component * powers.width..]
                .iter_mut()
                .zip(row)
                .for_each(|(sum, value)| *sum += f64::from(share * value));
        }
    }
    let (mut slopes, mut offsets) = (Vec::with_capacity(sums.len()), Vec::new());
    for (sums, size) in sums.chunks_exact(powers.width).zip(sizes) {
        let (firsts, seconds) = sums.split_at(powers.width / 2);
        let moments = firsts
            .iter()
            .zip(seconds)
            .map(|(first, second)| (first / size, (second / size - (first / size).powi(2)).max(0.0) + LEAST_VARIANCE));
        slopes.extend(moments.clone().map(|(mean, variance)| (mean / variance) as f32));
        slopes.extend(moments.clone().map(|(_, variance)| (-0.5 / variance) as f32));
        offsets.push(
            (size.ln() - 0.5 * moments.map(|(mean, variance)| mean * mean / variance + variance.ln()).sum::<f64>())
                as f32,
        );
    }
    (Rows { values: slopes, width: powers.width }, offsets)
}

/// One row's shares, and its log likelihood but for a constant.
fn expect(dots: &[f32], offsets: &[f32]) -> (Shares, f64) {
    let surprises = || dots.iter().zip(offsets).map(|(dot, offset)| -(dot + offset));
    let (best, least) = argmin(surprises());
    let rivals = surprises().enumerate().filter(|&(k, surprise)| k != best && surprise - least < NEGLIGIBLE);
    let mut shares: Shares =
        std::iter::once((best, 1.0)).chain(rivals.map(|(k, surprise)| (k, (least - surprise).exp()))).collect();
    let total: f32 = shares.iter().map(|share| share.1).sum();
    shares.iter_mut().for_each(|share| share.1 /= total);
    (shares, f64::from(total.ln()) - f64::from(least))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::random;
    use crate::kernels::{seeded, values};

    #[test]
    fn it_tells_a_tight_group_from_a_wide_one_around_it() {
        let noise = values(&random("noise", 400 * 8)).unwrap();
        let values = noise.iter().enumerate().map(|(i, z)| if i < 1600 { 0.1 * z } else { 0.5 + z }).collect();
        let clusters = gmm(&Rows { values, width: 8 }, 2, &mut seeded(0, "test"), &Device::Cpu).unwrap();
        assert!((0..400).all(|row| (clusters[row] == clusters[0]) == (row < 200)));
    }
}
