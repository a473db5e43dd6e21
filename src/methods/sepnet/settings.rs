//! SEPNet's own settings. `docs/methods.md` lists them beside the paper's.

use serde::{Deserialize, Serialize};

use crate::config::Auto;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sepnet<Count = usize, Rate = f64> {
    pub pretrain_epochs: Count,
    pub pretrain_lr: Rate,
    /// AdamW's, in both phases.
    pub weight_decay: f64,
    pub memory_momentum: f64,
    pub quantile: f64,
    pub refine_epochs: usize,
    pub update: PrototypeUpdate,
    pub pcl_weight: f64,
    pub labelled_weight: f64,
    pub peb_weight: Rate,
    pub peb_on: Balanced,
    /// How many images of a batch go through the whole last block for their patches.
    pub peb_images: Count,
    pub uniformity_weight: f64,
    pub ce_weight: f64,
}

pub type Asked = Sepnet<Auto<usize>, Auto<f64>>;

impl Default for Asked {
    fn default() -> Self {
        Self {
            pretrain_epochs: Auto::Auto,
            pretrain_lr: Auto::Auto,
            weight_decay: 0.01,
            memory_momentum: 0.95,
            quantile: 0.75,
            refine_epochs: 5,
            update: PrototypeUpdate::Ranks,
            pcl_weight: 0.3,
            labelled_weight: 8.0,
            peb_weight: Auto::Auto,
            peb_on: Balanced::Patches,
            peb_images: Auto::Auto,
            uniformity_weight: 1.3,
            ce_weight: 0.1,
        }
    }
}

/// When a new clustering replaces the unlabelled prototypes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum PrototypeUpdate {
    /// When it is tighter by Eq. 5.
    Ranks,
    Always,
    Never,
}

/// Whose distributions over the prototypes Eq. 7 balances.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Balanced {
    Patches,
    Cls,
}
