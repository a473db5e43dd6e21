//! Stage II: a prototype for every class, rebuilt by C2P and refined with the last block on two views of all rows.

use anyhow::Result;
use candle_core::{DType, Tensor, Var};
use rand::Rng as _;
use rand::seq::IndexedRandom;

use super::losses::{
    adjusted, class_frequencies, cross_entropy, energy_penalty, entropy_regulariser, log_posterior, self_distillation,
    semantic_energy, symmetric_kl, teacher, virtual_sampling,
};
use crate::cluster::{
    Clustering, Labels, Metric, choose_prototypes, clusters_to_prototypes, distinct_neighbours, neighbour_count,
};
use crate::config::{Settings, Simgcd};
use crate::kernels::{Rng, dots, seeded, unit};
use crate::methods::Objective;
use crate::methods::layers::Projection;
use crate::methods::losses::{bar_absent, warmed};
use crate::methods::optimiser::Parameter;
use crate::methods::simgcd::contrastive_terms;
use crate::methods::{Batch, Encoder, Terms};

/// C2P is given at least this many rows for each class.
const SMALLEST_SAMPLE: usize = 10;

pub struct StageTwo<'a> {
    settings: &'a Settings,
    labels: &'a Labels,
    classes: usize,
    frequencies: Tensor,
    pub prototypes: Parameter,
    /// What the entropy term aims at: each class's size at the last C2P, over their mean.
    sizes: Var,
    /// Each row's nearest neighbours at the last C2P, if they serve as views.
    neighbours: Var,
    /// For the contrastive terms, if they are on.
    projection: Option<(Projection, Vec<Parameter>)>,
}

impl<'a> StageTwo<'a> {
    pub fn new(settings: &'a Settings, labels: &'a Labels, classes: usize, encoder: &dyn Encoder) -> Result<Self> {
        let unset = Var::zeros((classes, encoder.width()), DType::F32, encoder.device())?;
        let prototypes = Parameter::new("prototypes", &unset, settings.cure.prototype_lr.settled())?;
        let mut projection = None;
        if settings.cure.contrastive_weight > 0.0 {
            let head = Projection::deep(encoder.width(), &mut seeded(settings.seed, "stage II"), encoder.device())?;
            let own = head.parameters(settings.finetune.lr.settled())?;
            projection = Some((head, own));
        }
        Ok(Self {
            sizes: Var::ones(classes, DType::F32, encoder.device())?,
            neighbours: Var::zeros(
                (labels.of_row.len(), neighbour_count(labels.of_row.len(), classes)),
                DType::U32,
                &candle_core::Device::Cpu,
            )?,
            projection,
            settings,
            labels,
            classes,
            frequencies: class_frequencies(labels, classes, encoder.device())?,
            prototypes,
        })
    }
}

impl Objective for StageTwo<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        self.projection.iter().flat_map(|(_, own)| own).chain([&self.prototypes]).collect()
    }

    fn state(&self) -> Vec<(String, Var)> {
        vec![("sizes".into(), self.sizes.clone()), ("neighbours".into(), self.neighbours.clone())]
    }

    fn partner(&self, row: usize, rng: &mut Rng) -> Result<Option<usize>> {
        if self.labels.of_row[row].is_some() || !rng.random_bool(self.settings.cure.neighbour_share.settled()) {
            return Ok(None);
        }
        Ok(self.neighbours.get(row)?.to_vec1::<u32>()?.choose(rng).map(|&other| other as usize))
    }

    /// C2P.
    fn begin_epoch(&self, epoch: usize, encoder: &dyn Encoder) -> Result<()> {
        let (settings, all) = (self.settings, self.labels.of_row.len());
        if !epoch.is_multiple_of(settings.cure.c2p_every.settled()) {
            return Ok(());
        }
        let count = settings.cure.c2p_images.settled().max(SMALLEST_SAMPLE * self.classes).min(all);
        let rows = self.labels.sample(count, &mut seeded(settings.seed, format!("C2P {epoch}")));
        let (features, labels) = (encoder.centre_features(&rows)?, self.labels.select(&rows));
        let (clusterer, device) = (settings.finetune.clusterer.settled(), encoder.device());
        let clustering = Clustering { clusterer, count: self.classes, seed: settings.seed, device };
        let prototypes = clusters_to_prototypes(clustering, &features, &labels)?;
        if settings.cure.neighbour_share.settled() > 0.0 {
            let points =
                if count == all { features.clone() } else { encoder.centre_features(&(0..all).collect::<Vec<_>>())? };
            let lists = distinct_neighbours(
                &Metric::fit(&points, self.labels).apply(&points),
                self.labels,
                self.neighbours.dim(1)?,
                device,
            )?;
            let flat = lists.into_iter().flatten().map(|row| row as u32).collect();
            self.neighbours.set(&Tensor::from_vec(flat, self.neighbours.shape(), self.neighbours.device())?)?;
        }
        let mut sizes = vec![1f32; self.classes];
        for choice in choose_prototypes(&features, &prototypes, &labels.absent, |row| labels.of_row[row]) {
            sizes[choice.prototype] += 1.0;
        }
        let sizes = Tensor::new(sizes, encoder.device())?.powf(settings.cure.prior_power)?;
        self.sizes.set(&sizes.broadcast_div(&sizes.mean_all()?)?)?;
        self.prototypes.restart_at(&prototypes.to_tensor(encoder.device())?)
    }

    /// Eq. 13.
    fn loss(&self, &Batch { features, labels, progress, .. }: &Batch) -> Result<Terms> {
        let (cure, stored) = (&self.settings.cure, self.prototypes.variable.as_tensor());
        let prototypes = if cure.normalise_prototypes { unit(stored)? } else { stored.clone() };
        let all_cosines = dots(features, &prototypes)?;
        let (log_p, cosines) = (log_posterior(&all_cosines)?, bar_absent(&all_cosines, labels)?);
        let teacher = teacher(&cosines, warmed(cure.teacher_start, cure.teacher_end, cure.teacher_warmup, progress))?;
        let distillation = self_distillation(&teacher, &adjusted(&log_p, &self.frequencies, cure.adjustment)?, labels)?;
        let logits = virtual_sampling(&cosines, self.labels.known, cure.virtual_sampling)?;
        let entropy = entropy_regulariser(&logits, Some(&self.sizes.as_detached_tensor()))?;
        let mut terms = vec![
            ("supervised", 0.5, cross_entropy(&log_p, labels)?),
            ("distillation", 0.5, distillation),
            ("consistency", cure.consistency_weight.settled(), symmetric_kl(&log_p)?),
            ("entropy", cure.entropy_weight, entropy),
        ];
        if cure.energy_weight.settled() > 0.0 {
            let energy = energy_penalty(&semantic_energy(stored, cure.energy_form)?, cure.energy_epsilon)?;
            terms.push(("energy", cure.energy_weight.settled(), energy));
        }
        if let Some((projection, _)) = &self.projection {
            let [by_class, by_image] = contrastive_terms(&projection.of_features(features)?, labels)?;
            let share = Simgcd::default().supervised_weight;
            let both = ((by_class * share)? + (by_image * (1.0 - share))?)?;
            terms.push(("contrastive", cure.contrastive_weight, both));
        }
        Ok(terms)
    }
}
