//! Every point's dot products with a few others, a tile at a time.

use anyhow::Result;
use candle_core::Device;
use rayon::prelude::*;

use super::Rows;
use crate::kernels::{Operand, Resident, product};

/// Rows and columns of a tile, chosen so that it stays in a core's own cache.
pub(super) const TILE: usize = 384;

/// `each` of every point's number and its dot products with all of `others`, a tile of points at a time.
pub fn map_products<T: Send>(points: &Rows, others: &Rows, each: impl Fn(usize, &[f32]) -> T + Sync) -> Vec<T> {
    let packed = others.operand().t().packed();
    let tile = |(tile, values): (usize, &[f32])| {
        let dots = product(Operand::rows(values, points.width), &packed);
        (tile * TILE..).zip(dots.chunks_exact(others.len())).map(|(row, dots)| each(row, dots)).collect::<Vec<_>>()
    };
    points.values.par_chunks(TILE * points.width).enumerate().flat_map_iter(tile).collect()
}

/// Points that many products are taken with. A GPU is sent them once.
pub struct Multiplied<'a> {
    pub points: &'a Rows,
    resident: Option<Resident>,
}

impl<'a> Multiplied<'a> {
    pub fn new(points: &'a Rows, device: &Device) -> Result<Self> {
        Ok(Self { points, resident: Resident::new(points, device)? })
    }

    /// [`map_products`] for some `rows`, which ascend.
    pub fn map<T: Send>(
        &self,
        rows: &[usize],
        others: &Rows,
        each: impl Fn(usize, &[f32]) -> T + Sync,
    ) -> Result<Vec<T>> {
        let mut found = Vec::with_capacity(rows.len());
        match &self.resident {
            None if rows.len() == self.points.len() => return Ok(map_products(self.points, others, each)),
            None => rows.chunks(1 << 12).for_each(|rows| {
                found.extend(map_products(&self.points.select(rows), others, |i, dots| each(rows[i], dots)));
            }),
            Some(resident) => {
                for rows in rows.chunks(((1 << 22) / others.len()).clamp(1, 1 << 15)) {
                    let dots = resident.products(rows, others)?;
                    let rows = rows.par_iter().zip(dots.par_chunks(others.len())).with_min_len(TILE);
                    found.par_extend(rows.map(|(&row, dots)| each(row, dots)));
                }
            }
        }
        Ok(found)
    }
}
