//! The frozen part of the model: from pixels to the input of some block.

use candle_core::{Result, Tensor};
use rayon::prelude::*;

use super::{Block, Vit};
use crate::config::Precision;
use crate::kernels::{Linear, PatchEmbedding, Patching, Picture, TokenFormat, Tokens, has_bf16_dot_product};

pub struct Prefix {
    pub format: TokenFormat,
    embedding: PatchEmbedding,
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
        let (model, mut positions) = (&self.architecture, self.tensor("pos_embed")?);
        if model.has_cls {
            let cls = (self.tensor("cls_token")? + positions.narrow(1, 0, 1)?)?;
            positions = Tensor::cat(&[cls, positions.narrow(1, 1, model.grid().pow(2))?], 1)?;
        }
        Ok(Prefix {
            format: model.token_format(precision == Precision::Int8),
            embedding: PatchEmbedding {
                patching: Patching { patch: model.patch, mean: model.mean, deviation: model.deviation },
                layer: Linear::new(weight.permute((0, 2, 3, 1))?.flatten_from(1)?, bias).frozen(first_layer)?,
                positions,
                precision,
            },
            blocks: (0..depth)
                .into_par_iter()
                .map(|i| self.block(i).full()?.frozen(precision))
                .collect::<Result<_>>()?,
        })
    }
}

impl Prefix {
    /// The pictures are of the model's size, and prepared for its device.
    pub fn forward(&self, pictures: &[Picture]) -> Result<Vec<Tokens>> {
        let x = self.blocks.iter().try_fold(self.embedding.forward(pictures)?, |x, block| block.forward(&x))?;
        self.format.store(&x)
    }
}
