//! The larger kernels' twins, from smaller operations that keep every gradient on any device.
//!
//! candle's own `softmax_last_dim` and `layer_norm` drop gradients silently, so they are not used.

use candle_core::{D, Result, Tensor};

use super::{dots, matmul, softmax};

pub fn standardise(x: &Tensor, epsilon: f64) -> Result<Tensor> {
    let centred = x.broadcast_sub(&x.mean_keepdim(D::Minus1)?)?;
    centred.broadcast_div(&(centred.sqr()?.mean_keepdim(D::Minus1)? + epsilon)?.sqrt()?)
}

pub fn attention(qkv: &Tensor, heads: usize) -> Result<Tensor> {
    let (images, tokens, triple) = qkv.dims3()?;
    let head_width = triple / 3 / heads;
    let parts = qkv.reshape((images, tokens, 3, heads, head_width))?.permute((2, 0, 3, 1, 4))?;
    let part = |i| parts.get(i)?.reshape((images * heads, tokens, head_width));
    let weights = softmax(&dots(&(part(0)? / (head_width as f64).sqrt())?, &part(1)?)?, 1.0)?;
    let mixed = matmul(&weights, &part(2)?)?; // (images * heads, tokens, head_width)
    mixed.reshape((images, heads, tokens, head_width))?.transpose(1, 2)?.reshape((images, tokens, triple / 3))
}

pub fn attend(reach: &Tensor, tokens: &Tensor) -> Result<Tensor> {
    let reach = reach.transpose(0, 1)?.contiguous()?; // (images, heads, width)
    matmul(&softmax(&dots(&reach, tokens)?, 1.0)?, tokens)?.transpose(0, 1)?.contiguous()
}
