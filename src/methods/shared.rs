//! The settings that all methods read.
//!
//! A section that may hold `"auto"` is generic over those values. With its default parameters it holds none.

use serde::{Deserialize, Serialize};

use crate::config::{AbsentRule, Auto, Clusterer, Views};

/// The keys of `finetune` whose defaults are a method's. The first three are of its last phase.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Schedule<Count = usize, Rate = f64, Choice = Clusterer> {
    pub epochs: Count,
    pub batch_size: Count,
    pub lr: Rate,
    pub momentum: f64,
    pub weight_decay: f64,
    pub clusterer: Choice,
}

pub type AskedSchedule = Schedule<Auto<usize>, Auto<f64>, Auto<Clusterer>>;

impl Default for AskedSchedule {
    fn default() -> Self {
        let (epochs, batch_size, lr, clusterer) = Default::default();
        Self { epochs, batch_size, lr, momentum: 0.9, weight_decay: 5e-5, clusterer }
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Shared {
    pub seed: u32,
    #[serde(rename = "finetune")]
    pub schedule: Schedule,
    #[serde(rename = "finetune.first_block")]
    pub first_block: usize,
    #[serde(rename = "finetune.views")]
    pub views: Views,
    #[serde(rename = "survey.absent")]
    pub absent: AbsentRule,
}

/// What `"auto"` may depend on.
pub struct Facts {
    /// Rows to train on, and how many of them are labelled.
    pub rows: usize,
    pub labelled: usize,
    /// False for embeddings.
    pub has_images: bool,
    pub tunes_one_block: bool,
    pub on_cpu: bool,
}
