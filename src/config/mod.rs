//! Typed settings: their defaults, and how a pipeline file and `--set` override them.

mod check;
mod cure;
mod load;
mod sepnet;
mod simgcd;
mod values;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use check::MOST_CLASSES;
pub use cure::{Adjustment, Alignment, Cure, Energy, PrototypeStart};
pub use load::{flatten, read_toml};
pub use sepnet::{Balanced, PrototypeUpdate, Sepnet};
pub use simgcd::Simgcd;
pub use values::{Auto, ByteSize, ClassList, DeviceChoice, LabelDepth, Views, spelling};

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
    pub survey: Survey,
    pub finetune: Finetune,
    pub cure: Cure,
    pub sepnet: Sepnet,
    pub simgcd: Simgcd,
    pub cluster: Cluster,
    pub cache: Cache,
    pub memory: Memory,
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
    /// A second source, scored with the finished model and never trained on, or [`Source::OWN_TEST`].
    pub test: PathBuf,
    pub columns: Columns,
}

impl Source {
    /// As `test`, the test split that came with the source.
    pub const OWN_TEST: &str = "official";

    /// Whether `test` is a path.
    pub fn names_a_test(&self) -> bool {
        !self.test.as_os_str().is_empty() && self.test.as_os_str() != Self::OWN_TEST
    }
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
    /// Those of the known classes that are labelled throughout, under the universal protocol.
    pub private: Auto<ClassList>,
    /// Whether a count takes classes in a drawn order, and not in the sorted one.
    pub shuffle: bool,
    pub labelled_share: f64,
}

impl Default for Split {
    fn default() -> Self {
        Self {
            protocol: Protocol::None,
            seed: 0,
            known: Auto::Auto,
            private: Auto::Auto,
            shuffle: false,
            labelled_share: 0.5,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Protocol {
    None,
    Gcd,
    Universal,
}

/// What is found out from the pretrained features, before training.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Survey {
    pub count: Estimator,
    pub absent: Auto<AbsentRule>,
}

/// How `classes = "auto"` is estimated.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Estimator {
    #[default]
    HeldOut,
    Vaze,
    Dtc,
}

/// How to find the known classes that do not occur among the unlabelled rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum AbsentRule {
    Neighbours,
    /// SEPNet's Eq. 4.
    Quantile,
    None,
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

/// The arithmetic of the frozen blocks. What trains has weights in f32.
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
    pub views: Auto<Views>,
    pub epochs: Auto<usize>,
    pub batch_size: Auto<usize>,
    pub lr: Auto<f64>,
    pub momentum: f64,
    pub weight_decay: f64,
    /// The most images to train on; the others only pass through the finished model.
    pub images: Auto<usize>,
    pub clusterer: Auto<Clusterer>,
    /// Whether to train only if a trial shows no harm to classes that pose as new.
    pub trial: Auto<bool>,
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
            clusterer: Auto::Auto,
            trial: Auto::Auto,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    Cure,
    Sepnet,
    Simgcd,
    None,
}

/// An algorithm that partitions embeddings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Clusterer {
    Guided,
    Ward,
    SemiWard,
    Kmeans,
    SemiKmeans,
    Gmm,
    Spectral,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cluster {
    pub method: Auto<ClusterMethod>,
    /// A coarser or finer count than the one that was trained.
    pub classes: Auto<usize>,
    /// The most rows to cluster; the others go to the nearest centroid.
    pub rows: Auto<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ClusterMethod {
    Prototypes,
    Guided,
    C2p,
    Ward,
    SemiWard,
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
            Self::Guided => Some(Clusterer::Guided),
            Self::C2p | Self::Ward => Some(Clusterer::Ward),
            Self::SemiWard => Some(Clusterer::SemiWard),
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

/// What a run on a GPU may use for its tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub gpu: Auto<ByteSize>,
    /// For the part of a bank that the GPU has no room for.
    pub host: Auto<ByteSize>,
    /// Of each value in the bank: 16 or 8.
    pub bits: Auto<usize>,
}
