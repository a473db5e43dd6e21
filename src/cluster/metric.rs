//! A distance learnt from the labels in closed form: directions in which a known class varies count for less.
//!
//! Pose, light and background vary alike in known and new classes, so this carries over to the new ones. Where labels
//! are few, the directions in which all rows vary most stand in for those.

use candle_core::Device;
use nalgebra::DMatrix;
use rayon::prelude::*;

use super::{Labels, Rows};
use crate::kernels::{normal, product, seeded, values};

/// The fit costs the cube of the width. Wider points are first narrowed to `DIRECTIONS` directions of large variance.
const WIDEST: usize = 1024;
const DIRECTIONS: usize = 512;
/// Added to the variances, as a multiple of their mean: always, and as well where there are no labels.
const SHRINKAGE: [f32; 2] = [0.5, 8.0];
/// The variation of all rows counts for a quarter once there are this many labels, and is taken from about so many rows.
const PRIOR_ROWS: f32 = 20.0;
const SAMPLED: usize = 2048;

/// Centres points, maps them linearly and scales them to length 1.
#[derive(Clone)]
pub struct Metric {
    pub mean: Vec<f32>,
    /// A row for each input value.
    pub map: Rows,
}

fn subtract(point: &[f32], mean: &[f32], out: &mut [f32]) {
    out.iter_mut().zip(point).zip(mean).for_each(|((out, value), mean)| *out = value - mean);
}

fn centred(points: &Rows, mean: &[f32]) -> Rows {
    Rows::build(points.len(), points.width, |i, row| subtract(points.row(i), mean, row))
}

fn times(a: &Rows, b: &Rows) -> Rows {
    Rows { values: if a.is_empty() { Vec::new() } else { product(a.operand(), b.operand()) }, width: b.width }
}

/// Each labelled row less its class's mean, and the degrees of freedom in those.
pub(super) fn residuals(points: &Rows, labels: &Labels) -> (Rows, usize) {
    let classes: Vec<Vec<usize>> = labels.by_class().into_iter().filter(|rows| rows.len() > 1).collect();
    let means: Vec<Vec<f32>> = classes.par_iter().map(|rows| points.select(rows).mean()).collect();
    let rows =
        Vec::from_iter(classes.iter().zip(&means).flat_map(|(rows, mean)| rows.iter().map(move |&row| (row, mean))));
    let residuals =
        Rows::build(rows.len(), points.width, |i, residual| subtract(points.row(rows[i].0), rows[i].1, residual));
    (residuals, rows.len() - classes.len())
}

/// The covariance of centred rows, scaled to a mean variance of 1. Zeros if they do not vary.
fn shape(rows: &Rows) -> DMatrix<f32> {
    let width = rows.width;
    if rows.is_empty() {
        return DMatrix::zeros(width, width);
    }
    let scatter = DMatrix::from_vec(width, width, product(rows.operand().t(), rows.operand()));
    let variance = scatter.trace() / width as f32;
    scatter / variance.max(1e-12)
}

/// The map under which the shrunken within-class covariance is the identity. `all` are centred.
fn whitening(residuals: &Rows, freedom: usize, all: &Rows) -> Rows {
    let (width, prior) = (all.width, (PRIOR_ROWS / (PRIOR_ROWS + freedom as f32)).powi(2));
    let identity = DMatrix::identity(width, width);
    let shrinkage = SHRINKAGE[0] + SHRINKAGE[1] * prior;
    let covariance = shape(residuals) * (1.0 - prior) + shape(all) * prior + &identity * shrinkage;
    // Stored by column, the inverse of the factor reads by row as its transpose, which is the map.
    let inverse = covariance.cholesky().and_then(|factor| factor.l_dirty().solve_lower_triangular(&identity));
    Rows { values: inverse.unwrap_or(identity).as_slice().to_vec(), width }
}

impl Metric {
    pub fn fit(points: &Rows, labels: &Labels) -> Self {
        let ((residuals, freedom), mean) = (residuals(points, labels), points.mean());
        let sampled = Vec::from_iter((0..points.len()).step_by(points.len().div_ceil(SAMPLED)));
        let all = centred(&points.select(&sampled), &mean);
        let Some(Self { map: narrow, .. }) = Self::narrowing(points) else {
            return Self { mean, map: whitening(&residuals, freedom, &all) };
        };
        Self { mean, map: times(&narrow, &whitening(&times(&residuals, &narrow), freedom, &times(&all, &narrow))) }
    }

    /// For points that are too wide, orthonormal directions that span most of their variance: a randomised range
    /// finder.
    pub fn narrowing(points: &Rows) -> Option<Self> {
        if points.width <= WIDEST {
            return None;
        }
        let (mean, sample) =
            (points.mean(), (0..points.len()).step_by(points.len().div_ceil(8192)).collect::<Vec<_>>());
        // Few rows span no more directions than they number.
        let (directions, sample) = (DIRECTIONS.min(sample.len()), centred(&points.select(&sample), &mean));
        let shape = (points.width, directions);
        let probe = normal(&mut seeded(0, "directions"), shape, 1.0, &Device::Cpu).and_then(|probe| values(&probe));
        let probe = Rows { values: probe.expect("the values fill their shape"), width: directions };
        let range = product(sample.operand().t(), times(&sample, &probe).operand());
        let basis = DMatrix::from_row_slice(points.width, directions, &range).qr().q().transpose();
        Some(Self { mean, map: Rows { values: basis.as_slice().to_vec(), width: directions } })
    }

    pub fn apply(&self, points: &Rows) -> Rows {
        times(&centred(points, &self.mean), &self.map).into_unit()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::nearest_neighbours;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_few_wide_rows_are_narrowed_to_their_own_span() {
        let points = blobs(3, 4, 4096, 0.5);
        let (narrow, mean) = (Metric::narrowing(&points).unwrap().apply(&points), points.mean());
        let wide = centred(&points, &mean).into_unit();
        let cosine = |rows: &Rows, i| rows.row(0).iter().zip(rows.row(i)).map(|(a, b)| a * b).sum::<f32>();
        assert_eq!(narrow.width, 12);
        assert!((0..12).all(|i| (cosine(&narrow, i) - cosine(&wide, i)).abs() < 1e-3));
    }

    #[test]
    fn a_nuisance_seen_in_known_classes_is_discounted_in_new_ones() {
        for width in [24, 1100] {
            let mut points = blobs(6, 40, width, 0.2);
            let nuisance = blobs(240, 1, 4, 0.0);
            for (point, nuisance) in points.values.chunks_exact_mut(width).zip(nuisance.iter()) {
                point.iter_mut().zip(nuisance).for_each(|(value, nuisance)| *value += 2.5 * nuisance);
            }
            let labels = Labels::new((0..240).map(|row| Some(row % 6).filter(|&class| class < 3)).collect(), 3);
            let strays = |points: &Rows| {
                let lists = nearest_neighbours(points, 10, &Device::Cpu)
                    .unwrap()
                    .into_iter()
                    .enumerate()
                    .filter(|(row, _)| row % 6 >= 3);
                lists.map(|(row, list)| list.iter().filter(|&other| other % 6 != row % 6).count()).sum::<usize>()
            };
            let (before, after) = (strays(&points), strays(&Metric::fit(&points, &labels).apply(&points)));
            assert!(before > 200 && after < before / 10, "{before} to {after} at width {width}");
        }
    }
}
