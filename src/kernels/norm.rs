//! Normalising rows.

use candle_core::{D, Result, Tensor};

use super::{Gpu, composed, cpu};
use crate::config::Precision;

/// Keeps a row of zeros finite.
const LEAST_SQUARE: f64 = 1e-24;

/// LayerNorm without its gain and shift.
pub fn standardise(x: &Tensor, epsilon: f64) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.layer_norm(x, None, epsilon, Precision::F32),
        None => composed::standardise(x, epsilon),
    }
}

/// Rows scaled to length 1.
pub fn unit(x: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.rowwise("Unit", x, LEAST_SQUARE),
        None => x.broadcast_div(&(x.sqr()?.sum_keepdim(D::Minus1)? + LEAST_SQUARE)?.sqrt()?),
    }
}

pub struct LayerNorm {
    pub gain: Tensor,
    pub shift: Tensor,
    pub epsilon: f64,
}

impl LayerNorm {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.forward_for(x, Precision::F32)
    }

    /// For a layer of some `precision`. A GPU rounds the result to that.
    pub fn forward_for(&self, x: &Tensor, precision: Precision) -> Result<Tensor> {
        let Self { ref gain, ref shift, epsilon } = *self;
        match Gpu::of(x) {
            Some(gpu) => gpu.layer_norm(x, Some([gain, shift]), epsilon, precision),
            None if [x, gain, shift].into_iter().all(cpu::takes_frozen) => {
                cpu::norm::layer_norm(x, [gain, shift], epsilon)
            }
            None => standardise(x, epsilon)?.broadcast_mul(gain)?.broadcast_add(shift),
        }
    }
}
