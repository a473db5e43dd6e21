//! Giving a kernel its arguments.

use candle_core::{Result, Tensor};

use super::Gpu;
use super::launch::Launch;

/// A tensor is passed as its address, a `usize` as a u32 and an `f64` as an f32.
pub trait Argument {
    fn bits(&self, gpu: &Gpu) -> Result<u64>;
}

impl Argument for Tensor {
    fn bits(&self, gpu: &Gpu) -> Result<u64> {
        if !self.is_contiguous() {
            candle_core::bail!("a kernel was given a strided tensor");
        }
        gpu.card.address(self)
    }
}

impl Argument for usize {
    fn bits(&self, _: &Gpu) -> Result<u64> {
        match u32::try_from(*self) {
            Ok(number) => Ok(number.into()),
            Err(_) => candle_core::bail!("a tensor of {self} values is too large; lower finetune.batch_size"),
        }
    }
}

impl Argument for f64 {
    fn bits(&self, _: &Gpu) -> Result<u64> {
        Ok((*self as f32).to_bits().into())
    }
}

impl<T: Argument> Argument for Option<T> {
    fn bits(&self, gpu: &Gpu) -> Result<u64> {
        self.as_ref().map_or(Ok(0), |argument| argument.bits(gpu))
    }
}

impl<T: Argument> Argument for &T {
    fn bits(&self, gpu: &Gpu) -> Result<u64> {
        T::bits(self, gpu)
    }
}

impl Gpu {
    /// The caller has sized the tensors among `arguments` as the kernel expects them.
    pub(super) fn launch(&self, launch: Launch, arguments: &[&dyn Argument]) -> Result<()> {
        if launch.grid.contains(&0) {
            return Ok(());
        }
        let arguments = arguments.iter().map(|argument| argument.bits(self)).collect::<Result<Vec<_>>>()?;
        self.card.launch(&launch, &arguments, &*self.kernels)
    }
}
