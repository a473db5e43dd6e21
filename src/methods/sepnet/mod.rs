//! SEPNet: contrastive pre-training, then prototypical training against prototypes that are aligned and refined.

mod alignment;
mod losses;
mod pretraining;
mod prototypical;

use anyhow::Result;

use super::optimiser::Rule;
use super::trainer::{Draw, Phase, epochs_for};
use super::{Facts, Job, Method, Trained, Tuned, Unfrozen, digest_of};
use crate::cluster::Labels;
use crate::config::{Clusterer, Settings};
use pretraining::Pretraining;
use prototypical::Prototypical;

pub struct Sepnet;

impl Method for Sepnet {
    fn section(&self) -> &'static str {
        "sepnet."
    }

    fn settle(&self, settings: &mut Settings, facts: &Facts) {
        let (finetune, sepnet) = (&mut settings.finetune, &mut settings.sepnet);
        let batch_size = finetune.batch_size.settle(if facts.has_images && facts.on_cpu { 128 } else { 512 });
        // The paper's 8e-3 for pre-training destroys the backbone.
        sepnet.pretrain_lr.settle(finetune.lr.settle(3e-4));
        sepnet.pretrain_epochs.settle(epochs_for(300, facts.rows, batch_size).min(30));
        finetune.epochs.settle(8);
        finetune.clusterer.settle(Clusterer::Kmeans);
        sepnet.peb_weight.settle(if facts.has_images { 0.8 } else { 0.0 });
        sepnet.peb_images.settle(if facts.on_cpu { 4 } else { 128 });
    }

    fn train(&self, job: &Job) -> Result<Trained> {
        let (settings, rows) = (job.settings, (0..job.labels.of_row.len()).collect::<Vec<_>>());
        let encoder =
            job.backbone.encoder(&Tuned::new(), Unfrozen::LastBlock, &rows, settings.finetune.views.settled())?;
        // Pre-training does not read which classes are absent, so every rule for that shares it.
        let labels = Labels::new(job.labels.of_row.clone(), job.labels.known);
        let pretraining = Phase {
            name: "pre-training",
            ingredients: job.backbone.ingredients("pre-training", &rows).settings(settings, &["finetune.views"]),
            labels: &labels,
            epochs: settings.sepnet.pretrain_epochs.settled(),
            lr: settings.sepnet.pretrain_lr.settled(),
            rule: Rule::AdamW { weight_decay: settings.sepnet.weight_decay },
            draw: Draw::TwoViews,
        };
        let mut history = job.trainer.train(&pretraining, &*encoder, &Pretraining::new(settings, &*encoder)?)?;

        let keys = ["finetune.", "sepnet.", "survey.absent"];
        let ingredients = job.backbone.ingredients("prototypical", &rows).settings(settings, &keys);
        let phase = Phase {
            name: "prototypical",
            ingredients: ingredients.value("classes", job.classes).input("pre-training", digest_of(&encoder.tuned())?),
            labels: job.labels,
            epochs: settings.finetune.epochs.settled(),
            lr: settings.finetune.lr.settled(),
            draw: Draw::OneView,
            ..pretraining
        };
        let objective = Prototypical::new(settings, job.labels, job.classes, &*encoder)?;
        history.extend(job.trainer.train(&phase, &*encoder, &objective)?);
        let last = objective.aligned()?.moved_to(&encoder.centre_features(&rows)?, job.labels);
        Ok(Trained { tuned: encoder.tuned(), prototypes: last.prototypes, absent: last.absent, history })
    }
}

#[cfg(test)]
mod tests;
