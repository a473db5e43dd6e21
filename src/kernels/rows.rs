//! A plain matrix of embeddings on the host.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;

use super::Operand;

/// Values to a task: enough to outweigh handing it to another core.
const TASK: usize = 1 << 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Rows {
    pub values: Vec<f32>,
    pub width: usize,
}

impl Rows {
    pub fn from_tensor(x: &Tensor) -> Result<Self> {
        Ok(Self { values: super::values(x)?, width: x.dim(1)? })
    }

    pub fn to_tensor(&self, device: &Device) -> Result<Tensor> {
        Tensor::from_slice(&self.values, (self.len(), self.width), device)
    }

    pub fn len(&self) -> usize {
        self.values.len() / self.width
    }

    pub fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    pub fn is_finite(&self) -> bool {
        self.values.par_chunks(TASK).all(|values| values.iter().fold(true, |all, value| all & value.is_finite()))
    }

    /// The rows, to be changed on all cores.
    pub fn par_iter_mut(&mut self) -> impl IndexedParallelIterator<Item = &mut [f32]> {
        self.values.par_chunks_exact_mut(self.width).with_min_len(TASK.div_ceil(self.width))
    }

    /// `count` rows that `fill` makes of zeros, on all cores.
    pub fn build(count: usize, width: usize, fill: impl Fn(usize, &mut [f32]) + Sync) -> Self {
        let mut rows = Self { values: vec![0.0; count * width], width };
        rows.par_iter_mut().enumerate().for_each(|(i, row)| fill(i, row));
        rows
    }

    pub fn row(&self, i: usize) -> &[f32] {
        &self.values[i * self.width..][..self.width]
    }

    pub fn iter(&self) -> std::slice::ChunksExact<'_, f32> {
        self.values.chunks_exact(self.width)
    }

    pub fn operand(&self) -> Operand<'_> {
        Operand::rows(&self.values, self.width)
    }

    pub fn select(&self, rows: &[usize]) -> Self {
        Self::build(rows.len(), self.width, |i, row| row.copy_from_slice(self.row(rows[i])))
    }

    /// Scales each row to length 1. A row of zeros stays so.
    pub fn into_unit(mut self) -> Self {
        self.par_iter_mut().for_each(|row| {
            let length = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
        });
        self
    }

    /// Each core sums some of the columns, so the order of a sum does not depend on how many there are.
    pub fn mean(&self) -> Vec<f32> {
        let (mut sums, each) = (vec![0f64; self.width], TASK.div_ceil(self.len().max(1)).max(64));
        sums.par_chunks_mut(each).enumerate().for_each(|(part, sums)| {
            for row in self.iter() {
                sums.iter_mut().zip(&row[part * each..]).for_each(|(sum, &value)| *sum += f64::from(value));
            }
        });
        sums.into_iter().map(|sum| (sum / self.len() as f64) as f32).collect()
    }
}
