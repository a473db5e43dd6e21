//! LayerNorm, with no backward pass.

use candle_core::{Device, Result, Tensor};
use rten_simd::SimdOp;
use rten_vecmath::{Normalize, NormalizeOptions, Sum, SumSquareSub};

use super::with_values;

/// A row's mean and deviation, as LayerNorm takes them.
pub(super) fn moments(row: &[f32], epsilon: f64) -> (f32, f32) {
    let mean = Sum::new(row).dispatch() / row.len() as f32;
    (mean, (SumSquareSub::new(row, mean).dispatch() / row.len() as f32 + epsilon as f32).sqrt())
}

pub fn layer_norm(x: &Tensor, [gain, shift]: [&Tensor; 2], epsilon: f64) -> Result<Tensor> {
    let (gain, shift) = (gain.to_vec1::<f32>()?, shift.to_vec1::<f32>()?);
    let mut out = Vec::with_capacity(x.elem_count());
    with_values(x, |x| {
        for (row, out) in x.chunks_exact(gain.len()).zip(out.spare_capacity_mut().chunks_exact_mut(gain.len())) {
            let (mean, deviation) = moments(row, epsilon);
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
