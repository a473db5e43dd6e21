//! SimGCD (Wen, Zhao and Qi, 2023), the baseline that CURE starts from: one stage, from random prototypes.

use anyhow::Result;
use candle_core::Tensor;

use super::cure::losses::{cross_entropy, entropy_regulariser, log_posterior, teacher};
use super::layers::{Projection, random_prototypes};
use super::losses::{bar_absent, contrast, instances, other_view, warmed};
use super::optimiser::{Parameter, Rule};
use super::trainer::{Draw, Phase, epochs_for};
use super::{Batch, BatchLabels, Encoder, Facts, Job, Method, Objective, Terms, Trained, Tuned, Unfrozen};
use crate::cluster::Rows;
use crate::config::{self, Settings};
use crate::kernels::{dots, row_dots, seeded, unit};

pub struct Simgcd;

impl Method for Simgcd {
    fn section(&self) -> &'static str {
        "simgcd."
    }

    fn settle(&self, settings: &mut Settings, facts: &Facts) {
        let batch_size = settings.finetune.batch_size.settle(128);
        settings.finetune.lr.settle(0.1);
        settings.finetune.epochs.settle(if facts.on_cpu {
            epochs_for(2000, facts.rows, batch_size).min(200)
        } else {
            200
        });
    }

    fn train(&self, job: &Job) -> Result<Trained> {
        let (settings, rows) = (job.settings, (0..job.labels.of_row.len()).collect::<Vec<_>>());
        let ingredients = job.backbone.ingredients("SimGCD", &rows).settings(settings, &["finetune.", "simgcd."]);
        let phase = Phase {
            name: "SimGCD",
            ingredients: ingredients.value("classes", job.classes),
            labels: job.labels,
            epochs: settings.finetune.epochs.settled(),
            lr: settings.finetune.lr.settled(),
            rule: Rule::sgd(&settings.finetune),
            draw: Draw::BalancedPairs,
        };
        let encoder =
            job.backbone.encoder(&Tuned::new(), Unfrozen::LastBlock, &rows, settings.finetune.views.settled())?;
        let heads = Heads::new(settings, job.classes, &*encoder)?;
        let history = job.trainer.train(&phase, &*encoder, &heads)?;
        let prototypes = Rows::from_tensor(&heads.prototypes.variable)?.into_unit();
        Ok(Trained { tuned: encoder.tuned(), prototypes, absent: job.labels.absent.clone(), history })
    }
}

/// SupCon on the labelled rows and InfoNCE on all, at the authors' temperatures.
pub fn contrastive_terms(z: &Tensor, labels: &BatchLabels) -> Result<[Tensor; 2]> {
    Ok([contrast(z, 0.07, &labels.classes)?, contrast(z, 1.0, &instances(z)?)?])
}

struct Heads<'a> {
    settings: &'a config::Simgcd,
    prototypes: Parameter,
    projection: Projection,
    head: Vec<Parameter>,
}

impl<'a> Heads<'a> {
    fn new(settings: &'a Settings, classes: usize, encoder: &dyn Encoder) -> Result<Self> {
        let (rng, lr) = (&mut seeded(settings.seed, "SimGCD"), settings.finetune.lr.settled());
        let projection = Projection::deep(encoder.width(), rng, encoder.device())?;
        let random = random_prototypes((classes, encoder.width()), rng, encoder.device())?;
        let (prototypes, head) = (Parameter::new("prototypes", &random, lr)?, projection.parameters(lr)?);
        Ok(Self { settings: &settings.simgcd, prototypes, projection, head })
    }
}

impl Objective for Heads<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        self.head.iter().chain([&self.prototypes]).collect()
    }

    fn loss(&self, &Batch { features, labels, progress, .. }: &Batch) -> Result<Terms> {
        let config::Simgcd { supervised_weight, entropy_weight, teacher_start, teacher_end, teacher_warmup } =
            *self.settings;
        let all_cosines = dots(features, &unit(&self.prototypes.variable)?)?;
        let cosines = bar_absent(&all_cosines, labels)?;
        let (log_p, rest) = (log_posterior(&all_cosines)?, 1.0 - supervised_weight);
        let teacher = teacher(&cosines, warmed(teacher_start, teacher_end, teacher_warmup, progress))?;
        let distillation = row_dots(&other_view(&teacher)?, &log_p)?.mean_all()?.neg()?;
        let [by_class, by_image] = contrastive_terms(&self.projection.of_features(features)?, labels)?;
        Ok(vec![
            ("supervised", supervised_weight, cross_entropy(&log_p, labels)?),
            ("supervised_contrast", supervised_weight, by_class),
            ("distillation", rest, distillation),
            ("instance_contrast", rest, by_image),
            ("entropy", rest * entropy_weight, entropy_regulariser(&log_posterior(&cosines)?, None)?),
        ])
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::testing::{assert_all_gradients, blocks, labels, settled};

    #[test]
    fn every_tensor_has_the_gradient_of_finite_differences() -> Result<()> {
        let (settings, encoder) = (settled(&Simgcd, &[]), blocks(2)?);
        assert_all_gradients(&encoder, &Heads::new(&settings, 3, &encoder)?, &labels(&[0, 1, -1, -1, 0, -1], 2), 2)
    }

    #[cfg(feature = "cuda")]
    #[test]
    fn on_cuda_it_has_the_cpus_gradients() -> Result<()> {
        let (settings, labels) = (settled(&Simgcd, &[]), labels(&[0, 1, -1, -1, 0, -1], 2));
        crate::methods::testing::assert_same_on_cuda(2, &labels, 2, |encoder| {
            Ok(Box::new(Heads::new(&settings, 3, encoder)?))
        })
    }
}
