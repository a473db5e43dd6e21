//! Fused operations behind plain functions on candle tensors.
//!
//! Each function takes a tuned CPU kernel where it has one, and otherwise its twin in [`composed`], which runs on any
//! device and keeps every gradient.

mod attention;
mod bf16;
mod composed;
mod descent;
mod device;
mod gelu;
mod int8;
mod linear;
mod matmul;
mod norm;
mod pool;
mod random;
mod rows;
mod simd;
mod tokens;

use candle_core::{CpuStorage, DType, Layout, Result, Storage, Tensor};

pub use attention::attention;
pub use bf16::has_bf16_dot_product;
pub use descent::{AdamRule, SgdRule, adam_step, sgd_step};
pub use device::{open_device, physical_memory, reuse_freed_buffers};
pub use gelu::gelu;
pub use int8::has_int8_dot_product;
pub use linear::Linear;
pub use matmul::{Operand, matmul, product};
pub use norm::{LayerNorm, standardise, unit};
pub use pool::{TokenBatch, attend};
pub use random::{Rng, normal, seeded};
pub use rows::Rows;
pub use simd::vectorised;
pub use tokens::{TokenFormat, Tokens};

/// Whether the CPU kernels can take `x`.
fn on_cpu(x: &Tensor) -> bool {
    x.device().is_cpu() && x.dtype() == DType::F32
}

/// Whether a CPU kernel that has no backward pass can take `x`.
fn is_frozen_on_cpu(x: &Tensor) -> bool {
    on_cpu(x) && !x.track_op()
}

fn contiguous<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(&storage.as_slice()?[start..end]),
        None => candle_core::bail!("a kernel was given a strided tensor"),
    }
}

/// Lends the values of an f32 tensor on the CPU, in row-major order.
fn with_values<T>(x: &Tensor, read: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let x = x.contiguous()?;
    let (storage, layout) = x.storage_and_layout();
    match &*storage {
        Storage::Cpu(storage) => Ok(read(contiguous(storage, layout)?)),
        _ => candle_core::bail!("a CPU kernel was given a tensor on another device"),
    }
}

/// The values of a tensor on any device, in row-major order.
pub fn values(x: &Tensor) -> Result<Vec<f32>> {
    x.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

#[cfg(test)]
pub mod testing;
#[cfg(test)]
mod tests;
