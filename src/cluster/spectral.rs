//! Spectral clustering: k-means on the leading eigenvectors of the normalised neighbour graph.

use anyhow::Result;
use candle_core::Device;
use nalgebra::DMatrix;
use rand::RngExt as _;
use rayon::prelude::*;

use super::kmeans::kmeans;
use super::{Rows, nearest_neighbours};
use crate::kernels::{Operand, Rng, product};

// scikit-learn's defaults: ten neighbours with the row itself, and the best of ten k-means.
const NEIGHBOURS: usize = 9;
const RESTARTS: usize = 10;
const MOST_ROUNDS: usize = 60;
const TOLERANCE: f64 = 1e-5;

/// `D^-1/2 A D^-1/2` by rows, where `A` counts the directions in which two rows are neighbours.
struct Graph {
    edges: Vec<Vec<(usize, f32)>>,
    /// `D^-1/2`.
    scales: Vec<f32>,
}

impl Graph {
    fn of(points: &Rows, device: &Device) -> Result<Self> {
        let mut links = vec![Vec::new(); points.len()];
        for (row, neighbours) in nearest_neighbours(points, NEIGHBOURS, device)?.into_iter().enumerate() {
            neighbours.iter().for_each(|&other| links[other].push(row));
            links[row].extend(neighbours);
        }
        let scales: Vec<f32> = links.iter().map(|links| (links.len().max(1) as f32).sqrt().recip()).collect();
        let weigh = |(row, mut links): (usize, Vec<usize>)| {
            links.sort_unstable();
            links.chunk_by(usize::eq).map(|run| (run[0], run.len() as f32 * scales[row] * scales[run[0]])).collect()
        };
        Ok(Self { edges: links.into_iter().enumerate().map(weigh).collect(), scales })
    }

    /// `out = gain A x + shift x + keep out`.
    fn apply(&self, x: &Rows, out: &mut Rows, [gain, shift, keep]: [f32; 3]) {
        out.values.par_chunks_exact_mut(x.width).zip(&self.edges).enumerate().with_min_len(256).for_each(
            |(row, (out, edges))| {
                out.iter_mut().zip(x.row(row)).for_each(|(out, x)| *out = keep * *out + shift * x);
                for &(other, weight) in edges {
                    out.iter_mut().zip(x.row(other)).for_each(|(out, x)| *out += gain * weight * x);
                }
            },
        );
    }

    /// A Chebyshev polynomial of the matrix times `x`. It leaves eigenvalues below `cut` small, and raises the top
    /// one by no more than f32 can afterwards separate.
    fn filter(&self, x: Rows, cut: f64) -> Rows {
        let (centre, radius) = ((cut - 1.0) / 2.0, (cut + 1.0) / 2.0);
        let degree = (100f64.acosh() / ((1.0 - centre) / radius).acosh()).clamp(1.0, 40.0) as usize;
        let (gain, shift) = (radius.recip() as f32, (-centre / radius) as f32);
        let (mut before, mut now) = (x.clone(), x);
        self.apply(&before, &mut now, [gain, shift, 0.0]);
        for _ in 1..degree {
            self.apply(&now, &mut before, [2.0 * gain, 2.0 * shift, -1.0]);
            std::mem::swap(&mut before, &mut now);
        }
        now
    }

    /// The best orthonormal approximations to eigenvectors that the columns of `x` span, largest eigenvalue first.
    fn rayleigh_ritz(&self, x: &Rows) -> (Rows, Vec<f64>) {
        let (size, mut image) = (x.width, x.clone());
        self.apply(x, &mut image, [1.0, 0.0, 0.0]);
        let inner = |y: &Rows| {
            DMatrix::from_row_iterator(size, size, product(x.operand().t(), y.operand()).into_iter().map(f64::from))
        };
        let mut gram = inner(x).symmetric_eigen();
        let least = gram.eigenvalues.max() * 1e-7;
        for (mut column, value) in gram.eigenvectors.column_iter_mut().zip(&gram.eigenvalues) {
            column /= value.max(least).sqrt();
        }
        let ritz = (gram.eigenvectors.transpose() * inner(&image) * &gram.eigenvectors).symmetric_eigen();
        let mut order: Vec<usize> = (0..size).collect();
        order.sort_by(|&a, &b| ritz.eigenvalues[b].total_cmp(&ritz.eigenvalues[a]));
        let by_column: Vec<f32> =
            (gram.eigenvectors * ritz.eigenvectors).select_columns(&order).iter().map(|&value| value as f32).collect();
        let vectors = Rows { values: product(x.operand(), Operand::rows(&by_column, size).t()), width: size };
        (vectors, order.into_iter().map(|i| ritz.eigenvalues[i]).collect())
    }

    /// At least the `count` leading eigenvectors, as columns, and their eigenvalues.
    fn leading(&self, count: usize, rng: &mut Rng) -> (Rows, Vec<f64>) {
        // Spare columns widen the gap that the filter works on.
        let (rows, size) = (self.edges.len(), (count + count / 4 + 8).min(self.edges.len()));
        let start = Rows { values: (0..rows * size).map(|_| rng.random_range(-1.0..1.0)).collect(), width: size };
        let (mut vectors, mut values) = self.rayleigh_ritz(&start);
        for _ in 0..MOST_ROUNDS {
            let before = values[count - 1];
            (vectors, values) = self.rayleigh_ritz(&self.filter(vectors, values[size - 1].clamp(0.0, 0.999)));
            if (values[count - 1] - before).abs() < TOLERANCE {
                break;
            }
        }
        (vectors, values)
    }
}

pub fn spectral(points: &Rows, count: usize, rng: &mut Rng, device: &Device) -> Result<Vec<usize>> {
    let graph = Graph::of(points, device)?;
    let (vectors, _) = graph.leading(count, rng);
    let values =
        vectors.iter().zip(&graph.scales).flat_map(|(row, scale)| row[..count].iter().map(move |value| value * scale));
    let embedded = Rows { values: values.collect(), width: count };
    let fits = (0..RESTARTS).map(|_| kmeans(&embedded, None, count, rng, device)).collect::<Result<Vec<_>>>()?;
    Ok(fits.into_iter().min_by(|a, b| a.inertia.total_cmp(&b.inertia)).expect("there are restarts").clusters)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;
    use crate::kernels::seeded;

    #[test]
    fn eigenvalues_equal_a_dense_solvers() {
        let graph = Graph::of(&blobs(6, 30, 10, 1.0), &Device::Cpu).unwrap();
        let dense = DMatrix::from_fn(180, 180, |i, j| {
            graph.edges[i].iter().find(|edge| edge.0 == j).map_or(0.0, |edge| f64::from(edge.1))
        });
        let mut expected: Vec<f64> = dense.symmetric_eigenvalues().iter().copied().collect();
        expected.sort_by(|a, b| b.total_cmp(a));
        let (_, found) = graph.leading(6, &mut seeded(0, "test"));
        assert!((0..6).all(|i| (found[i] - expected[i]).abs() < 1e-4), "{found:?}");
    }

    #[test]
    fn it_separates_two_rings() {
        let point =
            |i: usize| [(i as f32 / 32.0).cos(), (i as f32 / 32.0).sin()].map(|value| value * (1 + i % 2) as f32);
        let clusters = spectral(
            &Rows { values: (0..200).flat_map(point).collect(), width: 2 },
            2,
            &mut seeded(0, "test"),
            &Device::Cpu,
        )
        .unwrap();
        assert!((0..200).all(|row| (clusters[row] == clusters[0]) == (row % 2 == 0)));
    }
}
