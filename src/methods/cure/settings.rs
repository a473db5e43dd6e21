//! CURE's own settings. The paper, its authors' code and the defaults differ; `docs/methods.md` lists all three.

use serde::{Deserialize, Serialize};

use crate::config::Auto;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cure<Count = usize, Rate = f64> {
    pub energy_form: Energy,
    pub energy_epsilon: f64,
    /// Stage I's settings all start with `tune_`.
    pub tune_epochs: Count,
    pub tune_lr: f64,
    pub tune_head_lr: f64,
    pub tune_prototypes: PrototypeStart,
    pub tune_alignment: Alignment,
    pub tune_alpha: f64,
    pub tune_energy_weight: f64,
    pub normalise_prototypes: bool,
    pub prototype_lr: Rate,
    pub adjustment: Adjustment,
    pub teacher_start: f64,
    pub teacher_end: f64,
    pub teacher_warmup: f64,
    pub consistency_weight: Rate,
    /// Of SimGCD's contrastive terms in stage II, which the paper does without.
    pub contrastive_weight: f64,
    /// How often an image's second view is of one of its nearest neighbours.
    pub neighbour_share: Rate,
    pub entropy_weight: f64,
    /// The entropy term aims at the clusters' sizes to this power; 0 is the paper's equal sizes.
    pub prior_power: f64,
    pub energy_weight: Rate,
    pub virtual_sampling: f64,
    pub c2p_every: Count,
    pub c2p_images: Count,
}

pub type Asked = Cure<Auto<usize>, Auto<f64>>;

impl Default for Asked {
    fn default() -> Self {
        Self {
            energy_form: Energy::Mean,
            energy_epsilon: 0.9,
            tune_epochs: Auto::Auto,
            tune_lr: 0.005,
            tune_head_lr: 0.01,
            tune_prototypes: PrototypeStart::Means,
            tune_alignment: Alignment::Linear,
            tune_alpha: 0.35,
            tune_energy_weight: 1.0,
            normalise_prototypes: true,
            prototype_lr: Auto::Auto,
            adjustment: Adjustment::Probabilities,
            teacher_start: 0.07,
            teacher_end: 0.04,
            teacher_warmup: 0.15,
            consistency_weight: Auto::Auto,
            contrastive_weight: 0.0,
            neighbour_share: Auto::Auto,
            entropy_weight: 1.0,
            prior_power: 0.5,
            energy_weight: Auto::Auto,
            virtual_sampling: 1.2,
            c2p_every: Auto::Auto,
            c2p_images: Auto::Auto,
        }
    }
}

/// How Eq. 1 adds up the pairs of prototypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Energy {
    Mean,
    Sum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PrototypeStart {
    Means,
    Random,
}

/// The form of Eq. 5 to 7: the authors' code (`Linear`) or the paper (`Mlp`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Alignment {
    Linear,
    Mlp,
    None,
}

/// Where Eq. 10 adds the class frequencies.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Adjustment {
    Probabilities,
    Logits,
    None,
}
