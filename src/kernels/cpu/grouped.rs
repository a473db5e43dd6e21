//! The 8-bit product for AVX2, which has no instruction that sums such products in 32 bits.
//!
//! `vpmaddubsw` sums pairs in 16 bits, and widening those costs as much again. So sixteen products are summed before
//! they are widened. Each such group of weights has a step of its own, large enough that no input can overflow the sum,
//! and the instruction that widens multiplies by that step.

use std::arch::x86_64::*;

use bytemuck::cast;
use rayon::prelude::*;

use super::simd::{round, vectorised};

/// The rows and the outputs whose sums are held in registers.
const ROWS: usize = 6;
const OUTPUTS: usize = 16;
/// The rows that meet all the weights before the next do, and stay in a core's own cache meanwhile.
const BAND: usize = 8 * ROWS;
/// The inputs between two widenings. They make two groups: the first two of every four, and the other two.
const INPUTS: usize = 32;
/// What a group's positive weights, or its negative ones, may add up to: 255 times this fits in 16 bits.
const MOST_STEPS: i32 = 128;
/// A group's step is a whole number of its output's own, up to about this. 32 bits then hold the sum of 7,000 inputs.
const MOST_MULTIPLE: f32 = 64.0;

#[derive(Clone, Copy, Default)]
#[repr(C, align(64))]
struct Block {
    /// For each four inputs, those of each output.
    steps: [[[i8; 4]; OUTPUTS]; INPUTS / 4],
    multiples: [[i16; 2]; OUTPUTS],
}

pub struct Grouped {
    /// By outputs, and then by inputs.
    blocks: Vec<Block>,
    /// Of each output's weights.
    totals: Vec<i32>,
}

#[inline(always)]
fn group(weights: &[f32; INPUTS], half: usize) -> [f32; INPUTS / 2] {
    let mut group = [0.0; INPUTS / 2];
    for (pair, four) in group.as_chunks_mut::<2>().0.iter_mut().zip(weights.as_chunks::<4>().0) {
        pair.copy_from_slice(&four[2 * half..][..2]);
    }
    group
}

/// The least step that could do for a group.
#[inline(always)]
fn least_step(group: &[f32; INPUTS / 2]) -> f32 {
    let (mut sum, mut size) = (0f32, 0f32);
    for &weight in group {
        (sum, size) = (sum.algebraic_add(weight), size.algebraic_add(weight.abs()));
    }
    (size + sum.abs()) / 2.0 / (MOST_STEPS - 1) as f32
}

/// Puts one output's weights in its place in a row of `blocks`, and returns its step and their total.
#[inline(always)]
fn place(weights: &[[f32; INPUTS]], output: usize, blocks: &mut [Block]) -> (f32, i32) {
    let (mut largest, mut total) = (0f32, 0);
    for weights in weights {
        largest = largest.max(least_step(&group(weights, 0))).max(least_step(&group(weights, 1)));
    }
    let scale = (largest / MOST_MULTIPLE).max(f32::MIN_POSITIVE);
    for (weights, block) in weights.iter().zip(blocks) {
        for half in 0..2 {
            let (group, mut steps) = (group(weights, half), [0; INPUTS / 2]);
            // Rounding can push a sum over the limit.
            for multiple in ((least_step(&group) / scale) as i16).saturating_add(1)..=2 * MOST_MULTIPLE as i16 {
                let (inverse, mut sum, mut size) = ((scale * f32::from(multiple)).recip(), 0, 0);
                for (step, weight) in steps.iter_mut().zip(group) {
                    *step = i32::from(round(weight * inverse) as i8);
                    (sum, size) = (sum + *step, size + step.abs());
                }
                if size + sum.abs() <= 2 * MOST_STEPS {
                    (block.multiples[output][half], total) = (multiple, total + i32::from(multiple) * sum);
                    break;
                }
            }
            for (i, step) in steps.into_iter().enumerate() {
                block.steps[i / 2][output][2 * half + i % 2] = step as i8;
            }
        }
    }
    (scale, total)
}

impl Grouped {
    /// With each output's step. None without AVX2, or for a shape that does not fill its blocks.
    pub fn new(weight: &[f32], outputs: usize) -> Option<(Self, Vec<f32>)> {
        let inputs = weight.len() / outputs;
        let fits = inputs.is_multiple_of(INPUTS) && inputs <= 7000 && outputs.is_multiple_of(OUTPUTS);
        if !fits || !is_x86_feature_detected!("avx2") {
            return None;
        }
        let mut blocks = vec![Block::default(); weight.len() / (INPUTS * OUTPUTS)];
        let panel = |(blocks, weights): (&mut [Block], &[f32])| {
            let mut found = [(0.0, 0); OUTPUTS];
            vectorised(
                #[inline(always)]
                || {
                    for (output, weights) in weights.chunks_exact(inputs).enumerate() {
                        found[output] = place(weights.as_chunks().0, output, blocks);
                    }
                },
            );
            found
        };
        let panels = blocks.par_chunks_mut(inputs / INPUTS).zip(weight.par_chunks(inputs * OUTPUTS));
        let (scales, totals) = panels.flat_map_iter(panel).unzip();
        Some((Self { blocks, totals }, scales))
    }

    /// The products of some rows of `steps`, less their `zeros`.
    pub fn multiply(&self, steps: &[u8], zeros: &[u8]) -> Vec<i32> {
        let (inputs, outputs) = (steps.len() / zeros.len(), self.totals.len());
        assert_eq!(inputs * outputs, self.blocks.len() * INPUTS * OUTPUTS, "the rows do not suit the weights");
        let mut out = vec![0; zeros.len() * outputs];
        let rows = Vec::from_iter(steps.chunks_exact(inputs).map(|row| row.as_chunks().0));
        for ((rows, zeros), out) in rows.chunks(BAND).zip(zeros.chunks(BAND)).zip(out.chunks_mut(BAND * outputs)) {
            let panels = self.blocks.chunks_exact(inputs / INPUTS).zip(self.totals.as_chunks().0);
            for (panel, (blocks, totals)) in panels.enumerate() {
                let mut out = out.chunks_exact_mut(outputs).map(|row| &mut row.as_chunks_mut().0[panel]);
                for (rows, zeros) in rows.chunks(ROWS).zip(zeros.chunks(ROWS)) {
                    // SAFETY: `new` found AVX2.
                    unsafe { tile(rows, zeros, blocks, totals, out.by_ref().take(ROWS)) };
                }
            }
        }
        out
    }
}

/// Of up to `ROWS` rows.
#[target_feature(enable = "avx2")]
fn tile<'a>(
    rows: &[&[[u8; INPUTS]]],
    zeros: &[u8],
    blocks: &[Block],
    totals: &[i32; OUTPUTS],
    out: impl Iterator<Item = &'a mut [i32; OUTPUTS]>,
) {
    let mut starts = [&rows[0][..blocks.len()]; ROWS];
    starts.iter_mut().zip(rows).for_each(|(start, row)| *start = &row[..blocks.len()]);
    let mut wide = [[_mm256_setzero_si256(); 2]; ROWS];
    for (at, block) in blocks.iter().enumerate() {
        let mut narrow = [[_mm256_setzero_si256(); 2]; ROWS];
        for (four, steps) in block.steps.iter().enumerate() {
            let weights: [__m256i; 2] = cast(*steps);
            for (sums, row) in narrow.iter_mut().zip(starts) {
                let inputs = _mm256_set1_epi32(cast(row[at].as_chunks::<4>().0[four]));
                for (sum, weights) in sums.iter_mut().zip(weights) {
                    *sum = _mm256_add_epi16(*sum, _mm256_maddubs_epi16(inputs, weights));
                }
            }
        }
        let multiples: [__m256i; 2] = cast(block.multiples);
        for (wide, narrow) in wide.iter_mut().zip(narrow) {
            for half in 0..2 {
                wide[half] = _mm256_add_epi32(wide[half], _mm256_madd_epi16(narrow[half], multiples[half]));
            }
        }
    }
    let totals: [__m256i; 2] = cast(*totals);
    for ((out, wide), &zero) in out.zip(wide).zip(zeros) {
        let less = |half: usize| {
            _mm256_sub_epi32(wide[half], _mm256_mullo_epi32(totals[half], _mm256_set1_epi32(zero.into())))
        };
        *out = cast([less(0), less(1)]);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kernels::testing::random;
    use crate::kernels::values;

    #[test]
    fn no_input_overflows_a_sum() {
        let mut weight = values(&random("weight", (32, 6976))).unwrap();
        // Outputs whose weights have one sign, are one to a group, and are none.
        weight[..6976].fill(0.3);
        weight[6976..2 * 6976].fill(-0.3);
        weight[2 * 6976..3 * 6976].iter_mut().zip(0..).for_each(|(weight, i)| *weight *= f32::from(i % 32 == 0));
        weight[3 * 6976..4 * 6976].fill(0.0);
        let Some((grouped, scales)) = Grouped::new(&weight, 32) else {
            return assert!(!is_x86_feature_detected!("avx2"));
        };
        // Each row is the worst that there is for one output, and the last tile is short.
        let steps = Vec::from_iter(weight[..13 * 6976].iter().map(|&weight| if weight > 0.0 { 255 } else { 0 }));
        for zero in [0, 100, 255] {
            let sums = grouped.multiply(&steps, &[zero; 13]);
            for (row, output) in (0..13).flat_map(|row| (0..32).map(move |output| (row, output))) {
                let term = |input: usize| {
                    let block = &grouped.blocks[output / OUTPUTS * (6976 / INPUTS) + input / INPUTS];
                    let step = i64::from(block.steps[input % INPUTS / 4][output % OUTPUTS][input % 4]);
                    let multiple = i64::from(block.multiples[output % OUTPUTS][input % 4 / 2]);
                    let rounding = (step * multiple) as f32 - weight[6976 * output + input] / scales[output];
                    assert!(rounding.abs() <= 0.501 * multiple as f32, "output {output}, input {input}");
                    step * multiple * (i64::from(steps[6976 * row + input]) - i64::from(zero))
                };
                assert_eq!(i64::from(sums[32 * row + output]), (0..6976).map(term).sum::<i64>(), "{row}, {output}");
            }
        }
    }
}
