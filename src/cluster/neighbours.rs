//! Nearest neighbours by tiled matrix products, in memory linear in the number of points.

use std::sync::Mutex;

use anyhow::Result;
use candle_core::Device;
use rayon::prelude::*;

use super::metric::residuals;
use super::products::TILE;
use super::{Labels, Rows};
use crate::kernels::{Operand, Resident, product, vectorised};

const LANES: usize = 16;
/// Why a search among a few rows, which stays on the CPU, is not checked.
pub const ON_CPU: &str = "only a GPU's search can fail";

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub struct Candidate {
    /// Never above the true cost, whatever f32 rounded.
    pub floor: f32,
    pub index: u32,
}

/// Weighted points. A pair's cost is Ward's: its squared distance over the sum of its inverse sizes.
pub struct Field {
    points: Rows,
    origin: Vec<f32>,
    /// Squared lengths, less the most that rounding can add to a squared distance.
    squares: Vec<f32>,
    inverse_sizes: Vec<f32>,
    /// A pair that costs less is listed only for want of any other.
    least: f32,
    mirror: Option<Mirror>,
}

/// A field's points on a GPU, and those that have changed since it last saw them.
struct Mirror {
    resident: Resident,
    changed: Vec<usize>,
}

/// Writes `point` less `origin` to `row`, and returns what a [`Field`] keeps as its squared length.
fn place<T: Copy + Into<f64>>(point: &[T], origin: &[f32], row: &mut [f32]) -> f32 {
    for ((value, &exact), &origin) in row.iter_mut().zip(point).zip(origin) {
        *value = (exact.into() - f64::from(origin)) as f32;
    }
    let mut lanes = [0f64; LANES];
    for chunk in row.chunks(LANES) {
        lanes.iter_mut().zip(chunk).for_each(|(sum, &value)| *sum += f64::from(value).powi(2));
    }
    // An f32 dot product is off by at most half an epsilon a term, in whatever order it is summed; the 32 covers every
    // other rounding.
    let slack = (row.len() + 32) as f64 * f64::from(f32::EPSILON) / 2.0;
    (lanes.iter().sum::<f64>() * (1.0 - slack)) as f32
}

impl Field {
    /// `point` gives each of `count` points with its size. Rounding grows with the distance from `origin`, so that
    /// should be their mean.
    pub fn new<'a, T: Copy + Into<f64> + 'a>(
        count: usize,
        origin: Vec<f32>,
        device: &Device,
        point: impl Fn(usize) -> (&'a [T], f64) + Sync,
    ) -> Result<Self> {
        let mut points = Rows { values: vec![0.0; count * origin.len()], width: origin.len() };
        let terms = |(i, row): (usize, &mut [f32])| (place(point(i).0, &origin, row), point(i).1.recip() as f32);
        let (squares, inverse_sizes) = points.par_iter_mut().enumerate().map(terms).unzip();
        let mirror = Resident::new(&points, device)?.map(|resident| Mirror { resident, changed: Vec::new() });
        Ok(Self { points, origin, squares, inverse_sizes, least: f32::NEG_INFINITY, mirror })
    }

    /// Replaces some distinct points, each given by its index, its values and its size.
    pub fn set(&mut self, points: &[(usize, &[f64], f64)]) {
        let mut rows: Vec<Option<&mut [f32]>> =
            self.points.values.chunks_exact_mut(self.origin.len()).map(Some).collect();
        let rows: Vec<&mut [f32]> = points.iter().filter_map(|point| rows[point.0].take()).collect();
        let placed = points.par_iter().zip(rows).with_min_len(64).map(|(point, row)| place(point.1, &self.origin, row));
        for (&(index, _, size), square) in points.iter().zip(placed.collect::<Vec<f32>>()) {
            (self.squares[index], self.inverse_sizes[index]) = (square, size.recip() as f32);
            self.mirror.iter_mut().for_each(|mirror| mirror.changed.push(index));
        }
    }

    /// Removes a point by moving the last one into its place.
    pub fn swap_remove(&mut self, index: usize) {
        let (width, last) = (self.points.width, self.squares.len() - 1);
        self.points.values.copy_within(last * width.., index * width);
        self.points.values.truncate(last * width);
        self.squares.swap_remove(index);
        self.inverse_sizes.swap_remove(index);
        self.mirror.iter_mut().for_each(|mirror| mirror.changed.push(index));
    }

    /// The `k` cheapest partners of the points `queries`, cheapest first. If those are all points, they are in order.
    pub fn search(&mut self, queries: &[usize], k: usize) -> Result<Vec<Vec<Candidate>>> {
        let (count, k) = (self.points.len(), k.min(self.points.len().saturating_sub(1)));
        if k == 0 {
            return Ok(vec![Vec::new(); queries.len()]);
        }
        let Some(Mirror { resident, changed }) = &mut self.mirror else {
            return Ok(if queries.len() == count { self.search_all(k) } else { self.search_some(queries, k) });
        };
        changed.retain(|&index| index < count);
        changed.sort_unstable();
        changed.dedup();
        if !changed.is_empty() {
            resident.replace(changed, &self.points.select(changed))?;
            changed.clear();
        }
        let terms: Vec<[f32; 2]> = self.squares.iter().zip(&self.inverse_sizes).map(|(&a, &b)| [a, b]).collect();
        let found = resident.cheapest(queries, &terms, self.least, k)?;
        Ok(found
            .chunks(k)
            .map(|list| list.iter().map(|&(floor, index)| Candidate { floor, index }).collect())
            .collect())
    }

    /// Each pair is computed once.
    fn search_all(&self, k: usize) -> Vec<Vec<Candidate>> {
        let indices: Vec<usize> = (0..self.points.len()).collect();
        let blocks: Vec<_> = indices.chunks(TILE).map(|block| Mutex::new(Shortlists::new(block, k))).collect();
        let lock = |block: usize| blocks[block].lock().expect("no thread panics while it holds a block");
        indices.par_chunks(TILE).enumerate().rev().with_max_len(1).for_each(|(own, queries)| {
            self.for_each_tile(queries, own + 1, |block, costs| {
                let mut earlier = (block < own).then(|| lock(block));
                lock(own).offer_tile(costs, block * TILE, earlier.as_deref_mut());
            });
        });
        (0..blocks.len()).flat_map(|block| std::mem::take(&mut lock(block).lists)).collect()
    }

    fn search_some(&self, queries: &[usize], k: usize) -> Vec<Vec<Candidate>> {
        let share = queries.len().div_ceil(rayon::current_num_threads()).clamp(2 * LANES, TILE);
        let search = |queries: &[usize]| {
            let mut found = Shortlists::new(queries, k);
            self.for_each_tile(queries, usize::MAX, |block, costs| found.offer_tile(costs, block * TILE, None));
            found.lists
        };
        queries.par_chunks(share).flat_map_iter(search).collect()
    }

    /// Visits the floors between each of the first `blocks` blocks of points, as rows, and `queries`, as columns.
    fn for_each_tile(&self, queries: &[usize], blocks: usize, mut visit: impl FnMut(usize, &[f32])) {
        let (packed, least) = (self.points.select(queries).operand().t().packed(), self.least);
        let (squares, inverses): (Vec<f32>, Vec<f32>) =
            queries.iter().map(|&q| (self.squares[q], self.inverse_sizes[q])).unzip();
        for (block, values) in self.points.values.chunks(TILE * self.points.width).take(blocks).enumerate() {
            let mut tile = product(Operand::rows(values, self.points.width), &packed);
            vectorised(
                #[inline(always)]
                || {
                    for (row, cells) in (block * TILE..).zip(tile.chunks_exact_mut(queries.len())) {
                        let (own_square, own_inverse) = (self.squares[row], self.inverse_sizes[row]);
                        for ((cell, square), inverse) in cells.iter_mut().zip(&squares).zip(&inverses) {
                            let floor = (own_square + square - 2.0 * *cell) / (own_inverse + inverse);
                            *cell = if floor < least { f32::MAX } else { floor };
                        }
                    }
                },
            );
            visit(block, &tile);
        }
    }
}

/// The best candidates so far for some points.
struct Shortlists<'a> {
    owners: &'a [usize],
    k: usize,
    lists: Vec<Vec<Candidate>>,
    /// The floor that a candidate must not exceed to enter each list.
    limits: Vec<f32>,
}

impl<'a> Shortlists<'a> {
    fn new(owners: &'a [usize], k: usize) -> Self {
        let lists = owners.iter().map(|_| Vec::with_capacity(k + 1)).collect();
        Self { owners, k, lists, limits: vec![f32::INFINITY; owners.len()] }
    }

    /// Equal floors are ordered by index, so a list does not depend on the order of the offers.
    fn offer(&mut self, at: usize, floor: f32, index: usize) {
        if index != self.owners[at] {
            let (list, candidate) = (&mut self.lists[at], Candidate { floor, index: index as u32 });
            list.insert(list.partition_point(|other| *other < candidate), candidate);
            list.truncate(self.k);
            self.limits[at] = list.get(self.k - 1).map_or(f32::INFINITY, |last| last.floor);
        }
    }

    /// Offers a tile's rows to these lists, and its columns to the rows' own lists if those are given.
    fn offer_tile(&mut self, floors: &[f32], first_row: usize, mut of_rows: Option<&mut Self>) {
        for (row, floors) in floors.chunks_exact(self.owners.len()).enumerate() {
            for (start, floors) in (0..).step_by(LANES).zip(floors.chunks(LANES)) {
                let row_limit = of_rows.as_ref().map_or(f32::NEG_INFINITY, |lists| lists.limits[row]);
                let enters = |(floor, limit): (&f32, &f32)| (*floor <= *limit) | (*floor <= row_limit);
                // Nearly every chunk fails this test, which has no branch inside and so vectorises.
                if !floors.iter().zip(&self.limits[start..]).fold(false, |any, pair| any | enters(pair)) {
                    continue;
                }
                for (column, &floor) in (start..).zip(floors) {
                    if floor <= self.limits[column] {
                        self.offer(column, floor, first_row + row);
                    }
                    if let Some(lists) = of_rows.as_deref_mut().filter(|lists| floor <= lists.limits[row]) {
                        lists.offer(row, floor, self.owners[column]);
                    }
                }
            }
        }
    }
}

pub fn squared_length(point: &[f32]) -> f32 {
    rten_simd::SimdOp::dispatch(rten_vecmath::SumSquare::new(point))
}

/// The place and value of the first least value.
pub fn argmin(values: impl Iterator<Item = f32>) -> (usize, f32) {
    values.enumerate().fold((0, f32::INFINITY), |best, next| if next.1 < best.1 { next } else { best })
}

/// Each row's `k` nearest other rows, nearest first.
pub fn nearest_neighbours(points: &Rows, k: usize, device: &Device) -> Result<Vec<Vec<usize>>> {
    neighbours_beyond(points, k, f32::NEG_INFINITY, device)
}

/// The same, but passing over near-copies, a burst of which would fill a list and say nothing about the class. Two
/// rows are near-copies if they are far closer than two labelled rows of one class are on average.
pub fn distinct_neighbours(points: &Rows, labels: &Labels, k: usize, device: &Device) -> Result<Vec<Vec<usize>>> {
    neighbours_beyond(points, k, copy_cost(points, labels), device)
}

/// Half of the squared distance under which two rows are near-copies.
pub fn copy_cost(points: &Rows, labels: &Labels) -> f32 {
    const SHARE_OF_VARIANCE: f32 = 0.15;
    let (residuals, freedom) = residuals(points, labels);
    SHARE_OF_VARIANCE * residuals.iter().map(squared_length).sum::<f32>() / freedom.max(1) as f32
}

pub fn neighbours_beyond(points: &Rows, k: usize, least: f32, device: &Device) -> Result<Vec<Vec<usize>>> {
    let field = Field::new(points.len(), points.mean(), device, |i| (points.row(i), 1.0))?;
    let lists = Field { least, ..field }.search(&Vec::from_iter(0..points.len()), k)?;
    Ok(lists.into_iter().map(|list| list.iter().map(|other| other.index as usize).collect()).collect())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_burst_of_copies_does_not_fill_a_list() {
        let points = blobs(3, 20, 32, 0.5).select(&(0..60).chain([0; 30]).collect::<Vec<_>>());
        let labels = Labels::new((0..90).map(|row| (row < 60).then_some(row % 3)).collect(), 3);
        assert!(nearest_neighbours(&points, 5, &Device::Cpu).unwrap()[0].iter().all(|&other| other >= 60));
        assert!(
            distinct_neighbours(&points, &labels, 5, &Device::Cpu).unwrap()[0]
                .iter()
                .all(|&other| other < 60 && other % 3 == 0)
        );
    }

    #[test]
    fn neighbours_equal_a_full_sort() {
        let points = blobs(9, 100, 21, 1.0);
        for (row, found) in nearest_neighbours(&points, 5, &Device::Cpu).unwrap().into_iter().enumerate() {
            let distance =
                |other: usize| points.row(row).iter().zip(points.row(other)).map(|(a, b)| (a - b).powi(2)).sum();
            let mut sorted: Vec<f32> = (0..900).filter(|&other| other != row).map(distance).collect();
            sorted.sort_by(f32::total_cmp);
            assert_eq!(found.len(), 5);
            assert!(found.into_iter().zip(sorted).all(|(other, expected)| (distance(other) - expected).abs() < 1e-5));
        }
    }
}
