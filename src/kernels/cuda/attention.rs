//! Self-attention on the tensor cores, and the products on either side of the CLS row's.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::gemm::Extras;
use super::launch::{Launch, sources};
use crate::kernels::gradients::{is_wanted, record};

const ATTENTION: &[&str] = sources!("mma.cuh", "attention.cu");

/// Of a `Strip` of rows that are `width` wide.
pub(super) fn strip_bytes(width: usize) -> usize {
    2 * 16 * (width.next_multiple_of(16) + 8)
}

/// `(images, width)` as `(heads, images, head's width)`, in place.
fn split(x: &Tensor, heads: usize) -> Result<Tensor> {
    x.detach().reshape((x.dim(0)?, heads, ()))?.transpose(0, 1)
}

impl Gpu {
    /// `qkv` is in 16 bits.
    pub fn attention(&self, qkv: &Tensor, heads: usize) -> Result<Tensor> {
        let ((images, tokens, triple), x) = (qkv.dims3()?, self.dense(qkv)?);
        let (head, dtype) = (triple / 3 / heads, x.dtype());
        if !head.is_multiple_of(8) || dtype == DType::F32 {
            candle_core::bail!("attention takes heads of a multiple of 8 values in 16 bits, not {head} in {dtype:?}");
        }
        // The fewest blocks of at most eight warps, evenly filled. Each holds two waves of four strips of two tensors.
        let (warps, scale) = (tokens.div_ceil(16), (head as f64).sqrt().recip());
        let launch = move |kernel: &str, more: &str| {
            let name = format!("{kernel}<{}, {tokens}, {heads}, {head}{more}>", dtype.as_str());
            let (blocks, shared) = (warps.div_ceil(8), 16 * strip_bytes(head));
            Launch { shared, ..Launch::blocks(ATTENTION, name, [blocks, heads, images], 32 * warps.div_ceil(blocks)) }
        };
        let per_token = move |gpu: &Self| gpu.blank((images, heads, tokens), DType::F32);
        let normalisers = is_wanted(&[qkv]).then(|| per_token(self)).transpose()?;
        let out = self.blank((images, tokens, triple / 3), dtype)?;
        self.launch(launch("attention", ""), &[&x, &out, &normalisers, &scale])?;

        let (input, result) = (qkv.clone(), out.detach());
        record(out, &[qkv], move |gpu, slope, gradients| {
            let (means, out) = (per_token(gpu)?, gpu.blank(x.shape(), dtype)?);
            for keys in [", false", ", true"] {
                let launch = launch("attention_backward", keys);
                gpu.launch(launch, &[&x, &result, slope, &normalisers, &means, &out, &scale])?;
            }
            gradients.add(&input, || Ok(out))
        })
    }

    pub fn spread_heads(&self, queries: &Tensor, keys: &Tensor, heads: usize, factor: f64) -> Result<Tensor> {
        let scaled = Extras { factor: Some(factor), ..Extras::default() };
        let (left, right) =
            (split(&self.dense(queries)?, heads)?, self.dense(keys)?.reshape((heads, (), keys.dim(1)?))?);
        let out = self.product(&left, &right, DType::F32, Extras { rows_per_image: Some(1), ..scaled })?;
        let inputs = [queries.clone(), keys.clone()];
        record(out, &[queries, keys], move |gpu, slope, gradients| {
            gradients.add(&inputs[0], || gpu.joined(slope, &right, scaled))?;
            gradients.add(&inputs[1], || gpu.product(&left.t()?, slope, DType::F32, scaled))
        })
    }

    pub fn join_heads(&self, pooled: &Tensor, values: &Tensor) -> Result<Tensor> {
        let (heads, _, width) = pooled.dims3()?;
        let (left, right) = (pooled.detach(), self.dense(values)?.reshape((heads, (), width))?);
        let out = self.joined(&left, &right, Extras { rows_per_image: Some(1), ..Extras::default() })?;
        let inputs = [pooled.clone(), values.clone()];
        record(out, &[pooled, values], move |gpu, slope, gradients| {
            let slope = split(slope, heads)?;
            gradients.add(&inputs[0], || gpu.product(&slope, &right, DType::F32, Extras::default()))?;
            gradients.add(&inputs[1], || gpu.product(&slope.t()?, &left, DType::F32, Extras::default()))
        })
    }

    /// Each head's `x` times the transpose of its `weights`, side by side.
    fn joined(&self, x: &Tensor, weights: &Tensor, extras: Extras) -> Result<Tensor> {
        let (heads, images, _) = x.dims3()?;
        let out = self.blank((images, heads * weights.dim(1)?), DType::F32)?;
        self.multiply(x, &weights.t()?, &split(&out, heads)?, extras).map(|()| out)
    }
}
