//! The CLS row's attention over one image's tokens, reading a stored bank in place.

use std::mem::MaybeUninit;
use std::sync::OnceLock;

use candle_core::{CpuStorage, CustomOp1, Layout, Result, Shape, Tensor};
use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::attention::softmax_rows;
use super::record::Record;
use super::{contiguous, with_values};

pub fn attend(reach: &Tensor, batch: &[Record]) -> Result<Tensor> {
    reach.contiguous()?.apply_op1(Attend { batch: batch.to_vec(), weights: OnceLock::new() })
}

struct Attend {
    batch: Vec<Record>,
    /// Each image's softmax, `(heads, tokens)`, kept for the backward pass.
    weights: OnceLock<Vec<Vec<f32>>>,
}

impl Attend {
    /// Both passes score an image's tokens against a vector for each head, turn the scores into coefficients, and
    /// sum the tokens under them. Returns the sums, laid out like `vectors`, and the coefficients.
    fn pass(&self, vectors: &[f32], coefficients: impl Fn(usize, &mut [f32]) + Sync) -> (Vec<f32>, Vec<Vec<f32>>) {
        let (images, format) = (self.batch.len(), self.batch[0].format);
        let (tokens, width) = (format.tokens, format.width);
        let heads = vectors.len() / (images * width);
        let scratch = || vec![MaybeUninit::uninit(); tokens * width];
        let (sums, kept): (Vec<Vec<f32>>, Vec<Vec<f32>>) = (self.batch.par_iter().enumerate())
            .map_init(scratch, |scratch, (i, image)| {
                let x = image.decode(0, scratch);
                let own: Vec<&[f32]> =
                    (0..heads).map(|head| &vectors[(head * images + i) * width..][..width]).collect();
                let mut scores = Scores { vectors: &own.concat(), x, width }.dispatch();
                coefficients(i, &mut scores);
                (WeightedSums { coefficients: &scores, x, width }.dispatch(), scores)
            })
            .unzip();
        let mut out = Vec::with_capacity(vectors.len());
        for head in 0..heads {
            sums.iter().for_each(|image| out.extend_from_slice(&image[head * width..][..width]));
        }
        (out, kept)
    }
}

impl CustomOp1 for Attend {
    fn name(&self) -> &'static str {
        "attend"
    }

    fn cpu_fwd(&self, reach: &CpuStorage, layout: &Layout) -> Result<(CpuStorage, Shape)> {
        let tokens = self.batch[0].format.tokens;
        let (out, weights) = self.pass(contiguous(reach, layout)?, |_, scores| softmax_rows(scores, tokens));
        self.weights.get_or_init(|| weights);
        Ok((CpuStorage::F32(out), layout.shape().clone()))
    }

    fn bwd(&self, reach: &Tensor, _: &Tensor, grad: &Tensor) -> Result<Option<Tensor>> {
        let (tokens, weights) = (self.batch[0].format.tokens, self.weights.get().expect("the forward pass ran"));
        let through_softmax = |image: usize, slopes: &mut [f32]| {
            for (slopes, weights) in slopes.chunks_exact_mut(tokens).zip(weights[image].chunks_exact(tokens)) {
                let mean: f32 = slopes.iter().zip(weights).map(|(slope, weight)| slope * weight).sum();
                slopes.iter_mut().zip(weights).for_each(|(slope, weight)| *slope = weight * (*slope - mean));
            }
        };
        let (out, _) = with_values(grad, |grad| self.pass(grad, through_softmax))?;
        Tensor::from_vec(out, reach.shape(), reach.device()).map(Some)
    }
}

// A dozen heads are too few rows for a general matmul, which would spend longer packing the tokens than multiplying
// them. These two kernels work on tiles of 4 x 3 vector registers.

/// `N` rows of `values` from `first`, with their numbers. Past the end, the last row repeats.
#[inline(always)]
fn tile<const N: usize>(values: &[f32], width: usize, first: usize) -> ([usize; N], [&[f32]; N]) {
    let (mut numbers, mut rows, last) = ([0; N], [values; N], values.len() / width - 1);
    for i in 0..N {
        numbers[i] = (first + i).min(last);
        rows[i] = &values[numbers[i] * width..][..width];
    }
    (numbers, rows)
}

/// `(heads, tokens)` dot products.
struct Scores<'a> {
    vectors: &'a [f32],
    x: &'a [f32],
    width: usize,
}

impl SimdOp for Scores<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, heads, width) = (isa.f32(), self.vectors.len() / self.width, self.width);
        let (tokens, whole) = (self.x.len() / width, width - width % ops.len());
        let mut out = vec![0f32; heads * tokens];
        for token in (0..tokens).step_by(3) {
            let (columns, xs) = tile::<3>(self.x, width, token);
            for head in (0..heads).step_by(4) {
                let (rows, vs) = tile::<4>(self.vectors, width, head);
                let mut sums = [[ops.zero(); 3]; 4];
                for at in (0..whole).step_by(ops.len()) {
                    for h in 0..4 {
                        for t in 0..3 {
                            // SAFETY: a whole vector from `at` lies within `width`, the length of both slices.
                            let (v, x) =
                                unsafe { (ops.load_ptr(vs[h].as_ptr().add(at)), ops.load_ptr(xs[t].as_ptr().add(at))) };
                            sums[h][t] = ops.mul_add(v, x, sums[h][t]);
                        }
                    }
                }
                for h in 0..4 {
                    for t in 0..3 {
                        let rest: f32 = (whole..width).map(|at| vs[h][at] * xs[t][at]).sum();
                        out[rows[h] * tokens + columns[t]] = ops.sum(sums[h][t]) + rest;
                    }
                }
            }
        }
        out
    }
}

/// `(heads, width)` sums of the tokens under `(heads, tokens)` coefficients.
struct WeightedSums<'a> {
    coefficients: &'a [f32],
    x: &'a [f32],
    width: usize,
}

impl SimdOp for WeightedSums<'_> {
    type Output = Vec<f32>;

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) -> Vec<f32> {
        let (ops, width, tokens) = (isa.f32(), self.width, self.x.len() / self.width);
        let (heads, whole) = (self.coefficients.len() / tokens, width - width % (3 * ops.len()));
        let mut out = vec![0f32; heads * width];
        for at in (0..whole).step_by(3 * ops.len()) {
            for head in (0..heads).step_by(4) {
                let (rows, coefficients) = tile::<4>(self.coefficients, tokens, head);
                let mut sums = [[ops.zero(); 3]; 4];
                for (token, x) in self.x.chunks_exact(width).enumerate() {
                    let x = [ops.load(&x[at..]), ops.load(&x[at + ops.len()..]), ops.load(&x[at + 2 * ops.len()..])];
                    for h in 0..4 {
                        let coefficient = ops.splat(coefficients[h][token]);
                        for v in 0..3 {
                            sums[h][v] = ops.mul_add(coefficient, x[v], sums[h][v]);
                        }
                    }
                }
                for (row, sums) in rows.into_iter().zip(sums) {
                    for (v, sum) in sums.into_iter().enumerate() {
                        ops.store(sum, &mut out[row * width + at + v * ops.len()..]);
                    }
                }
            }
        }
        for (out, coefficients) in out.chunks_exact_mut(width).zip(self.coefficients.chunks_exact(tokens)) {
            for (x, coefficient) in self.x.chunks_exact(width).zip(coefficients) {
                out[whole..].iter_mut().zip(&x[whole..]).for_each(|(sum, x)| *sum += coefficient * x);
            }
        }
        out
    }
}
