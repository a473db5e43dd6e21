//! Running plain loops with the widest vector instructions that the processor has.

use rten_simd::{Isa, SimdOp};

struct Inlined<F>(F);

impl<T, F: FnOnce() -> T> SimdOp for Inlined<F> {
    type Output = T;

    #[inline(always)]
    fn eval<I: Isa>(self, _: I) -> T {
        self.0()
    }
}

/// Compiles `work` for AVX-512, AVX2 and NEON, and picks one at run time. Mark the closure `#[inline(always)]`.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    Inlined(work).dispatch()
}
