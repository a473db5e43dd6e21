//! A matrix product in bfloat16 with f32 sums, for processors with AVX-512 BF16. No Rust kernel library has one.

use rayon::prelude::*;

use super::vectorised;

/// A tile of sums is `ROWS` x `COLUMNS`: 24 of the 32 vector registers.
const ROWS: usize = 8;
const COLUMNS: usize = 48;

pub fn has_bf16_dot_product() -> bool {
    #[cfg(target_arch = "x86_64")]
    return is_x86_feature_detected!("avx512bf16") && is_x86_feature_detected!("avx512f");
    #[cfg(not(target_arch = "x86_64"))]
    return false;
}

/// Two values rounded to bf16, in one word.
#[inline(always)]
fn pair(first: f32, second: f32) -> u32 {
    (first.to_bits().wrapping_add(0x8000) >> 16) | (second.to_bits().wrapping_add(0x8000) & 0xffff_0000)
}

/// A row's values, two to a word.
fn pair_up(row: &[f32], words: &mut [u32]) {
    let (whole, last) = row.as_chunks::<2>();
    last.iter().for_each(|&value| words[whole.len()] = pair(value, 0.0));
    vectorised(
        #[inline(always)]
        || {
            for (word, values) in words.iter_mut().zip(whole) {
                *word = pair(values[0], values[1]);
            }
        },
    );
}

/// For each `COLUMNS` outputs, for each two inputs, those outputs' pairs. Edges are padded with zeros.
pub struct Bf16Weights {
    panels: Vec<[u32; COLUMNS]>,
    inputs: usize,
}

impl Bf16Weights {
    fn zeros(outputs: usize, inputs: usize) -> Option<Self> {
        has_bf16_dot_product()
            .then(|| Self { panels: vec![[0; COLUMNS]; outputs.div_ceil(COLUMNS) * inputs.div_ceil(2)], inputs })
    }

    /// From a row for each output. `None` on a processor without the instruction.
    pub fn from_rows<'a>(rows: impl ExactSizeIterator<Item = &'a [f32]>, inputs: usize) -> Option<Self> {
        let (mut weights, mut words) = (Self::zeros(rows.len(), inputs)?, vec![0; inputs.div_ceil(2)]);
        for (i, row) in rows.enumerate() {
            pair_up(row, &mut words);
            weights.panels[i / COLUMNS * words.len()..]
                .iter_mut()
                .zip(&words)
                .for_each(|(step, &word)| step[i % COLUMNS] = word);
        }
        Some(weights)
    }

    /// From a row for each input.
    pub fn from_columns(rows: &[&[f32]]) -> Option<Self> {
        let (mut weights, zeros) = (Self::zeros(rows[0].len(), rows.len())?, vec![0.0; rows[0].len()]);
        for (first, panel) in (0..).step_by(COLUMNS).zip(weights.panels.chunks_exact_mut(rows.len().div_ceil(2))) {
            for (step, two) in panel.iter_mut().zip(rows.chunks(2)) {
                let values = two[0][first..].iter().zip(&two.get(1).copied().unwrap_or(&zeros)[first..]);
                step.iter_mut().zip(values).for_each(|(word, (&a, &b))| *word = pair(a, b));
            }
        }
        Some(weights)
    }

    /// Adds `x weight'` to `out`.
    pub fn accumulate(&self, x: &[f32], out: &mut [f32]) {
        const BAND: usize = 25 * ROWS;
        let (pairs, outputs) = (self.inputs.div_ceil(2), out.len() / (x.len() / self.inputs));
        // An odd number of cache lines to a row keeps a tile's rows out of each other's cache sets.
        let stride = 16 * (pairs.div_ceil(16) | 1);
        out.par_chunks_mut(BAND * outputs).zip(x.par_chunks(BAND * self.inputs)).for_each(|(out, x)| {
            let mut words = vec![0; (x.len() / self.inputs).next_multiple_of(ROWS) * stride];
            x.chunks_exact(self.inputs)
                .zip(words.chunks_exact_mut(stride))
                .for_each(|(row, words)| pair_up(row, words));
            for (first, weights) in (0..).step_by(COLUMNS).zip(self.panels.chunks_exact(pairs)) {
                for (out, rows) in out.chunks_mut(ROWS * outputs).zip(words.chunks_exact(ROWS * stride)) {
                    let (out, columns) = (&mut out[first..], COLUMNS.min(outputs - first));
                    // SAFETY: weights exist only where the instructions do.
                    unsafe {
                        match columns <= 16 {
                            true => tile::<1>(rows, weights, out, outputs, columns),
                            false => tile::<3>(rows, weights, out, outputs, columns),
                        }
                    }
                }
            }
        });
    }
}

/// Adds a tile's sums, `PARTS` vectors wide, to the first `columns` of each row of `out`. Its rows are `stride` apart.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512f,avx512bf16")]
unsafe fn tile<const PARTS: usize>(
    rows: &[u32],
    weights: &[[u32; COLUMNS]],
    out: &mut [f32],
    stride: usize,
    columns: usize,
) {
    use std::arch::x86_64::{__m512, __m512bh, _mm512_dpbf16_ps, _mm512_setzero_ps};
    use std::mem::transmute;

    let (mut sums, length) = ([[_mm512_setzero_ps(); PARTS]; ROWS], rows.len() / ROWS);
    assert!(weights.len() <= length);
    for (step, weights) in weights.iter().enumerate() {
        // SAFETY: the transmutes only regroup plain bits, and `step` is below a row's length.
        let weights = unsafe { transmute::<[u32; COLUMNS], [__m512bh; 3]>(*weights) };
        for (row, sums) in sums.iter_mut().enumerate() {
            let pair = unsafe { transmute::<[u32; 16], __m512bh>([*rows.get_unchecked(row * length + step); 16]) };
            for part in 0..PARTS {
                sums[part] = _mm512_dpbf16_ps(sums[part], pair, weights[part]);
            }
        }
    }
    for (out, sums) in out.chunks_mut(stride).zip(sums) {
        for (out, sums) in out[..columns].chunks_mut(16).zip(sums) {
            let sums = unsafe { transmute::<__m512, [f32; 16]>(sums) };
            match out.as_mut_array::<16>() {
                Some(whole) => (0..16).for_each(|i| whole[i] += sums[i]),
                None => out.iter_mut().zip(sums).for_each(|(value, sum)| *value += sum),
            }
        }
    }
}

#[cfg(not(target_arch = "x86_64"))]
unsafe fn tile<const PARTS: usize>(_: &[u32], _: &[[u32; COLUMNS]], _: &mut [f32], _: usize, _: usize) {
    unreachable!("weights are packed only where the instruction exists")
}
