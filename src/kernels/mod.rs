//! Fused operations behind plain functions on candle tensors.
//!
//! Each function takes a kernel from [`cuda`] on a GPU, and otherwise one from [`cpu`] or a few of candle's operations.

mod arguments;
mod attention;
mod composed;
mod cpu;
mod cuda;
mod descent;
mod device;
mod gradients;
mod linear;
mod matmul;
mod norm;
mod pictures;
mod pixels;
mod random;
mod rows;
mod small;
mod tokens;

use candle_core::{DType, Result, Tensor};

pub use arguments::{AdamRule, NOBODY, Partners, SgdRule, TokenFormat};
pub use attention::{TokenBatch, attend, attention, join_heads, spread_heads};
pub use cpu::bf16::has_bf16_dot_product;
pub use cpu::int8::{int8_weight_bits, is_int8_quick};
pub use cpu::matmul::{Operand, product};
pub use cpu::simd::vectorised;
use cuda::Gpu;
pub use cuda::{Compiled, Download, KernelCache, Replay, Resident};
pub use descent::{adam_step, sgd_step};
pub use device::{Engine, host_memory, training_precision};
pub use gradients::{Gradients, differentiate};
pub use linear::Linear;
pub use matmul::{dots, matmul};
pub use norm::{LayerNorm, standardise, unit};
pub use pictures::PatchEmbedding;
pub use pixels::{Patching, Picture, Span};
pub use random::{Rng, normal, seeded};
pub use rows::Rows;
pub use small::{
    affine, constant, exp, gelu, log, log_softmax, mean, mean_row, mean_surprise, plus, replace_rows, row_dots,
    scale_rows, select_rows, softmax, softplus, sum_times, times_row, weighted_sum,
};
pub use tokens::{Gathered, Shelf, Tokens};

/// The values of a tensor on any device, in row-major order.
pub fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
