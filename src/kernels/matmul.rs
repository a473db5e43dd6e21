//! Matrix products. The backward pass skips a frozen side, which candle's does not.

use candle_core::{Result, Tensor};

use super::{Gpu, cpu};

/// The product of two matrices, or of two equally long stacks of them. Either may be strided.
pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match Gpu::of(a) {
        Some(gpu) => gpu.matmul(a, b, false),
        None => cpu::matmul::matmul(a, b),
    }
}

/// The dot product of each row of `a` with each row of `b`: `a b'`.
pub fn dots(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match Gpu::of(a) {
        Some(gpu) => gpu.matmul(a, b, true),
        None => cpu::matmul::matmul(a, &b.t()?),
    }
}
