//! Images' tokens as they are stored: standardised, in 16 or 8 bits, on the device that made them.

use bytes::Bytes;
use candle_core::{Device, Result, Tensor};

use super::cpu::record::Record;
use super::{Gpu, TokenFormat, cuda, values};
use crate::config::Precision;

impl TokenFormat {
    /// Stores each image of `x`, `(images, tokens, width)`.
    pub fn store(self, x: &Tensor) -> Result<Vec<Tokens>> {
        Ok(match Gpu::of(x) {
            Some(gpu) => gpu.encode(x, self)?.into_iter().map(Tokens::Cuda).collect(),
            None => values(x)?.chunks_exact(self.tokens * self.width).map(|x| Tokens::Cpu(self.encode(x))).collect(),
        })
    }

    /// Takes back what [`Tokens::bytes`] gave.
    pub fn read(self, bytes: Bytes) -> Tokens {
        Tokens::Cpu(Record::new(self, bytes))
    }
}

/// One image's stored tokens. Cloning shares them.
#[derive(Clone)]
pub enum Tokens {
    Cpu(Record),
    Cuda(cuda::Record),
}

impl Tokens {
    fn of_cpu(&self) -> Result<&Record> {
        let Self::Cpu(record) = self else { candle_core::bail!("these tokens are a GPU's") };
        Ok(record)
    }

    fn of_gpu(tokens: &[Self]) -> Result<Vec<&cuda::Record>> {
        let each = tokens.iter().map(|tokens| if let Self::Cuda(record) = tokens { Some(record) } else { None });
        each.collect::<Option<_>>().ok_or_else(|| candle_core::Error::msg("these tokens are a CPU's"))
    }

    /// Only a CPU's tokens are written to disk.
    pub fn bytes(&self) -> Result<&Bytes> {
        Ok(self.of_cpu()?.bytes())
    }
}

/// Room for a GPU's tokens that are to be kept, in its own memory or in the host's.
pub struct Shelf(cuda::Shelf);

impl Shelf {
    pub fn new(device: &Device, format: TokenFormat, images: usize, on_host: bool) -> Result<Self> {
        let Some(gpu) = Gpu::on(device) else { candle_core::bail!("a CPU keeps its tokens on disk") };
        cuda::Shelf::new(gpu, format, images, on_host).map(Self)
    }

    /// What one image takes.
    pub fn bytes(format: TokenFormat) -> usize {
        cuda::record_bytes(format)
    }

    /// Copies `tokens` to the next free places, and returns the copies.
    pub fn keep(&mut self, tokens: &[Tokens]) -> Result<Vec<Tokens>> {
        Ok(self.0.keep(&Tokens::of_gpu(tokens)?)?.into_iter().map(Tokens::Cuda).collect())
    }
}

/// Some images' stored tokens, where a device's kernels can read them in place. They take no gradient.
#[derive(Clone)]
pub enum Gathered {
    Cpu(Vec<Record>),
    Cuda(cuda::Batch),
}

impl Gathered {
    pub fn new(tokens: &[Tokens], device: &Device) -> Result<Self> {
        match Gpu::on(device) {
            Some(gpu) => cuda::Batch::new(gpu, &Tokens::of_gpu(tokens)?).map(Self::Cuda),
            None => tokens.iter().map(|tokens| tokens.of_cpu().cloned()).collect::<Result<_>>().map(Self::Cpu),
        }
    }

    pub fn images(&self) -> usize {
        match self {
            Self::Cpu(batch) => batch.len(),
            Self::Cuda(batch) => batch.images(),
        }
    }

    /// `count` images from `first`.
    pub fn part(&self, first: usize, count: usize) -> Result<Self> {
        Ok(match self {
            Self::Cpu(batch) => Self::Cpu(batch[first..][..count].to_vec()),
            Self::Cuda(batch) => Self::Cuda(batch.part(first, count)?),
        })
    }

    /// On a GPU, the tensor through which kernels find the images.
    pub fn addresses(&mut self) -> Option<&mut Tensor> {
        if let Self::Cuda(batch) = self { Some(&mut batch.addresses) } else { None }
    }

    /// The raw CLS rows, `(images, width)`.
    pub fn cls(&self) -> Result<Tensor> {
        match self {
            Self::Cpu(batch) => Record::cls(batch),
            Self::Cuda(batch) => batch.cls(),
        }
    }

    /// The tokens as the frozen blocks left them, `(images, tokens, width)`, for blocks of some `precision`.
    pub fn raw(&self, precision: Precision) -> Result<Tensor> {
        match self {
            Self::Cpu(batch) => Record::raw(batch),
            Self::Cuda(batch) => batch.raw(precision),
        }
    }
}
