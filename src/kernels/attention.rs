//! Multi-head self-attention, for all tokens or for the CLS row alone.

use candle_core::{Result, Tensor};

use super::{Gathered, Gpu, composed, cpu, dots, matmul, select_rows, standardise};
use crate::config::Precision;

/// From queries, keys and values side by side, `(images, tokens, 3 * width)`, to `(images, tokens, width)`.
pub fn attention(qkv: &Tensor, heads: usize, precision: Precision) -> Result<Tensor> {
    match Gpu::of(qkv) {
        Some(gpu) if precision != Precision::F32 => gpu.attention(qkv, heads),
        None if cpu::takes_frozen(qkv) => cpu::attention::attention(qkv, heads, precision),
        _ => composed::attention(qkv, heads),
    }
}

/// The input of a last block.
pub enum TokenBatch<'a> {
    Stored(&'a Gathered),
    /// `(images, tokens, width)` from trainable blocks, with LayerNorm's epsilon.
    Live(&'a Tensor, f64),
}

impl TokenBatch<'_> {
    /// The raw CLS rows, `(images, width)`.
    pub fn cls(&self) -> Result<Tensor> {
        match self {
            Self::Stored(batch) => batch.cls(),
            Self::Live(x, _) => select_rows(x, &super::constant(vec![0u32], 1, x.device())?)?.squeeze(1),
        }
    }
}

/// For each head, its part of `queries`, over the root of its width, times its rows of `keys`.
/// From `(images, width)` to `(heads, images, width)`.
pub fn spread_heads(queries: &Tensor, keys: &Tensor, heads: usize) -> Result<Tensor> {
    let (images, width) = queries.dims2()?;
    let root = ((width / heads) as f64).sqrt();
    if let Some(gpu) = Gpu::of(queries) {
        return gpu.spread_heads(queries, keys, heads, root.recip());
    }
    let queries = (queries / root)?.reshape((images, heads, width / heads))?.transpose(0, 1)?;
    matmul(&queries, &keys.reshape((heads, width / heads, width))?)
}

/// For each head and image, `sum_j softmax_j(reach . x_j) x_j` over the standardised tokens `x_j`.
/// `reach` and the result are `(heads, images, width)`.
pub fn attend(reach: &Tensor, tokens: &TokenBatch) -> Result<Tensor> {
    match tokens {
        TokenBatch::Stored(Gathered::Cpu(batch)) => cpu::pool::attend(reach, batch),
        TokenBatch::Stored(Gathered::Cuda(batch)) if batch.gpu.is_mixed => batch.attend(reach),
        TokenBatch::Stored(Gathered::Cuda(batch)) => composed::attend(reach, &batch.standardised()?),
        TokenBatch::Live(x, epsilon) => composed::attend(reach, &standardise(x, *epsilon)?),
    }
}

/// Each head's `pooled` token through its rows of `values`, side by side.
/// From `(heads, images, width)` to `(images, width)`.
pub fn join_heads(pooled: &Tensor, values: &Tensor) -> Result<Tensor> {
    if let Some(gpu) = Gpu::of(pooled) {
        return gpu.join_heads(pooled, values);
    }
    let (heads, images, width) = pooled.dims3()?;
    dots(pooled, &values.reshape((heads, width / heads, width))?)?.transpose(0, 1)?.reshape((images, width))
}
