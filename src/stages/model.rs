//! The files of a run's `model/` folder besides its weights.

use std::path::Path;

use anyhow::Result;
use candle_core::Device;
use serde::{Deserialize, Serialize};

use crate::cluster::Rows;
use crate::config::{Fit, Precision};
use crate::store::read_json;

pub const INPUT: &str = "model/input.json";
pub const ADAPTER: &str = "model/adapter.safetensors";
pub const TRAINED_PROTOTYPES: &str = "model/trained_prototypes.safetensors";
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
}

impl Categories {
    pub fn read(out: &Path) -> Result<Self> {
        read_json(&out.join(CATEGORIES))
    }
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
