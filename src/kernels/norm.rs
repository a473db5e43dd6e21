//! Normalising rows.

use candle_core::{D, Device, Result, Tensor};
use rten_simd::SimdOp;
use rten_vecmath::{Normalize, NormalizeOptions, Sum, SumSquareSub};

use super::{composed, is_frozen_on_cpu, with_values};

/// A row's mean and deviation, as LayerNorm takes them.
pub(super) fn moments(row: &[f32], epsilon: f64) -> (f32, f32) {
    let mean = Sum::new(row).dispatch() / row.len() as f32;
    (mean, (SumSquareSub::new(row, mean).dispatch() / row.len() as f32 + epsilon as f32).sqrt())
}

/// LayerNorm without its gain and shift.
pub fn standardise(x: &Tensor, epsilon: f64) -> Result<Tensor> {
    Ok(composed::standardise(x, epsilon)?.0)
}

/// Rows scaled to length 1.
pub fn unit(x: &Tensor) -> Result<Tensor> {
    x.broadcast_div(&(x.sqr()?.sum_keepdim(D::Minus1)? + 1e-24)?.sqrt()?)
}

pub struct LayerNorm {
    pub gain: Tensor,
    pub shift: Tensor,
    pub epsilon: f64,
}

impl LayerNorm {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        if ![x, &self.gain, &self.shift].into_iter().all(is_frozen_on_cpu) {
            let standardised = standardise(x, self.epsilon)?;
            return standardised.broadcast_mul(&self.gain)?.broadcast_add(&self.shift)?.to_dtype(x.dtype());
        }
        let (gain, shift) = (self.gain.to_vec1::<f32>()?, self.shift.to_vec1::<f32>()?);
        let mut out = Vec::with_capacity(x.elem_count());
        with_values(x, |x| {
            for (row, out) in x.chunks_exact(gain.len()).zip(out.spare_capacity_mut().chunks_exact_mut(gain.len())) {
                let (mean, deviation) = moments(row, self.epsilon);
                let options = NormalizeOptions {
                    pre_scale_bias: mean,
                    scale: deviation.recip(),
                    element_scale: Some(&gain),
                    bias: 0.0,
                    element_bias: Some(&shift),
                };
                Normalize::new(row, out, options).dispatch();
            }
            assert!(x.len().is_multiple_of(gain.len()));
            // SAFETY: the rows cover `x`, and each was written.
            unsafe { out.set_len(x.len()) };
        })?;
        Tensor::from_vec(out, x.shape(), &Device::Cpu)
    }
}
