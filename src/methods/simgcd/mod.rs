//! SimGCD (Wen, Zhao and Qi, 2023), the baseline that CURE starts from: one stage, from random prototypes.

mod settings;

use anyhow::Result;

use super::cure::losses::{cross_entropy, entropy_regulariser, log_posterior, teacher};
use super::layers::{Projection, random_prototypes};
use super::losses::{bar_absent, contrastive_terms, other_view, warmed};
use super::optimiser::{Parameter, Rule};
use super::trainer::{Draw, Phase, epochs_for};
use super::{AskedSchedule, Batch, Encoder, Facts, Job, Method, Objective, Shared, Terms, Trained, Tuned, Unfrozen};
use crate::cluster::Rows;
use crate::config::Clusterer;
use crate::kernels::{dots, row_dots, seeded, sum_times, unit};
pub use settings::Simgcd;

impl Method for Simgcd {
    type Asked = Self;
    const POSITIVE: &[&str] = &["simgcd.teacher_start", "simgcd.teacher_end"];
    const FRACTIONS: &[&str] = &["simgcd.supervised_weight", "simgcd.teacher_warmup"];

    fn settle(_: &mut Self, finetune: &mut AskedSchedule, facts: &Facts) {
        finetune.clusterer.settle(Clusterer::Guided);
        let batch_size = finetune.batch_size.settle(128);
        finetune.lr.settle(0.1);
        finetune.epochs.settle(if facts.on_cpu { epochs_for(2000, facts.rows, batch_size).min(200) } else { 200 });
    }

    fn train(&self, job: &Job) -> Result<Trained> {
        let (shared, rows) = (job.trainer.shared, (0..job.labels.of_row.len()).collect::<Vec<_>>());
        let phase = Phase {
            name: "SimGCD",
            ingredients: job.ingredients("SimGCD", &rows).with(self).with(shared),
            labels: job.trusted,
            epochs: shared.schedule.epochs,
            lr: shared.schedule.lr,
            rule: Rule::sgd(&shared.schedule),
            draw: Draw::BalancedPairs,
        };
        let encoder = job.backbone.encoder(&Tuned::new(), Unfrozen::LastBlock, &rows, shared.views)?;
        let heads = Heads::new(self, shared, job.classes, &*encoder)?;
        let history = job.trainer.train(&phase, &*encoder, &heads)?;
        let prototypes = Rows::from_tensor(&heads.prototypes.variable)?.into_unit();
        Ok(Trained { tuned: encoder.tuned(), prototypes, absent: job.labels.absent.clone(), history })
    }
}

struct Heads<'a> {
    settings: &'a Simgcd,
    prototypes: Parameter,
    projection: Projection,
    head: Vec<Parameter>,
}

impl<'a> Heads<'a> {
    fn new(settings: &'a Simgcd, shared: &Shared, classes: usize, encoder: &dyn Encoder) -> Result<Self> {
        let (rng, lr) = (&mut seeded(shared.seed, "SimGCD"), shared.schedule.lr);
        let projection = Projection::deep(encoder.width(), rng, encoder.device())?;
        let random = random_prototypes((classes, encoder.width()), rng, encoder.device())?;
        let (prototypes, head) = (Parameter::new("prototypes", &random, lr)?, projection.parameters(lr)?);
        Ok(Self { settings, prototypes, projection, head })
    }
}

impl Objective for Heads<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        self.head.iter().chain([&self.prototypes]).collect()
    }

    fn loss(&self, &Batch { features, labels, progress, .. }: &Batch) -> Result<Terms> {
        let Simgcd { supervised_weight, entropy_weight, teacher_start, teacher_end, teacher_warmup } = *self.settings;
        let all_cosines = dots(features, &unit(&self.prototypes.variable)?)?;
        let cosines = bar_absent(&all_cosines, labels)?;
        let (log_p, rest) = (log_posterior(&all_cosines)?, 1.0 - supervised_weight);
        let teacher = teacher(&cosines, warmed(teacher_start, teacher_end, teacher_warmup, progress))?;
        let distillation = sum_times(&row_dots(&other_view(&teacher)?, &log_p)?, -1.0 / log_p.dim(0)? as f64)?;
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
        let ((own, shared), encoder) = (settled::<Simgcd>(""), blocks(2)?);
        assert_all_gradients(&encoder, &Heads::new(&own, &shared, 3, &encoder)?, &labels(&[0, 1, -1, -1, 0, -1], 2), 2)
    }

    #[cfg(feature = "cuda")]
    #[test]
    fn on_cuda_it_has_the_cpus_gradients() -> Result<()> {
        let ((own, shared), labels) = (settled::<Simgcd>(""), labels(&[0, 1, -1, -1, 0, -1], 2));
        crate::methods::testing::assert_same_on_cuda(2, &labels, 2, |encoder| {
            Ok(Box::new(Heads::new(&own, &shared, 3, encoder)?))
        })
    }
}
