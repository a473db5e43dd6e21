//! One image's tokens as the CPU stores them: standardised, in 16 or 8 bits.
//!
//! The bytes are the raw CLS row, each token's mean and deviation, then for 8 bits a scale to each 32 values (all in
//! f32), and last the standardised values.

use std::mem::MaybeUninit;

use bytemuck::{cast_slice, cast_slice_mut};
use bytes::Bytes;
use candle_core::{Device, Result, Tensor};
use rten_simd::{SimdOp, f16};
use rten_vecmath::{F16ToF32, F32ToF16};

use super::int8::to_steps;
use super::norm::moments;
use super::vectorised;
use crate::kernels::TokenFormat;

/// Values that share a scale. A few channels are far larger than the rest, and would coarsen a whole token.
const GROUP: usize = 32;

/// `values` as bytes that can be read back in place.
fn aligned(values: Vec<f32>) -> Bytes {
    struct Floats(Vec<f32>);
    impl AsRef<[u8]> for Floats {
        fn as_ref(&self) -> &[u8] {
            cast_slice(&self.0)
        }
    }
    Bytes::from_owner(Floats(values))
}

impl TokenFormat {
    fn count(self) -> usize {
        self.tokens * self.width
    }

    /// How many f32 values come before the standardised ones.
    fn header(self) -> usize {
        self.width + 2 * self.tokens + if self.eight_bit { self.count().div_ceil(GROUP) } else { 0 }
    }

    /// Of one image's record.
    pub fn bytes(self) -> usize {
        (4 * self.header() + self.count() * if self.eight_bit { 1 } else { 2 }).next_multiple_of(4)
    }

    /// Stores one image's `(tokens, width)` values.
    pub(in crate::kernels) fn encode(self, raw: &[f32]) -> Record {
        let mut record = vec![0f32; self.bytes() / 4];
        let (header, body) = record.split_at_mut(self.header());
        let (cls, rest) = header.split_at_mut(self.width);
        let (stats, scales) = rest.split_at_mut(2 * self.tokens);
        cls.copy_from_slice(&raw[..self.width]);
        let mut standardised = Vec::with_capacity(raw.len());
        for (row, stats) in raw.chunks_exact(self.width).zip(stats.as_chunks_mut::<2>().0) {
            let (mean, deviation) = moments(row, self.epsilon);
            stats.copy_from_slice(&[mean, deviation]);
            standardised.extend(row.iter().map(|value| (value - mean) / deviation));
        }
        if self.eight_bit {
            let groups = standardised.chunks(GROUP).zip(cast_slice_mut::<_, i8>(body).chunks_mut(GROUP)).zip(scales);
            vectorised(
                #[inline(always)]
                || {
                    for ((values, steps), scale) in groups {
                        *scale = to_steps(values, 127.0, steps);
                    }
                },
            );
        } else {
            // SAFETY: `f16` is a transparent u16, and `body` has room for `count` of them.
            let halves = unsafe { std::slice::from_raw_parts_mut(body.as_mut_ptr().cast(), self.count()) };
            F32ToF16::new(&standardised, halves).dispatch();
        }
        Record::new(self, aligned(record))
    }
}

/// Cloning shares the bytes.
#[derive(Clone)]
pub struct Record {
    pub format: TokenFormat,
    bytes: Bytes,
}

impl Record {
    /// Takes `bytes`, which [`TokenFormat::encode`] made and which lie on a multiple of four.
    pub fn new(format: TokenFormat, bytes: Bytes) -> Self {
        assert!(bytes.len() == format.bytes() && bytes.as_ptr().cast::<f32>().is_aligned(), "not a record of tokens");
        Self { format, bytes }
    }

    pub fn bytes(&self) -> &Bytes {
        &self.bytes
    }

    fn header(&self) -> &[f32] {
        cast_slice(&self.bytes[..4 * self.format.header()])
    }

    fn raw_cls(&self) -> &[f32] {
        &self.header()[..self.format.width]
    }

    /// The standardised tokens from `first` on, as many as fill `out`.
    pub fn decode<'a>(&self, first: usize, out: &'a mut [MaybeUninit<f32>]) -> &'a [f32] {
        let (format, start) = (self.format, first * self.format.width);
        let body = &self.bytes[4 * format.header()..];
        if format.eight_bit {
            assert!(start.is_multiple_of(GROUP));
            let steps: &[i8] = cast_slice(&body[start..start + out.len()]);
            let scales = &self.header()[format.width + 2 * format.tokens + start / GROUP..];
            vectorised(
                #[inline(always)]
                || {
                    let ((groups, rest), (steps, last)) = (out.as_chunks_mut::<GROUP>(), steps.as_chunks::<GROUP>());
                    for ((group, &steps), &scale) in groups.iter_mut().zip(steps).zip(scales) {
                        for i in 0..GROUP {
                            group[i].write(f32::from(steps[i]) * scale);
                        }
                    }
                    for (value, step) in rest.iter_mut().zip(last) {
                        value.write(f32::from(*step) * scales[steps.len()]);
                    }
                },
            );
        } else {
            let bits: &[u16] = cast_slice(&body[2 * start..2 * (start + out.len())]);
            // SAFETY: `f16` is a transparent u16.
            let halves = unsafe { std::slice::from_raw_parts(bits.as_ptr().cast::<f16>(), bits.len()) };
            F16ToF32::new(halves, out).dispatch();
        }
        // SAFETY: either branch wrote every value.
        unsafe { out.assume_init_ref() }
    }

    /// A batch's raw CLS rows, `(images, width)`.
    pub fn cls(batch: &[Self]) -> Result<Tensor> {
        let rows: Vec<f32> = batch.iter().flat_map(Self::raw_cls).copied().collect();
        Tensor::from_vec(rows, (batch.len(), batch[0].format.width), &Device::Cpu)
    }

    /// A batch's tokens as the frozen blocks left them, `(images, tokens, width)`.
    pub fn raw(batch: &[Self]) -> Result<Tensor> {
        let format = batch[0].format;
        let mut values = Vec::with_capacity(batch.len() * format.count());
        for image in batch {
            let start = values.len();
            image.decode(0, &mut values.spare_capacity_mut()[..format.count()]);
            // SAFETY: `decode` wrote that many values after the last.
            unsafe { values.set_len(start + format.count()) };
            let (own, width) = (&mut values[start..], format.width);
            for (row, stats) in own.chunks_exact_mut(width).zip(image.header()[width..].as_chunks::<2>().0) {
                row.iter_mut().for_each(|value| *value = *value * stats[1] + stats[0]);
            }
            own[..width].copy_from_slice(image.raw_cls());
        }
        Tensor::from_vec(values, (batch.len(), format.tokens, format.width), &Device::Cpu)
    }
}
