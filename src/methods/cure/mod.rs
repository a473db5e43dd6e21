//! CURE: supervised tuning on the labelled rows (stage I), then discovery on all of them (stage II).

pub mod losses;
mod settings;
mod stage_one;
mod stage_two;

use anyhow::Result;

use super::optimiser::Rule;
use super::trainer::{Draw, Phase, epochs_for};
use super::{AskedSchedule, Facts, Job, Method, Trained, Tuned, Unfrozen};
use crate::cluster::Rows;
use crate::config::{Clusterer, Views, flatten};
use crate::vit::digest_of;
use settings::Asked;
pub use settings::Cure;
use stage_one::StageOne;
use stage_two::StageTwo;

impl Method for Cure {
    type Asked = Asked;
    const POSITIVE: &[&str] =
        &["cure.teacher_start", "cure.teacher_end", "cure.virtual_sampling", "cure.c2p_every", "cure.c2p_images"];
    const FRACTIONS: &[&str] = &["cure.tune_alpha", "cure.teacher_warmup", "cure.prior_power", "cure.neighbour_share"];
    const IS_GUIDED: bool = true;

    fn settle(cure: &mut Asked, finetune: &mut AskedSchedule, facts: &Facts) {
        let batch_size = finetune.batch_size.settle(if facts.has_images { 128 } else { 256 });
        let epochs_for = |steps, rows| epochs_for(steps, rows, batch_size);
        finetune.clusterer.settle(Clusterer::Guided);
        if facts.has_images {
            // A long stage I costs the new classes more than it gains the known ones. One block learns slower.
            cure.tune_epochs.settle(epochs_for(300, facts.labelled).min(if facts.tunes_one_block { 20 } else { 10 }));
            finetune.epochs.settle(20);
            cure.prototype_lr.settle(finetune.lr.settle(0.02));
            // A neighbour is a looser second view than a crop is.
            let neighbours = cure.neighbour_share.settle(0.5);
            cure.consistency_weight.settle(1.0 - neighbours);
            cure.energy_weight.settle(2.0);
            cure.c2p_every.settle(4);
            cure.c2p_images.settle(facts.rows);
        } else {
            cure.tune_epochs.settle(0);
            let epochs = finetune.epochs.settle(epochs_for(360, facts.rows).min(20));
            cure.prototype_lr.settle(finetune.lr.settle(0.5) / 10.0);
            // Every second view is a neighbour already.
            cure.neighbour_share.settle(0.0);
            cure.consistency_weight.settle(0.3);
            cure.energy_weight.settle(0.0);
            // Centroids of a sample are a good start, but no better than what training makes of them.
            let is_sampled = cure.c2p_images.settle(facts.rows.min(8000)) < facts.rows;
            cure.c2p_every.settle(if is_sampled { epochs } else { epochs.div_ceil(3) });
        }
    }

    fn train(&self, job: &Job) -> Result<Trained> {
        let (shared, cure) = (job.trainer.shared, self);
        let (mut tuned, mut history) = (Tuned::new(), Vec::new());
        let rows: Vec<usize> = job.trusted.labelled().map(|(row, _)| row).collect();
        let labelled = job.trusted.select(&rows).compacted();
        // One class gives nothing to tell apart.
        if cure.tune_epochs > 0 && labelled.known > 1 {
            let mut own = flatten(self)?;
            own.retain(|key, _| key.starts_with("tune_") || ["energy_form", "energy_epsilon"].contains(&key.as_str()));
            let phase = Phase {
                name: "stage I",
                ingredients: job
                    .backbone
                    .ingredients("stage I", &rows)
                    .with(&own)
                    .value("first block", shared.first_block),
                labels: &labelled,
                epochs: cure.tune_epochs,
                lr: cure.tune_lr,
                rule: Rule::sgd(&shared.schedule),
                draw: Draw::Centres,
            };
            let encoder = job.backbone.encoder(&tuned, Unfrozen::FromFirstBlock, &rows, Views::Stored(1))?;
            history =
                job.trainer.train(&phase, &*encoder, &StageOne::new(self, shared.seed, phase.labels, &*encoder)?)?;
            tuned = encoder.tuned();
        }

        let rows: Vec<usize> = (0..job.labels.of_row.len()).collect();
        let ingredients = job.ingredients("stage II", &rows).with(self).with(shared);
        let phase = Phase {
            name: "stage II",
            ingredients: ingredients.input("stage I", digest_of(&tuned)?),
            labels: job.trusted,
            epochs: shared.schedule.epochs,
            lr: shared.schedule.lr,
            rule: Rule::sgd(&shared.schedule),
            draw: Draw::TwoViews,
        };
        let encoder = job.backbone.encoder(&tuned, Unfrozen::LastBlock, &rows, shared.views)?;
        let objective = StageTwo::new(self, shared, job.labels, job.classes, &*encoder)?;
        history.extend(job.trainer.train(&phase, &*encoder, &objective)?);
        tuned.extend(encoder.tuned());
        let prototypes = Rows::from_tensor(&objective.prototypes.variable)?.into_unit();
        Ok(Trained { tuned, prototypes, absent: job.labels.absent.clone(), history })
    }
}

#[cfg(test)]
mod tests;
