//! Points that stay on the card while a clustering asks about them. Every product here is in true f32, which is what
//! the floors under Ward's costs allow for.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::Gpu;
use super::gemm::Extras;
use super::launch::{Launch, sources};
use crate::kernels::Rows;

/// The most products to hold at once.
const TILE: usize = 1 << 27;

pub struct Resident {
    gpu: Arc<Gpu>,
    points: Tensor,
}

impl Resident {
    /// None on a CPU.
    pub fn new(points: &Rows, device: &Device) -> Result<Option<Self>> {
        let Some(gpu) = Gpu::on(device) else { return Ok(None) };
        Ok(Some(Self { points: gpu.tensor(&points.values, (points.len(), points.width).into())?, gpu }))
    }

    /// What a search among so many points takes besides them, in bytes.
    pub fn working_memory(points: usize) -> usize {
        4 * TILE.min(points * points)
    }

    fn sent(&self, rows: &Rows) -> Result<Tensor> {
        self.gpu.tensor(&rows.values, (rows.len(), rows.width).into())
    }

    fn numbers(&self, rows: &[usize]) -> Result<Tensor> {
        assert!(rows.iter().all(|&row| row < self.points.dims()[0]), "there is no such point");
        self.gpu.tensor(&rows.iter().map(|&row| row as u32).collect::<Vec<_>>(), rows.len().into())
    }

    fn dots(&self, rows: &Tensor, others: &Tensor) -> Result<Tensor> {
        let exact = Extras { exact: true, ..Extras::default() };
        self.gpu.product(&self.gpu.select_rows(&self.points, rows)?, &others.t()?, DType::F32, exact)
    }

    /// Overwrites some distinct `rows`.
    pub fn replace(&self, rows: &[usize], points: &Rows) -> Result<()> {
        self.gpu.replace_rows(&self.points, &self.numbers(rows)?, &self.sent(points)?)
    }

    /// The dot products of some `rows` with all of `others`.
    pub fn products(&self, rows: &[usize], others: &Rows) -> Result<Vec<f32>> {
        self.gpu.clone().fetch(&self.dots(&self.numbers(rows)?, &self.sent(others)?)?)?.wait()
    }

    /// For each of `queries`, the floor and index of its `k` cheapest partners, cheapest first. Those are among the
    /// first points, as many as have their squared length and inverse size in `terms`, and more than `k`. A floor is
    /// the squared distance over the sum of the inverse sizes, or `f32::MAX` if that is under `least`.
    pub fn cheapest(&self, queries: &[usize], terms: &[[f32; 2]], least: f32, k: usize) -> Result<Vec<(f32, u32)>> {
        let (gpu, points, numbers) = (&self.gpu, terms.len(), self.numbers(queries)?);
        assert!(k < points && queries.iter().all(|&query| query < points), "there are not so many points");
        let (all, terms) = (self.points.narrow(0, 0, points)?, gpu.tensor(terms.as_flattened(), (points, 2).into())?);
        let (out, each) = (gpu.blank((queries.len(), k, 2), DType::U32)?.detach(), (TILE / points).max(1));
        for first in (0..queries.len()).step_by(each) {
            let count = each.min(queries.len() - first);
            let (numbers, out) = (numbers.narrow(0, first, count)?, out.narrow(0, first, count)?);
            let (launch, dots) = (Launch::warps(sources!("search.cu"), "cheapest", count), self.dots(&numbers, &all)?);
            gpu.launch(launch, &[&dots, &numbers, &terms, &f64::from(least), &out, &count, &points, &k])?;
        }
        let found: Vec<[u32; 2]> = gpu.clone().fetch(&out)?.wait()?;
        Ok(found.into_iter().map(|[floor, index]| (f32::from_bits(floor), index)).collect())
    }
}
