//! Typed settings: their defaults, and how a pipeline file and `--set` override them.

mod check;
mod cure;
mod load;
mod values;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use cure::{Adjustment, Alignment, Cure, Energy, PrototypeStart};
pub use load::flatten;
pub use values::{Auto, ByteSize, ClassList, DeviceChoice, LabelDepth, spelling};

/// Every setting of a run. `docs/settings.md` describes each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Settings {
    /// The number of known and new classes together.
    pub classes: Auto<usize>,
    pub seed: u32,
    pub device: Auto<DeviceChoice>,
    pub source: Source,
    pub split: Split,
    pub backbone: Backbone,
    pub extract: Extract,
    pub finetune: Finetune,
    pub cure: Cure,
    pub cluster: Cluster,
    pub cache: Cache,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Source {
    pub path: PathBuf,
    /// A table of file names and labels, in place of folder names or a `label` column.
    pub labels: PathBuf,
    pub label_depth: Auto<LabelDepth>,
    /// Of a folder of Parquet files, read only those whose names start with this.
    pub prefix: String,
    pub columns: Columns,
}

/// What a table calls each of its columns.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Columns {
    pub id: String,
    pub image: String,
    pub embedding: String,
    pub label: String,
    pub truth: String,
}

impl Default for Columns {
    fn default() -> Self {
        let [id, image, embedding, label, truth] = ["id", "image", "embedding", "label", "truth"].map(String::from);
        Self { id, image, embedding, label, truth }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Split {
    pub protocol: Protocol,
    pub seed: u32,
    pub known: Auto<ClassList>,
    pub labelled_share: f64,
}

impl Default for Split {
    fn default() -> Self {
        Self { protocol: Protocol::None, seed: 0, known: Auto::Auto, labelled_share: 0.5 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    None,
    Gcd,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Backbone {
    /// A built-in name, a hub id or a local folder.
    pub model: String,
}

impl Default for Backbone {
    fn default() -> Self {
        Self { model: "dino-vitb16".into() }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Extract {
    pub patches: Patches,
    pub fit: Fit,
    pub precision: Auto<Precision>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Patches {
    #[default]
    Pooled,
    Full,
    None,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    #[default]
    Crop,
    Pad,
}

/// The arithmetic of the frozen blocks. What is trained stays in f32.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Precision {
    F32,
    F16,
    Bf16,
    Int8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Finetune {
    pub method: Method,
    pub first_block: Auto<usize>,
    pub views: Auto<usize>,
    pub epochs: Auto<usize>,
    pub batch_size: Auto<usize>,
    pub lr: Auto<f64>,
    pub momentum: f64,
    pub weight_decay: f64,
    /// The most images to train on; the others only pass through the finished model.
    pub images: Auto<usize>,
    pub clusterer: Clusterer,
}

impl Default for Finetune {
    fn default() -> Self {
        Self {
            method: Method::Cure,
            first_block: Auto::Auto,
            views: Auto::Auto,
            epochs: Auto::Auto,
            batch_size: Auto::Auto,
            lr: Auto::Auto,
            momentum: 0.9,
            weight_decay: 5e-5,
            images: Auto::Auto,
            clusterer: Clusterer::Ward,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Cure,
    None,
}

/// An algorithm that partitions embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clusterer {
    Ward,
    Kmeans,
    SemiKmeans,
    Gmm,
    Spectral,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub method: Auto<ClusterMethod>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterMethod {
    Prototypes,
    C2p,
    Ward,
    Kmeans,
    SemiKmeans,
    Gmm,
    Spectral,
}

impl ClusterMethod {
    /// The algorithm behind this method, unless it takes the trained prototypes.
    pub fn clusterer(self) -> Option<Clusterer> {
        match self {
            Self::Prototypes => None,
            Self::C2p | Self::Ward => Some(Clusterer::Ward),
            Self::Kmeans => Some(Clusterer::Kmeans),
            Self::SemiKmeans => Some(Clusterer::SemiKmeans),
            Self::Gmm => Some(Clusterer::Gmm),
            Self::Spectral => Some(Clusterer::Spectral),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cache {
    pub max_size: Auto<ByteSize>,
}
