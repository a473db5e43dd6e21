//! Sending 8-bit pixels to the card, and making the model's first tokens of them there.

use bytemuck::cast_slice;
use candle_core::{DType, Result, Tensor};
use rayon::prelude::*;

use super::launch::{Launch, sources};
use super::{Gpu, operand_type, residual_type};
use crate::config::Precision;
use crate::kernels::pixels::{PADDING, Patching, Picture, Span};

const PICTURES: &[&str] = sources!("row.cuh", "pictures.cu");

/// The most of a picture's pixels, along a side, that the card takes to each of the view's.
pub const LONGEST_STEP: usize = 2;
/// Of `pictures.cu`'s `Picture`, in u32.
const HEADER: usize = 13;

impl Gpu {
    /// `(images, patches, values)`.
    pub fn cut_patches(&self, pictures: &[Picture], patching: Patching, precision: Precision) -> Result<Tensor> {
        let (count, side, Patching { patch, mean, deviation }) = (pictures.len(), pictures[0].side, patching);
        let (mut headers, mut len) = (Vec::with_capacity(HEADER * count), 4 * HEADER * count);
        for Picture { pixels, spans, mirrored, linear, .. } in pictures {
            let is_short = spans.iter().all(|span| span.step() <= LONGEST_STEP as f64);
            assert!(is_short && pixels.len() == 3 * spans[0].size * spans[1].size, "a picture was not prepared");
            let words = |span: Span| {
                let [start, step] = [span.start, span.step()].map(|value| (value as f32).to_bits());
                [start, step, span.to as u32, span.len as u32, span.size as u32]
            };
            headers.extend(
                [u32::try_from(len)?, u32::from(*mirrored), u32::from(*linear)]
                    .into_iter()
                    .chain(spans.map(words).concat()),
            );
            len += pixels.len();
        }
        let sent = self.blank(len, DType::U8)?;
        self.upload(self.card.address(&sent)?, len, |mut rest| {
            let parts = [cast_slice(&headers)].into_iter().chain(pictures.iter().map(|picture| &picture.pixels[..]));
            let places: Vec<_> = parts.filter_map(|part| Some((rest.split_off_mut(..part.len())?, part))).collect();
            places.into_par_iter().with_min_len(8).for_each(|(place, part)| place.copy_from_slice(part));
        })?;

        let (factors, offsets) = (deviation.map(|d| 1.0 / (255.0 * d)), [0, 1, 2].map(|c| -mean[c] / deviation[c]));
        let colours = self.constant(&[PADDING.map(f32::from), factors, offsets].concat(), 9.into())?;
        let out = self.blank((count, (side / patch).pow(2), 3 * patch * patch), operand_type(precision))?;
        let name = format!("cut_patches<{}, {side}, {patch}, {LONGEST_STEP}>", out.dtype().as_str());
        let grid = [side.div_ceil(16), side.div_ceil(16), count];
        self.launch(Launch::blocks(PICTURES, name, grid, 256), &[&sent, &colours, &out])?;
        Ok(out.detach())
    }

    pub fn place_tokens(&self, patches: &Tensor, positions: &Tensor, precision: Precision) -> Result<Tensor> {
        let ((images, count, width), dtype) = (patches.dims3()?, residual_type(precision));
        let tokens = positions.dim(1)?;
        let (out, positions) = (self.blank((images, tokens, width), dtype)?, positions.reshape((tokens, width))?);
        let (from, to) = (patches.dtype().as_str(), dtype.as_str());
        let name = format!("place_tokens<{from}, {to}, {tokens}, {}, {width}>", tokens - count);
        self.launch(
            Launch::warps(PICTURES, name, images * tokens),
            &[patches, &self.dense(&positions)?, &out, &images],
        )?;
        Ok(out.detach())
    }
}
