//! What a loss is given at each step. All that changes from step to step is in tensors, so that a GPU can replay it.

use candle_core::{Device, Result, Tensor};

use super::{Encoder, Input, Sample};
use crate::cluster::Labels;
use crate::kernels::NOBODY;

pub struct Batch<'a> {
    /// A row for each sample: the first view of some rows, then their second if there is one.
    pub features: &'a Tensor,
    pub labels: &'a BatchLabels<'a>,
    /// What the features were made of.
    pub input: &'a Input,
    pub encoder: &'a dyn Encoder,
    /// From 0 to 1, by epoch.
    pub progress: f64,
}

/// A u32 for each sample.
pub struct BatchLabels<'a> {
    /// Its class, or [`NOBODY`].
    pub classes: Tensor,
    /// 0 if it has no class, and otherwise [`NOBODY`].
    pub unlabelled: Tensor,
    /// Its row among `all`.
    pub rows: Tensor,
    pub all: &'a Labels,
}

impl<'a> BatchLabels<'a> {
    /// One tensor on the host for [`BatchLabels::unpack`]. A second view has the class of its first, and the samples
    /// are one or two views of `rows`.
    pub fn pack(all: &Labels, rows: &[usize], samples: &[Sample]) -> Result<Tensor> {
        let of_samples = || rows.iter().cycle().take(samples.len()).map(|&row| all.of_row[row]);
        let classes = of_samples().map(|class| class.map_or(NOBODY, |class| class as u32));
        let unlabelled = of_samples().map(|class| class.map_or(0, |_| NOBODY));
        let packed = classes.chain(unlabelled).chain(samples.iter().map(|sample| sample.row as u32));
        Tensor::from_iter(packed, &Device::Cpu)?.reshape((3, samples.len()))
    }

    pub fn unpack(all: &'a Labels, packed: &Tensor) -> Result<Self> {
        Ok(Self { classes: packed.get(0)?, unlabelled: packed.get(1)?, rows: packed.get(2)?, all })
    }
}
