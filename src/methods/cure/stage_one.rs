//! Stage I: the known classes' prototypes and the backbone learn from the labelled rows.

use anyhow::Result;

use super::losses::{alignment, contrastive_alignment, cross_entropy, energy_penalty, log_posterior, semantic_energy};
use super::settings::{Alignment, Cure, PrototypeStart};
use crate::cluster::{Labels, centroids};
use crate::kernels::{dots, seeded, unit};
use crate::methods::layers::{Projection, START_LENGTH, random_prototypes};
use crate::methods::optimiser::Parameter;
use crate::methods::{Batch, Encoder, Objective, Terms};

pub struct StageOne<'a> {
    settings: &'a Cure,
    labels: &'a Labels,
    prototypes: Parameter,
    /// Eq. 5's Phi, and its parameters.
    projection: Projection,
    head: Vec<Parameter>,
}

impl<'a> StageOne<'a> {
    pub fn new(cure: &'a Cure, seed: u32, labels: &'a Labels, encoder: &dyn Encoder) -> Result<Self> {
        let (width, device, rng) = (encoder.width(), encoder.device(), &mut seeded(seed, "stage I"));
        let widths = match cure.tune_alignment {
            Alignment::Linear => &[width, 256][..],
            Alignment::Mlp => &[width, 2048, 256],
            Alignment::None => &[],
        };
        let projection = Projection::new(widths, rng, device)?;
        let head = projection.parameters(cure.tune_head_lr)?;
        let random = random_prototypes((labels.known, width), rng, device)?;
        Ok(Self {
            settings: cure,
            labels,
            prototypes: Parameter::new("prototypes", &random, cure.tune_head_lr)?,
            projection,
            head,
        })
    }
}

impl Objective for StageOne<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        self.head.iter().chain([&self.prototypes]).collect()
    }

    fn begin_epoch(&self, epoch: usize, encoder: &dyn Encoder) -> Result<()> {
        if epoch > 0 || self.settings.tune_prototypes == PrototypeStart::Random {
            return Ok(());
        }
        let features = encoder.centre_features(&(0..self.labels.of_row.len()).collect::<Vec<_>>())?;
        let means = centroids(&features, self.labels.labelled(), self.labels.known);
        self.prototypes.restart_at(&(means.to_tensor(encoder.device())? * START_LENGTH)?)
    }

    /// Eq. 8.
    fn loss(&self, &Batch { features, labels, .. }: &Batch) -> Result<Terms> {
        let (cure, prototypes) = (self.settings, unit(&self.prototypes.variable)?);
        let energy = energy_penalty(&semantic_energy(&prototypes, cure.energy_form)?, cure.energy_epsilon)?;
        let mut terms = vec![
            ("supervised", 1.0, cross_entropy(&log_posterior(&dots(features, &prototypes)?)?, labels)?),
            ("energy", cure.tune_energy_weight, energy),
        ];
        let align = match cure.tune_alignment {
            Alignment::Linear => contrastive_alignment,
            Alignment::Mlp => alignment,
            Alignment::None => return Ok(terms),
        };
        let z = self.projection.of_features(features)?;
        let own_prototypes = self.projection.forward(&prototypes)?.index_select(&labels.classes, 0)?;
        terms.push(("alignment", 1.0, align(&z, &own_prototypes, labels, cure.tune_alpha)?));
        Ok(terms)
    }
}
