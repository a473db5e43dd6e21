//! From decoded pixels to the model's first tokens.

use candle_core::{Result, Tensor};

use super::{Gpu, Linear, cpu, cuda};
use crate::config::Precision;

/// ImageNet's mean colour, which the model sees as zero.
pub(super) const PADDING: [u8; 3] = [124, 116, 104];

/// Along one side: `len` pixels of the view from `to` show an `extent` from `start` of the picture's `size`.
#[derive(Clone, Copy, PartialEq)]
pub struct Span {
    pub size: usize,
    pub start: f64,
    pub extent: f64,
    pub to: usize,
    pub len: usize,
}

impl Span {
    fn whole(size: usize) -> Self {
        Self { size, start: 0.0, extent: size as f64, to: 0, len: size }
    }

    /// Of the picture's pixels, to each of the view's.
    pub(super) fn step(self) -> f64 {
        self.extent / self.len as f64
    }

    /// Without the pixels that the filter does not reach, and how many of those came first.
    fn trimmed(self) -> (Self, usize) {
        let reach = 2.0 * self.step().max(1.0) + 1.0;
        let (first, end) = ((self.start - reach) as usize, (self.start + self.extent + reach).ceil() as usize);
        (Self { size: end.min(self.size) - first, start: self.start - first as f64, ..self }, first)
    }
}

/// 8-bit RGB pixels, and how to make a square view of them.
#[derive(Clone)]
pub struct Picture {
    pub pixels: Vec<u8>,
    /// Across, then down.
    pub spans: [Span; 2],
    pub mirrored: bool,
    /// Of the view.
    pub side: usize,
}

impl Picture {
    /// Pixels that are the view already.
    pub fn rendered(pixels: Vec<u8>, side: usize) -> Self {
        Self { pixels, spans: [Span::whole(side); 2], mirrored: false, side }
    }

    pub(super) fn is_rendered(&self) -> bool {
        self.spans == [Span::whole(self.side); 2] && !self.mirrored
    }

    /// With the host's share of the work done. A GPU is sent the pixels that its view reads, and resizes them itself,
    /// unless they are so many that it is quicker to shrink them first.
    pub fn prepared(self, on_cpu: bool) -> anyhow::Result<Self> {
        if on_cpu || self.spans.iter().any(|span| span.step() > cuda::LONGEST_STEP as f64) {
            return Ok(Self::rendered(cpu::pictures::render(&self)?, self.side));
        }
        let [(x, left), (y, top)] = self.spans.map(Span::trimmed);
        let lines = self.pixels.chunks_exact(3 * self.spans[0].size).skip(top).take(y.size);
        let pixels = lines.map(|line| &line[3 * left..][..3 * x.size]).collect::<Vec<_>>().concat();
        Ok(Self { pixels, spans: [x, y], ..self })
    }
}

/// The side of a patch, and how each colour is normalised.
#[derive(Clone, Copy)]
pub struct Patching {
    pub patch: usize,
    pub mean: [f32; 3],
    pub deviation: [f32; 3],
}

/// A model's frozen first layer.
pub struct PatchEmbedding {
    pub patching: Patching,
    /// It takes a patch's pixels with their channels last.
    pub layer: Linear,
    /// `(1, tokens, width)`: the CLS token with its position added, and then the patches' positions.
    pub positions: Tensor,
    pub precision: Precision,
}

impl PatchEmbedding {
    /// `(images, tokens, width)`, of pictures that were prepared for this device.
    pub fn forward(&self, pictures: &[Picture]) -> Result<Tensor> {
        if let Some(gpu) = Gpu::of(&self.positions) {
            let patches = self.layer.forward(&gpu.cut_patches(pictures, self.patching, self.precision)?)?;
            return gpu.place_tokens(&patches, &self.positions, self.precision);
        }
        let (_, tokens, width) = self.positions.dims3()?;
        let part = |first, len| self.positions.narrow(1, first, len)?.expand((pictures.len(), len, width));
        let pixels = cpu::pictures::cut_patches(pictures, self.patching)?;
        Tensor::cat(&[part(0, 1)?.contiguous()?, self.layer.forward_add(&pixels, &part(1, tokens - 1)?)?], 1)
    }
}
