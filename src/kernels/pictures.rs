//! From decoded pixels to the model's first tokens.

use candle_core::{Result, Tensor};

use super::{Gpu, Linear, Patching, Picture, Span, cpu, cuda};
use crate::config::Precision;

impl Picture {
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

/// A model's frozen first layer.
pub struct PatchEmbedding {
    pub patching: Patching,
    /// It takes a patch's pixels with their channels last.
    pub layer: Linear,
    /// `(1, tokens, width)`: any CLS token with its position added, and then the patches' positions.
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
        let lead = tokens - pixels.dim(1)?;
        let patches = self.layer.forward_add(&pixels, &part(lead, tokens - lead)?)?;
        if lead == 0 { Ok(patches) } else { Tensor::cat(&[part(0, lead)?.contiguous()?, patches], 1) }
    }
}
