//! The first phase: contrastive learning through a projection head.

use anyhow::Result;

use super::Sepnet;
use super::losses::multi_task_pretraining;
use crate::kernels::seeded;
use crate::methods::layers::Projection;
use crate::methods::optimiser::Parameter;
use crate::methods::{Batch, Encoder, Objective, Terms};

pub struct Pretraining {
    projection: Projection,
    head: Vec<Parameter>,
}

impl Pretraining {
    pub fn new(sepnet: &Sepnet, seed: u32, encoder: &dyn Encoder) -> Result<Self> {
        let projection = Projection::deep(encoder.width(), &mut seeded(seed, "pre-training"), encoder.device())?;
        Ok(Self { head: projection.parameters(sepnet.pretrain_lr)?, projection })
    }
}

impl Objective for Pretraining {
    fn parameters(&self) -> Vec<&Parameter> {
        self.head.iter().collect()
    }

    fn loss(&self, batch: &Batch) -> Result<Terms> {
        let [by_class, by_image] = multi_task_pretraining(&self.projection.of_features(batch.features)?, batch.labels)?;
        Ok(vec![("supervised_contrast", 1.0, by_class), ("instance_contrast", 1.0, by_image)])
    }
}
