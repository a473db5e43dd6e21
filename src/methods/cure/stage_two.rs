//! Stage II: a prototype for every class, rebuilt by C2P and refined with the last block on two views of all rows.

use anyhow::Result;
use candle_core::{DType, Tensor, Var};

use super::losses::{
    adjusted, class_frequencies, cross_entropy, energy_penalty, entropy_regulariser, log_posterior, self_distillation,
    semantic_energy, symmetric_kl, teacher, virtual_sampling,
};
use crate::cluster::{Clustering, Labels, clusters_to_prototypes};
use crate::config::Settings;
use crate::kernels::{matmul, seeded, unit};
use crate::methods::Encoder;
use crate::methods::sgd::Parameter;
use crate::methods::trainer::{Objective, Terms};

pub struct StageTwo<'a> {
    settings: &'a Settings,
    labels: &'a Labels,
    classes: usize,
    frequencies: Tensor,
    pub prototypes: Parameter,
}

impl<'a> StageTwo<'a> {
    pub fn new(settings: &'a Settings, labels: &'a Labels, classes: usize, encoder: &dyn Encoder) -> Result<Self> {
        let unset = Var::zeros((classes, encoder.width()), DType::F32, encoder.device())?;
        let prototypes = Parameter::new("prototypes", &unset, settings.cure.prototype_lr.settled())?;
        Ok(Self {
            settings,
            labels,
            classes,
            frequencies: class_frequencies(labels, classes, encoder.device())?,
            prototypes,
        })
    }

    fn teacher_temperature(&self, progress: f64) -> f64 {
        let cure = &self.settings.cure;
        let warmed = if progress < cure.teacher_warmup { progress / cure.teacher_warmup } else { 1.0 };
        cure.teacher_start + warmed * (cure.teacher_end - cure.teacher_start)
    }
}

impl Objective for StageTwo<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        vec![&self.prototypes]
    }

    /// C2P.
    fn begin_epoch(&self, epoch: usize, encoder: &dyn Encoder) -> Result<()> {
        let (settings, all) = (self.settings, self.labels.of_row.len());
        if !epoch.is_multiple_of(settings.cure.c2p_every.settled()) {
            return Ok(());
        }
        let count = settings.cure.c2p_images.settled().max(self.classes).min(all);
        let mut rows =
            rand::seq::index::sample(&mut seeded(settings.seed, format!("C2P {epoch}")), all, count).into_vec();
        rows.sort_unstable();
        let (features, labels) = (encoder.centre_features(&rows)?, self.labels.select(&rows));
        let clustering =
            Clustering { clusterer: settings.finetune.clusterer, count: self.classes, seed: settings.seed };
        let prototypes = clusters_to_prototypes(clustering, &features, &labels)?;
        self.prototypes.restart_at(&prototypes.to_tensor(encoder.device())?)
    }

    /// Eq. 13.
    fn loss(&self, features: &Tensor, labels: &Labels, progress: f64) -> Result<Terms> {
        let (cure, stored) = (&self.settings.cure, self.prototypes.variable.as_tensor());
        let prototypes = if cure.normalise_prototypes { unit(stored)? } else { stored.clone() };
        let cosines = matmul(features, &prototypes.t()?)?;
        let log_p = log_posterior(&cosines)?;
        let teacher = teacher(&cosines, self.teacher_temperature(progress))?;
        let distillation = self_distillation(&teacher, &adjusted(&log_p, &self.frequencies, cure.adjustment)?, labels)?;
        let entropy = entropy_regulariser(&virtual_sampling(&cosines, labels.known, cure.virtual_sampling)?)?;
        let energy = energy_penalty(&semantic_energy(stored, cure.energy_form)?, cure.energy_epsilon)?;
        Ok(vec![
            ("supervised", (cross_entropy(&log_p, labels)? * 0.5)?),
            ("distillation", (distillation * 0.5)?),
            ("consistency", (symmetric_kl(&log_p)? * cure.consistency_weight.settled())?),
            ("entropy", (entropy * cure.entropy_weight)?),
            ("energy", (energy * cure.energy_weight.settled())?),
        ])
    }
}
