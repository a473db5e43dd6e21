//! A linear layer in 8-bit integers. Each output channel and each input row has its own scale, so a row's result
//! does not depend on the other rows.

use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmUninitOptions, PackedBMatrix, QuantParams};
use rten_simd::SimdOp;
use rten_tensor::Matrix;
use rten_vecmath::MinMax;

use super::gelu::rough_gelu;
#[cfg(target_arch = "x86_64")]
use super::grouped::Grouped;
use super::matmul::SHAPES_AGREE;
use super::simd::{round, vectorised};
use crate::kernels::arguments::Then;

type Gemm = GemmExecutor<u8, i8, i32>;

/// Whether the processor multiplies 8-bit integers much more quickly than floats.
pub fn is_int8_quick() -> bool {
    cfg_select! {
        target_arch = "x86_64" => is_x86_feature_detected!("avx2"),
        target_arch = "aarch64" => std::arch::is_aarch64_feature_detected!("dotprod"),
        _ => false,
    }
}

/// Without VNNI, pairs of products are summed in 16 bits, which 7-bit weights cannot overflow.
pub fn int8_weight_bits() -> u32 {
    if Gemm::new().may_saturate() { 7 } else { 8 }
}

enum Steps {
    Packed(PackedBMatrix<i8>),
    #[cfg(target_arch = "x86_64")]
    Grouped(Grouped),
}

pub struct Int8Weights {
    steps: Steps,
    inputs: usize,
    scales: Vec<f32>,
    bias: Vec<f32>,
}

/// Rounds `values` to signed steps of at most `limit`, and returns the size of a step.
#[inline(always)]
pub(super) fn to_steps(values: &[f32], limit: f32, steps: &mut [i8]) -> f32 {
    // Magnitudes order as their bits do, and an integer maximum vectorises.
    let mut largest = 0;
    for value in values {
        largest = value.abs().to_bits().max(largest);
    }
    let scale = (f32::from_bits(largest) / limit).max(f32::MIN_POSITIVE);
    let inverse = scale.recip();
    for (step, value) in steps.iter_mut().zip(values) {
        *step = round(value * inverse) as i8;
    }
    scale
}

impl Int8Weights {
    pub fn new(weight: &[f32], bias: Vec<f32>) -> Self {
        let (gemm, inputs) = (Gemm::new(), weight.len() / bias.len());
        #[cfg(target_arch = "x86_64")]
        if let Some((grouped, scales)) = gemm.may_saturate().then(|| Grouped::new(weight, bias.len())).flatten() {
            return Self { steps: Steps::Grouped(grouped), inputs, scales, bias };
        }
        let limit = f32::from(i8::MAX >> (8 - int8_weight_bits()));
        let mut steps = vec![0i8; weight.len()];
        let scales = (steps.par_chunks_mut(inputs).zip(weight.par_chunks(inputs)))
            .map(|(steps, row)| {
                vectorised(
                    #[inline(always)]
                    || to_steps(row, limit, steps),
                )
            })
            .collect();
        let packed = gemm.prepack_b(Matrix::from_data([bias.len(), inputs], &steps[..]).transposed());
        Self { steps: Steps::Packed(packed), inputs, scales, bias }
    }

    pub fn apply(&self, x: &[f32], then: Then<&[f32]>) -> Vec<f32> {
        let ((steps, row_scales, zeros), outputs) = (quantise(x, self.inputs), self.bias.len());
        let sums = match &self.steps {
            Steps::Packed(packed) => multiply(&steps, &zeros, packed),
            #[cfg(target_arch = "x86_64")]
            Steps::Grouped(grouped) => grouped.multiply(&steps, &zeros),
        };

        // The sums become floats where they lie.
        let mut out: Vec<f32> = bytemuck::cast_vec(sums);
        for (i, (row, row_scale)) in out.chunks_exact_mut(outputs).zip(row_scales).enumerate() {
            vectorised(
                #[inline(always)]
                || {
                    for ((value, scale), bias) in row.iter_mut().zip(&self.scales).zip(&self.bias) {
                        *value = value.to_bits() as i32 as f32 * (row_scale * scale) + bias;
                    }
                    match then {
                        Then::Nothing => {}
                        Then::Gelu => {
                            for value in row {
                                *value = rough_gelu(*value);
                            }
                        }
                        Then::Add(residual) => {
                            for (value, other) in row.iter_mut().zip(&residual[i * outputs..]) {
                                *value += other;
                            }
                        }
                    }
                },
            );
        }
        out
    }
}

/// The products of some rows of `steps`, less their zeros.
fn multiply(steps: &[u8], zero_point: &[u8], weights: &PackedBMatrix<i8>) -> Vec<i32> {
    let (gemm, count) = (Gemm::new(), zero_point.len() * weights.cols());
    let rows = Matrix::from_data([zero_point.len(), weights.rows()], steps);
    let rows = gemm.prepack_a_quantized(rows, QuantParams { zero_point }).expect(SHAPES_AGREE);
    let (mut sums, a, b) = (Vec::with_capacity(count), GemmInputA::Packed(&rows), GemmInputB::Packed(weights));
    gemm.gemm_uninit(&mut sums.spare_capacity_mut()[..count], a, b, GemmUninitOptions::default()).expect(SHAPES_AGREE);
    // SAFETY: the product wrote every value.
    unsafe { sums.set_len(count) };
    sums
}

/// Each row in steps from its least to its greatest value, with the size of a step and the step that is zero.
fn quantise(x: &[f32], width: usize) -> (Vec<u8>, Vec<f32>, Vec<u8>) {
    let mut steps = vec![0u8; x.len()];
    let row_to_steps = |(row, steps): (&[f32], &mut [u8])| {
        let (least, greatest) = MinMax::new(row).dispatch();
        // One step is kept spare, since zero is rounded to a step too.
        let scale = ((greatest.max(0.0) - least.min(0.0)) / 254.0).max(f32::MIN_POSITIVE);
        let (inverse, zero) = (scale.recip(), (-least / scale).ceil() as u8);
        vectorised(
            #[inline(always)]
            move || {
                for (step, value) in steps.iter_mut().zip(row) {
                    *step = (round(value * inverse) as u8).wrapping_add(zero);
                }
            },
        );
        (scale, zero)
    };
    let (scales, zeros) = x.chunks_exact(width).zip(steps.chunks_exact_mut(width)).map(row_to_steps).unzip();
    (steps, scales, zeros)
}
