//! Stage II: a prototype for every class, rebuilt by C2P and refined with the last block on two views of all rows.

use anyhow::Result;
use candle_core::{DType, Tensor, Var};
use rand::RngExt as _;
use rand::seq::IndexedRandom;

use super::Cure;
use super::losses::{
    adjusted, class_frequencies, cross_entropy, energy_penalty, entropy_regulariser, log_posterior, self_distillation,
    semantic_energy, symmetric_kl, teacher, virtual_sampling,
};
use crate::cluster::{
    Clustering, Labels, Metric, Rows, choose_prototypes, guiding_neighbours, neighbour_count, ordered_centroids,
};
use crate::kernels::{Rng, dots, seeded, unit};
use crate::methods::layers::Projection;
use crate::methods::losses::{bar_absent, contrastive_terms, warmed};
use crate::methods::optimiser::Parameter;
use crate::methods::{Batch, Encoder, Objective, Shared, Terms};

/// C2P is given at least this many rows for each class.
const SMALLEST_SAMPLE: usize = 10;
/// Of the contrastive terms, as in SimGCD.
const SUPERVISED_SHARE: f64 = 0.35;

pub struct StageTwo<'a> {
    cure: &'a Cure,
    shared: &'a Shared,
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
    pub fn new(
        cure: &'a Cure,
        shared: &'a Shared,
        labels: &'a Labels,
        classes: usize,
        encoder: &dyn Encoder,
    ) -> Result<Self> {
        let unset = Var::zeros((classes, encoder.width()), DType::F32, encoder.device())?;
        let prototypes = Parameter::new("prototypes", &unset, cure.prototype_lr)?;
        let mut projection = None;
        if cure.contrastive_weight > 0.0 {
            let head = Projection::deep(encoder.width(), &mut seeded(shared.seed, "stage II"), encoder.device())?;
            let own = head.parameters(shared.schedule.lr)?;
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
            cure,
            shared,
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
        if self.labels.of_row[row].is_some() || !rng.random_bool(self.cure.neighbour_share) {
            return Ok(None);
        }
        Ok(self.neighbours.get(row)?.to_vec1::<u32>()?.choose(rng).map(|&other| other as usize))
    }

    /// C2P.
    fn begin_epoch(&self, epoch: usize, encoder: &dyn Encoder) -> Result<()> {
        let (cure, shared, all) = (self.cure, self.shared, self.labels.of_row.len());
        if !epoch.is_multiple_of(cure.c2p_every) {
            return Ok(());
        }
        let count = cure.c2p_images.max(SMALLEST_SAMPLE * self.classes).min(all);
        let rows = self.labels.sample(count, &mut seeded(shared.seed, format!("C2P {epoch}")));
        let (features, labels) = (encoder.centre_features(&rows)?, self.labels.select(&rows));
        let (clusterer, device) = (shared.schedule.clusterer, encoder.device());
        let clustering = Clustering { clusterer, count: self.classes, seed: shared.seed, device };
        let measured = clustering.metric(&features, &labels).map(|metric| metric.apply(&features));
        let mut neighbours = None;
        if cure.neighbour_share > 0.0 {
            let search = |points: &Rows| guiding_neighbours(points, self.labels, self.classes, device);
            let measure = |points: &Rows| Metric::fit(points, self.labels).apply(points);
            let lists = match &measured {
                Some(points) if count == all => search(points)?,
                None if count == all => search(&measure(&features))?,
                _ => search(&measure(&encoder.centre_features(&Vec::from_iter(0..all))?))?,
            };
            let flat = lists.iter().flatten().map(|&row| row as u32).collect();
            self.neighbours.set(&Tensor::from_vec(flat, self.neighbours.shape(), self.neighbours.device())?)?;
            neighbours = (count == all).then_some(lists);
        }
        let clusters = clustering.partition_among(neighbours, measured.as_ref().unwrap_or(&features), &labels)?;
        let prototypes = ordered_centroids(&features, &labels, &clusters, self.classes)?;
        let mut sizes = vec![1f32; self.classes];
        for choice in choose_prototypes(&features, &prototypes, &labels.absent, |row| labels.of_row[row]) {
            sizes[choice.prototype] += 1.0;
        }
        let sizes = Tensor::new(sizes, encoder.device())?.powf(cure.prior_power)?;
        self.sizes.set(&sizes.broadcast_div(&sizes.mean_all()?)?)?;
        self.prototypes.restart_at(&prototypes.to_tensor(encoder.device())?)
    }

    /// Eq. 13.
    fn loss(&self, &Batch { features, labels, progress, .. }: &Batch) -> Result<Terms> {
        let (cure, stored) = (self.cure, self.prototypes.variable.as_tensor());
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
            ("consistency", cure.consistency_weight, symmetric_kl(&log_p)?),
            ("entropy", cure.entropy_weight, entropy),
        ];
        if cure.energy_weight > 0.0 {
            let energy = energy_penalty(&semantic_energy(stored, cure.energy_form)?, cure.energy_epsilon)?;
            terms.push(("energy", cure.energy_weight, energy));
        }
        if let Some((projection, _)) = &self.projection {
            let [by_class, by_image] = contrastive_terms(&projection.of_features(features)?, labels)?;
            let both = ((by_class * SUPERVISED_SHARE)? + (by_image * (1.0 - SUPERVISED_SHARE))?)?;
            terms.push(("contrastive", cure.contrastive_weight, both));
        }
        Ok(terms)
    }
}
