//! The kernels' twins, from candle's differentiable operations alone.
//!
//! candle's own `softmax_last_dim` and `layer_norm` drop gradients silently, so they are not used.

use candle_core::{D, DType, Result, Tensor};
use candle_nn::ops::softmax;

/// Each row less its mean and over its deviation, with that mean and deviation, all in f32.
pub fn standardise(x: &Tensor, epsilon: f64) -> Result<(Tensor, Tensor, Tensor)> {
    let x = x.to_dtype(DType::F32)?;
    let mean = x.mean_keepdim(D::Minus1)?;
    let centred = x.broadcast_sub(&mean)?;
    let deviation = (centred.sqr()?.mean_keepdim(D::Minus1)? + epsilon)?.sqrt()?;
    Ok((centred.broadcast_div(&deviation)?, mean, deviation))
}

pub fn attention(qkv: &Tensor, heads: usize) -> Result<Tensor> {
    let (images, tokens, triple) = qkv.dims3()?;
    let head_width = triple / 3 / heads;
    let parts = qkv.reshape((images, tokens, 3, heads, head_width))?.permute((2, 0, 3, 1, 4))?;
    let part = |i| parts.get(i)?.reshape((images * heads, tokens, head_width));
    let scores = super::matmul(&(part(0)? / (head_width as f64).sqrt())?, &part(1)?.t()?)?;
    let weights = softmax(&scores.to_dtype(DType::F32)?, D::Minus1)?.to_dtype(qkv.dtype())?;
    let mixed = super::matmul(&weights, &part(2)?)?; // (images * heads, tokens, head_width)
    mixed.reshape((images, heads, tokens, head_width))?.transpose(1, 2)?.reshape((images, tokens, triple / 3))
}

pub fn attend(reach: &Tensor, tokens: &Tensor) -> Result<Tensor> {
    let reach = reach.transpose(0, 1)?.contiguous()?; // (images, heads, width)
    let weights = softmax(&super::matmul(&reach, &tokens.t()?)?, D::Minus1)?;
    super::matmul(&weights, tokens)?.transpose(0, 1)?.contiguous()
}
