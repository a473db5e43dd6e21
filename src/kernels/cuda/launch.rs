//! Naming a kernel and giving it its arguments.

use candle_core::{Result, Tensor};

use super::Gpu;

const BLOCK: usize = 256;

/// An instance of a kernel's template, and the threads that run it.
pub struct Launch {
    /// The files that define it, in order.
    pub sources: &'static [&'static str],
    /// As C++ spells it, with its template's arguments.
    pub name: String,
    pub grid: [usize; 3],
    pub block: usize,
    /// Bytes of dynamic shared memory.
    pub shared: usize,
}

impl Launch {
    pub fn blocks(sources: &'static [&'static str], name: impl Into<String>, grid: [usize; 3], block: usize) -> Self {
        Self { sources, name: name.into(), grid, block, shared: 0 }
    }

    pub fn threads(sources: &'static [&'static str], name: impl Into<String>, count: usize) -> Self {
        Self::blocks(sources, name, [count.div_ceil(BLOCK), 1, 1], BLOCK)
    }

    pub fn warps(sources: &'static [&'static str], name: impl Into<String>, count: usize) -> Self {
        Self::threads(sources, name, 32 * count)
    }
}

/// A kernel's PTX, and what that calls it.
pub type Compiled = (String, String);

/// Keeps kernels between runs, since compiling the seventy that a run uses takes seconds.
pub trait KernelCache: Send + Sync {
    /// The kernel that is made of all that `recipe` says, from `compile` if it is not at hand.
    fn obtain(&self, recipe: &str, compile: &dyn Fn() -> anyhow::Result<Compiled>) -> anyhow::Result<Compiled>;
}

/// The files of a kernel, after the one that all share.
macro_rules! sources {
    ($($file:literal),+) => { &[include_str!("common.cuh"), $(include_str!($file)),+] };
}
pub(super) use sources;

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
