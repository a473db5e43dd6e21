//! The files of a run's `model/` folder besides its weights.

use std::path::Path;

use anyhow::{Context, Result};
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};

use crate::cluster::survey::{Calibration, Trial};
use crate::cluster::{Choice, Metric, Rows};
use crate::config::{Fit, Precision};
use crate::store::read_json;

pub const INPUT: &str = "model/input.json";
pub const ADAPTER: &str = "model/adapter.safetensors";
pub const TRAINED_PROTOTYPES: &str = "model/trained_prototypes.safetensors";
/// The places, among the sorted known classes, of those that training took for absent.
pub const TRAINED_ABSENT: &str = "model/trained_absent.json";
/// The verdict of the trial, if there was one.
pub const TRIAL: &str = "model/trial.json";
/// What an embedding goes through before it meets the prototypes, if `cluster` had a metric of its own.
pub const METRIC: &str = "model/metric.safetensors";
/// One row for each category, in the order of [`CATEGORIES`].
pub const PROTOTYPES: &str = "model/prototypes.safetensors";
pub const CATEGORIES: &str = "model/categories.json";
const TENSOR: &str = "prototypes";

/// What the model takes, and how it was prepared.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Input {
    Images { fit: Fit, precision: Precision },
    Embeddings,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Known,
    New,
    /// A known class that no unlabelled row was given.
    Absent,
}

#[derive(Serialize, Deserialize)]
pub struct Category {
    pub category: String,
    pub kind: Kind,
    pub labelled: usize,
    pub unlabelled: usize,
    /// Of a new category.
    pub nearest_known: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Categories {
    /// A row whose cosine to its nearest prototype is under this is unlike every category.
    pub outlier_below: f32,
    pub categories: Vec<Category>,
    pub calibration: Option<Calibration>,
    /// The mean calibrated confidence of the unlabelled rows.
    pub estimated_accuracy: Option<f64>,
}

impl Categories {
    pub fn read(out: &Path) -> Result<Self> {
        read_json(&out.join(CATEGORIES))
    }

    pub fn is_new(&self, choice: &Choice) -> bool {
        self.categories[choice.prototype].kind == Kind::New
    }

    pub fn confidence(&self, choice: &Choice) -> f32 {
        self.calibration.as_ref().map_or(choice.probability, |calibration| calibration.confidence(choice.margin))
    }
}

/// None if the run had no trial.
pub fn read_trial(out: &Path) -> Result<Option<Trial>> {
    let path = out.join(TRIAL);
    path.exists().then(|| read_json(&path)).transpose()
}

pub fn save_prototypes(path: &Path, prototypes: &Rows) -> Result<()> {
    Ok(prototypes.to_tensor(&Device::Cpu)?.save_safetensors(TENSOR, path)?)
}

pub fn load_prototypes(path: &Path) -> Result<Rows> {
    // SAFETY: the file is read-only, and is copied out at once.
    Ok(Rows::from_tensor(
        &unsafe { candle_core::safetensors::MmapedSafetensors::new(path) }?.load(TENSOR, &Device::Cpu)?,
    )?)
}

pub fn save_metric(path: &Path, metric: &Metric) -> Result<()> {
    let tensors =
        [("mean", Tensor::new(&metric.mean[..], &Device::Cpu)?), ("map", metric.map.to_tensor(&Device::Cpu)?)];
    Ok(candle_core::safetensors::save(&tensors.into(), path)?)
}

/// None if there is no such file.
pub fn load_metric(path: &Path) -> Result<Option<Metric>> {
    if !path.exists() {
        return Ok(None);
    }
    let tensors = candle_core::safetensors::load(path, &Device::Cpu)?;
    let tensor = |name| tensors.get(name).with_context(|| format!("{} has no {name}", path.display()));
    Ok(Some(Metric { mean: tensor("mean")?.to_vec1()?, map: Rows::from_tensor(tensor("map")?)? }))
}

pub fn under(metric: Option<&Metric>, points: Rows) -> Rows {
    metric.map(|metric| metric.apply(&points)).unwrap_or(points)
}
