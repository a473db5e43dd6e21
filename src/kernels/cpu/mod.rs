//! The CPU's kernels, on the widest vector instructions that the processor has.

pub mod attention;
pub mod bf16;
pub mod descent;
pub mod gelu;
#[cfg(target_arch = "x86_64")]
mod grouped;
pub mod int8;
pub mod linear;
pub mod matmul;
pub mod norm;
pub mod pictures;
pub mod pool;
pub mod record;
pub mod simd;

use candle_core::{CpuStorage, DType, Layout, Result, Storage, Tensor};

use simd::vectorised;

/// Whether these kernels can take `x`.
pub fn takes(x: &Tensor) -> bool {
    x.device().is_cpu() && x.dtype() == DType::F32
}

/// Whether a kernel that has no backward pass can take `x`.
pub fn takes_frozen(x: &Tensor) -> bool {
    takes(x) && !x.track_op()
}

fn contiguous<'a>(storage: &'a CpuStorage, layout: &Layout) -> Result<&'a [f32]> {
    match layout.contiguous_offsets() {
        Some((start, end)) => Ok(&storage.as_slice()?[start..end]),
        None => candle_core::bail!("a kernel was given a strided tensor"),
    }
}

/// Lends the values of an f32 tensor on the CPU, in row-major order.
pub fn with_values<T>(x: &Tensor, read: impl FnOnce(&[f32]) -> T) -> Result<T> {
    let x = x.contiguous()?;
    let (storage, layout) = x.storage_and_layout();
    match &*storage {
        Storage::Cpu(storage) => Ok(read(contiguous(storage, layout)?)),
        _ => candle_core::bail!("a CPU kernel was given a tensor on another device"),
    }
}
