//! A plain matrix of embeddings on the host.

use candle_core::{Device, Result, Tensor};

use super::Operand;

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
        let mut values = Vec::with_capacity(rows.len() * self.width);
        rows.iter().for_each(|&i| values.extend_from_slice(self.row(i)));
        Self { values, width: self.width }
    }

    /// Scales each row to length 1. A row of zeros stays so.
    pub fn into_unit(mut self) -> Self {
        for row in self.values.chunks_exact_mut(self.width) {
            let length = row.iter().map(|&value| f64::from(value).powi(2)).sum::<f64>().sqrt().max(f64::MIN_POSITIVE);
            row.iter_mut().for_each(|value| *value = (f64::from(*value) / length) as f32);
        }
        self
    }

    pub fn mean(&self) -> Vec<f32> {
        let mut sum = vec![0f64; self.width];
        for row in self.iter() {
            sum.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value));
        }
        sum.into_iter().map(|sum| (sum / self.len() as f64) as f32).collect()
    }
}
