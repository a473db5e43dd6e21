//! Multi-head self-attention.

use candle_core::{Device, Result, Tensor};
use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::Softmax;

use super::{Operand, composed, is_frozen_on_cpu, product, with_values};

/// From queries, keys and values side by side, `(images, tokens, 3 * width)`, to `(images, tokens, width)`.
pub fn attention(qkv: &Tensor, heads: usize) -> Result<Tensor> {
    if !is_frozen_on_cpu(qkv) {
        return composed::attention(qkv, heads);
    }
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
                let mut weights = product(Operand::rows(&queries, head_width), part(1).t());
                softmax_rows(&mut weights, tokens);
                let mixed = product(Operand::rows(&weights, tokens), part(2));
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
