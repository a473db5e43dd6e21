//! The exact GELU, vectorised, with its derivative.

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor};
use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdUnaryOp};
use rten_vecmath::{Erf, Exp};

use super::{contiguous, with_values};

/// Values to a task: enough to outweigh handing it to another core.
const CHUNK: usize = 1 << 15;

pub fn gelu(x: &Tensor) -> Result<Tensor> {
    x.contiguous()?.apply_op1(Gelu)
}

pub(super) fn gelu_in_place(values: &mut [f32]) {
    values.par_chunks_mut(CHUNK).for_each(|chunk| rten_vecmath::Gelu {}.map_mut(chunk));
}

/// GELU to within 1e-3, at a third of the cost, for values that are about to be rounded to 8 bits.
#[inline(always)]
pub fn rough_gelu(x: f32) -> f32 {
    // A least-squares fit of `(cdf(x) - 0.5) / x` in `x^2`, up to x = 4.
    const FIT: [f32; 7] =
        [3.9790973e-01, -6.461571e-02, 8.793744e-03, -8.186871e-04, 4.8453265e-05, -1.6239828e-06, 2.3276908e-08];
    let bounded = x.clamp(-4.0, 4.0);
    let mut sum = FIT[6];
    for i in (0..6).rev() {
        sum = sum.mul_add(bounded * bounded, FIT[i]);
    }
    x * sum.mul_add(bounded, 0.5)
}

/// The normal distribution's `cdf(x) + x pdf(x)`.
struct Slope;

impl SimdUnaryOp<f32> for Slope {
    #[inline(always)]
    fn eval<I: Isa>(&self, isa: I, x: I::F32) -> I::F32 {
        use std::f32::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};
        let ops = isa.f32();
        let erf = Erf {}.eval(isa, ops.mul(x, ops.splat(FRAC_1_SQRT_2)));
        let bell = Exp {}.eval(isa, ops.mul(ops.mul(x, x), ops.splat(-0.5)));
        let pdf = ops.mul(bell, ops.splat(0.5 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2));
        ops.mul_add(x, pdf, ops.mul_add(erf, ops.splat(0.5), ops.splat(0.5)))
    }
}

struct Gelu;

impl CustomOp1 for Gelu {
    fn name(&self) -> &'static str {
        "gelu"
    }

    fn cpu_fwd(&self, x: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let mut out = contiguous(x, layout)?.to_vec();
        gelu_in_place(&mut out);
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(&self, x: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let mut slope = with_values(x, <[f32]>::to_vec)?;
        slope.par_chunks_mut(CHUNK).for_each(|chunk| Slope.map_mut(chunk));
        (Tensor::from_vec(slope, x.shape(), x.device())? * grad).map(Some)
    }
}
