//! A matrix product in bfloat16 with f32 sums, for processors with AVX-512 BF16. No Rust kernel library has one.

use rayon::prelude::*;

/// A tile of sums is `ROWS` x `COLUMNS`: 24 of the 32 vector registers.
const ROWS: usize = 8;
const COLUMNS: usize = 48;

pub fn has_bf16_dot_product() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

/// `values`, in rows of `width`, rounded and laid out for the kernel: for each `N` rows, for each two columns, each
/// row's pair in one word. Edges are padded with zeros.
fn panels<const N: usize>(values: &[f32], width: usize) -> Vec<[u32; N]> {
    let pairs = width.div_ceil(2);
    let round = |value: f32| (value.to_bits().wrapping_add(0x7fff + (value.to_bits() >> 16 & 1))) >> 16;
    let (mut packed, mut words) = (vec![[0; N]; values.len().div_ceil(N * width) * pairs], vec![0; pairs]);
    for (i, row) in values.chunks_exact(width).enumerate() {
        let (whole, last) = row.as_chunks::<2>();
        super::vectorised(
            #[inline(always)]
            || {
                for (word, pair) in words.iter_mut().zip(whole) {
                    *word = round(pair[0]) | round(pair[1]) << 16;
                }
            },
        );
        last.iter().for_each(|&value| words[pairs - 1] = round(value));
        packed[i / N * pairs..].iter_mut().zip(&words).for_each(|(step, &word)| step[i % N] = word);
    }
    packed
}

pub(super) struct Bf16Weights {
    panels: Vec<[u32; COLUMNS]>,
    inputs: usize,
}

impl Bf16Weights {
    /// `None` on a processor without the instruction.
    pub fn new(weight: &[f32], inputs: usize) -> Option<Self> {
        has_bf16_dot_product().then(|| Self { panels: panels(weight, inputs), inputs })
    }

    /// Adds `x weight'` to `out`.
    pub fn accumulate(&self, x: &[f32], out: &mut [f32]) {
        const BAND: usize = 16 * ROWS;
        let (pairs, outputs) = (self.inputs.div_ceil(2), out.len() / (x.len() / self.inputs));
        out.par_chunks_mut(BAND * outputs).zip(x.par_chunks(BAND * self.inputs)).for_each(|(out, x)| {
            let rows = panels::<ROWS>(x, self.inputs);
            for (first, weights) in (0..).step_by(COLUMNS).zip(self.panels.chunks_exact(pairs)) {
                for (out, rows) in out.chunks_mut(ROWS * outputs).zip(rows.chunks_exact(pairs)) {
                    // SAFETY: `new` found the instructions.
                    unsafe { tile(rows, weights, &mut out[first..], outputs, COLUMNS.min(outputs - first)) };
                }
            }
        });
    }
}

/// Adds a tile's sums to the first `columns` of each row of `out`, whose rows are `stride` apart.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn tile(rows: &[[u32; ROWS]], weights: &[[u32; COLUMNS]], out: &mut [f32], stride: usize, columns: usize) {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps, _mm512_setzero_ps};
    use std::mem::transmute;

    let mut sums = [[_mm512_setzero_ps(); 3]; ROWS];
    for (pairs, weights) in rows.iter().zip(weights) {
        // SAFETY: these transmutes only regroup plain bits.
        let weights = unsafe { transmute::<[u32; COLUMNS], [__m512bh; 3]>(*weights) };
        for row in 0..ROWS {
            let pair = unsafe { transmute::<[u32; 16], __m512bh>([pairs[row]; 16]) };
            for part in 0..3 {
                sums[row][part] = _mm512_dpbf16_ps(sums[row][part], pair, weights[part]);
            }
        }
    }
    let sums = unsafe { transmute::<[[__m512; 3]; ROWS], [[f32; COLUMNS]; ROWS]>(sums) };
    for (out, sums) in out.chunks_mut(stride).zip(&sums) {
        for (value, sum) in out[..columns].iter_mut().zip(sums) {
            *value += sum;
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn tile(_: &[[u32; ROWS]], _: &[[u32; COLUMNS]], _: &mut [f32], _: usize, _: usize) {
    unreachable!("weights are packed only where the instruction exists")
}
