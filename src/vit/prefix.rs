//! The frozen part of the model: from pixels to the input of some block.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::{Architecture, Block, Vit};
use crate::config::Precision;
use crate::kernels::{Linear, TokenFormat, Tokens, has_bf16_dot_product, values};

pub struct Prefix {
    architecture: Architecture,
    format: TokenFormat,
    patches: Linear,
    /// The CLS token with its position added, and the patches' positions.
    cls: Tensor,
    positions: Tensor,
    blocks: Vec<Block>,
}

impl Vit {
    /// The blocks before `depth`, laid out for inference.
    pub fn prefix(&self, depth: usize, precision: Precision) -> Result<Prefix> {
        let (weight, bias) = (self.tensor("patch_embed.proj.weight")?, self.tensor("patch_embed.proj.bias")?);
        // Rounding the pixels to 8 bits again would cost more accuracy than it saves time.
        let first_layer = match precision {
            Precision::Int8 if has_bf16_dot_product() => Precision::Bf16,
            Precision::Int8 => Precision::F32,
            other => other,
        };
        let positions = self.tensor("pos_embed")?;
        Ok(Prefix {
            architecture: self.architecture.clone(),
            format: self.architecture.token_format(precision),
            // Pixels come with their channels last.
            patches: Linear::new(weight.permute((0, 2, 3, 1))?.flatten_from(1)?, bias).frozen(first_layer)?,
            cls: (self.tensor("cls_token")? + positions.narrow(1, 0, 1)?)?,
            positions: positions.narrow(1, 1, self.architecture.grid().pow(2))?,
            blocks: (0..depth)
                .into_par_iter()
                .map(|i| self.block(i).full()?.frozen(precision))
                .collect::<Result<_>>()?,
        })
    }
}

impl Prefix {
    /// Each image is a square of the model's size, in 8-bit RGB.
    pub fn forward(&self, images: &[Vec<u8>]) -> Result<Vec<Tokens>> {
        let (count, format, device) = (images.len(), self.format, self.cls.device());
        let mut pixels = Vec::with_capacity(count * images[0].len());
        images.iter().for_each(|image| self.cut_into_patches(image, &mut pixels));
        let pixels = Tensor::from_vec(pixels, (count, format.tokens - 1, ()), device)?;
        let patches =
            self.patches.forward_add(&pixels, &self.positions.expand((count, format.tokens - 1, format.width))?)?;
        let x = Tensor::cat(&[&self.cls.expand((count, 1, format.width))?.contiguous()?, &patches], 1)?;
        let x = self.blocks.iter().try_fold(x, |x, block| block.forward(&x))?;
        Ok(values(&x)?.chunks_exact(format.tokens * format.width).map(|image| format.encode(image)).collect())
    }

    /// Appends the normalised pixels, patch by patch.
    fn cut_into_patches(&self, image: &[u8], out: &mut Vec<f32>) {
        let Architecture { patch, image_size, mean, deviation, .. } = self.architecture;
        let normalise = |pixel: &[u8; 3]| [0, 1, 2].map(|c| (f32::from(pixel[c]) / 255.0 - mean[c]) / deviation[c]);
        let (pixels, grid) = (image.as_chunks::<3>().0, self.architecture.grid());
        for cell in 0..grid * grid {
            let corner = (cell / grid * image_size + cell % grid) * patch;
            for line in 0..patch {
                out.extend(pixels[corner + line * image_size..][..patch].iter().flat_map(normalise));
            }
        }
    }
}
