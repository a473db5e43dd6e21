//! SEPNet: contrastive pre-training, then prototypical training against prototypes that are aligned and refined.

mod alignment;
mod losses;
mod pretraining;
mod prototypical;
mod settings;

use anyhow::Result;

use super::optimiser::Rule;
use super::trainer::{Draw, Phase, epochs_for};
use super::{AskedSchedule, Facts, Job, Method, Trained, Tuned, Unfrozen};
use crate::cluster::Labels;
use crate::config::Clusterer;
use crate::vit::digest_of;
use pretraining::Pretraining;
use prototypical::Prototypical;
use settings::Asked;
pub use settings::Sepnet;

impl Method for Sepnet {
    type Asked = Asked;
    const POSITIVE: &[&str] = &["sepnet.quantile", "sepnet.peb_images"];
    const FRACTIONS: &[&str] = &["sepnet.memory_momentum", "sepnet.quantile"];

    fn settle(sepnet: &mut Asked, finetune: &mut AskedSchedule, facts: &Facts) {
        let batch_size = finetune.batch_size.settle(if facts.has_images && facts.on_cpu { 128 } else { 512 });
        // The paper's 8e-3 for pre-training destroys the backbone.
        sepnet.pretrain_lr.settle(finetune.lr.settle(3e-4));
        sepnet.pretrain_epochs.settle(epochs_for(300, facts.rows, batch_size).min(30));
        finetune.epochs.settle(8);
        finetune.clusterer.settle(Clusterer::Guided);
        sepnet.peb_weight.settle(if facts.has_images { 0.8 } else { 0.0 });
        sepnet.peb_images.settle(if facts.on_cpu { 4 } else { 128 });
    }

    fn whole_images(&self) -> usize {
        if self.peb_weight == 0.0 { 0 } else { self.peb_images }
    }

    fn train(&self, job: &Job) -> Result<Trained> {
        let (shared, rows) = (job.trainer.shared, (0..job.labels.of_row.len()).collect::<Vec<_>>());
        let encoder = job.backbone.encoder(&Tuned::new(), Unfrozen::LastBlock, &rows, shared.views)?;
        // Pre-training does not read which classes are absent, so every rule for that shares it.
        let labels = Labels::new(job.trusted.of_row.clone(), job.trusted.known);
        let pretraining = Phase {
            name: "pre-training",
            ingredients: job.backbone.ingredients("pre-training", &rows).value("views", shared.views),
            labels: &labels,
            epochs: self.pretrain_epochs,
            lr: self.pretrain_lr,
            rule: Rule::AdamW { weight_decay: self.weight_decay },
            draw: Draw::TwoViews,
        };
        let mut history =
            job.trainer.train(&pretraining, &*encoder, &Pretraining::new(self, shared.seed, &*encoder)?)?;

        let ingredients = job.ingredients("prototypical", &rows).with(self).with(shared);
        let phase = Phase {
            name: "prototypical",
            ingredients: ingredients.input("pre-training", digest_of(&encoder.tuned())?),
            labels: job.trusted,
            epochs: shared.schedule.epochs,
            lr: shared.schedule.lr,
            draw: Draw::OneView,
            ..pretraining
        };
        let objective = Prototypical::new(self, shared, job.labels, job.classes, &*encoder)?;
        history.extend(job.trainer.train(&phase, &*encoder, &objective)?);
        let last = objective.aligned()?.moved_to(&encoder.centre_features(&rows)?, job.labels);
        Ok(Trained { tuned: encoder.tuned(), prototypes: last.prototypes, absent: last.absent, history })
    }
}

#[cfg(test)]
mod tests;
