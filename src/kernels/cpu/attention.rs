//! Multi-head self-attention.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::bf16::Bf16Weights;
use super::matmul::{Operand, product};
use super::with_values;
use crate::config::Precision;

/// Under any `precision` but f32, a CPU that has bf16 multiplies in that.
pub fn attention(qkv: &Tensor, heads: usize, precision: Precision) -> Result<Tensor> {
    let (images, tokens, triple) = qkv.dims3()?;
    let (width, head_width) = (triple / 3, triple / 3 / heads);
    let scale = (head_width as f32).sqrt().recip();
    let mut out = vec![0f32; images * tokens * width];
    with_values(qkv, |qkv| {
        out.par_chunks_mut(tokens * width).zip(qkv.par_chunks(tokens * triple)).for_each(|(out, qkv)| {
            let mut queries = vec![0f32; tokens * head_width];
            for head in (0..width).step_by(head_width) {
                let part = |i: usize| Operand::strided(&qkv[i * width + head..], [tokens, head_width], [triple, 1]);
                for (query, row) in queries.chunks_exact_mut(head_width).zip(qkv.chunks_exact(triple)) {
                    query.iter_mut().zip(&row[head..]).for_each(|(query, value)| *query = value * scale);
                }
                let rows = |i: usize| qkv.chunks_exact(triple).map(move |row| &row[i * width + head..][..head_width]);
                let rounded = (precision != Precision::F32).then(|| {
                    Bf16Weights::from_rows(rows(1), head_width)
                        .zip(Bf16Weights::from_columns(&rows(2).collect::<Vec<_>>()))
                });
                let mixed = if let Some((keys, values)) = rounded.flatten() {
                    let (mut weights, mut mixed) = (vec![0.0; tokens * tokens], vec![0.0; tokens * head_width]);
                    keys.accumulate(&queries, &mut weights);
                    softmax_rows(&mut weights, tokens);
                    values.accumulate(&weights, &mut mixed);
                    mixed
                } else {
                    let mut weights = product(Operand::rows(&queries, head_width), part(1).t());
                    softmax_rows(&mut weights, tokens);
                    product(Operand::rows(&weights, tokens), part(2))
                };
                for (out, row) in out.chunks_exact_mut(width).zip(mixed.chunks_exact(head_width)) {
                    out[head..head + head_width].copy_from_slice(row);
                }
            }
        });
    })?;
    Tensor::from_vec(out, (images, tokens, width), &Device::Cpu)
}

pub(super) fn softmax_rows(values: &mut [f32], width: usize) {
    for row in values.chunks_exact_mut(width) {
        Softmax::new_mut(row).dispatch();
    }
}
