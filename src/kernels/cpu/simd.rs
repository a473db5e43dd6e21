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

/// Compiles `work` for AVX-512, AVX2 and NEON, and picks one at run time. Mark the closure `#[inline(always)]`,
/// and write plain loops in it: a call that is not inlined, as `array::map` often is not, runs without them.
#[inline(always)]
pub fn vectorised<T>(work: impl FnOnce() -> T) -> T {
    Inlined(work).dispatch()
}

/// The nearest integer's low bits, which adding 1.5 * 2^23 leaves at the foot of the mantissa.
#[inline(always)]
pub fn round(value: f32) -> u32 {
    (value + 12_582_912.0).to_bits()
}
