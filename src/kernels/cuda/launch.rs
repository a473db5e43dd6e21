//! Naming a kernel and its threads.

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

impl<T: KernelCache> KernelCache for Option<T> {
    fn obtain(&self, recipe: &str, compile: &dyn Fn() -> anyhow::Result<Compiled>) -> anyhow::Result<Compiled> {
        self.as_ref().map_or_else(compile, |cache| cache.obtain(recipe, compile))
    }
}

/// The files of a kernel, after the one that all share.
macro_rules! sources {
    ($($file:literal),+) => { &[include_str!("common.cuh"), $(include_str!($file)),+] };
}
pub(super) use sources;
