//! One vision transformer for DINO, DINOv2, SigLIP and plain ViT checkpoints.
//!
//! It runs in two parts: a frozen [`Prefix`] from pixels to stored tokens, and the remaining blocks, which may be
//! trained, from those tokens to a feature.

mod architecture;
mod block;
mod checkpoint;
mod download;
mod hub;
mod positions;
mod prefix;
mod weights;

use candle_core::{DType, Result, Tensor};

pub use architecture::Architecture;
use block::{Block, BlockWeights};
pub use checkpoint::Checkpoint;
pub use hub::is_verified_in_int8;
pub use prefix::Prefix;
pub use weights::{Tuned, Vit, before, block_of, digest_of};

use crate::config::Precision;
use crate::kernels::{Gathered, LayerNorm, TokenBatch, constant, matmul, unit};

fn normed(norm: Option<&LayerNorm>, x: Tensor) -> Result<Tensor> {
    norm.map_or(Ok(x.clone()), |norm| norm.forward(&x))
}

impl Vit {
    fn block(&self, index: usize) -> BlockWeights<'_> {
        BlockWeights { vit: self, index }
    }

    /// None after an attention pool.
    fn last_norm(&self) -> Result<Option<LayerNorm>> {
        self.architecture.has_cls.then(|| self.norm("norm")).transpose()
    }

    /// The unit-length CLS features of `tokens`, which are the input of block `first`.
    pub fn features(&self, tokens: &Gathered, first: usize) -> Result<Tensor> {
        let last = self.architecture.last_block();
        let cls = if first == last {
            self.block(last).cls_row(&TokenBatch::Stored(tokens))?
        } else {
            let x = (first..last).try_fold(tokens.raw(Precision::F32)?, |x, i| self.block(i).full()?.forward(&x))?;
            self.block(last).cls_row(&TokenBatch::Live(&x, self.architecture.epsilon))?
        };
        unit(&normed(self.last_norm()?.as_ref(), cls)?)
    }

    /// With a precision it is laid out for inference, and without one it passes gradients.
    pub fn patch_head(&self, pool: usize, frozen: Option<Precision>) -> Result<PatchHead> {
        let mut block = self.block(self.architecture.last_block()).full()?;
        if let Some(precision) = frozen {
            block = block.frozen(precision)?;
        }
        // Patches beyond the last whole square are left out.
        let (grid, side) = (self.architecture.grid(), self.architecture.grid() / pool);
        let token = |(square, cell): (usize, usize)| {
            (usize::from(self.architecture.has_cls)
                + (square / side * pool + cell / pool) * grid
                + square % side * pool
                + cell % pool) as u32
        };
        let cells = (0..side * side).flat_map(|square| (0..pool * pool).map(move |cell| (square, cell)));
        Ok(PatchHead {
            block,
            norm: self.last_norm()?,
            by_square: constant(cells.map(token).collect(), (side * pool).pow(2), &self.device)?,
            pool,
        })
    }
}

/// The whole last block, for the patch tokens.
pub struct PatchHead {
    block: Block,
    norm: Option<LayerNorm>,
    /// The numbers of the tokens, a square at a time.
    by_square: Tensor,
    pool: usize,
}

impl PatchHead {
    /// Unit-length patch features, `(images, patches, width)`, averaged over squares of `pool` x `pool`.
    pub fn forward(&self, tokens: &Gathered) -> Result<Tensor> {
        let device = self.by_square.device();
        let x = self.block.forward_some(&tokens.raw(self.block.precision)?, &self.by_square)?;
        let x = normed(self.norm.as_ref(), x)?.to_dtype(DType::F32)?;
        let squares = x.reshape(((), self.pool.pow(2), x.dim(2)?))?;
        let sums = matmul(&Tensor::ones((squares.dim(0)?, 1, self.pool.pow(2)), x.dtype(), device)?, &squares)?;
        unit(&sums.reshape((x.dim(0)?, (), x.dim(2)?))?)
    }
}

#[cfg(test)]
pub mod tests;
