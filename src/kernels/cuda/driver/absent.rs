//! The driver of a build without CUDA. No card can be opened, so none of its types has a value.

use candle_core::{DType, Device, Result, Shape, Tensor};

use super::launch::{KernelCache, Launch};
use super::problem::{Addresses, Problem};

/// Declares a type that has no values, with methods that therefore cannot be called.
macro_rules! impossible {
    ($name:ident: $(fn $method:ident $(<$generic:ident>)? ($($argument:ty),*) -> $result:ty;)*) => {
        pub struct $name(std::convert::Infallible);
        impl $name {
            $(pub fn $method $(<$generic>)? (&self, $(_: $argument),*) -> $result { match self.0 {} })*
        }
    };
}

impossible!(Card:
    fn free_memory() -> Result<usize>;
    fn blank(Shape, DType) -> Result<Tensor>;
    fn address(&Tensor) -> Result<u64>;
    fn launch(&Launch, &[u64], &dyn KernelCache) -> Result<()>;
    fn gemm(&Problem, &Problem, &Addresses, f32) -> Result<()>;
    fn copy(u64, u64, usize) -> Result<()>;
    fn upload(u64, &Pinned, usize, usize) -> Result<()>;
    fn download(&Pinned, usize, u64, usize) -> Result<()>;
    fn pin(usize) -> Result<Pinned>;
    fn event() -> Result<Event>;
    fn rehearse<T>(impl FnOnce() -> T) -> T;
    fn capture(impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Graph>;
);
impossible!(Pinned:);
impossible!(Event: fn wait() -> Result<()>;);
impossible!(Graph: fn launch() -> Result<()>;);

impl Card {
    pub fn open(_: usize) -> Result<(Self, Device)> {
        candle_core::bail!(
            "this newkind was built without CUDA; rebuild it with `make CUDA=1` or `--features cuda`, or set device=cpu"
        )
    }
}

impl Pinned {
    pub fn bytes(&mut self) -> &mut [u8] {
        match self.0 {}
    }
}
