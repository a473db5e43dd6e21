//! The sections of the settings that no method owns, and the types of their values.

mod keys;
mod values;

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

pub use keys::{flatten, read_toml};
pub use values::{Auto, ByteSize, ClassList, DeviceChoice, LabelDepth, Views, spelling};

/// Matching names to clusters takes memory of the square of this.
pub const MOST_CLASSES: usize = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Source {
    pub path: PathBuf,
    /// A table of file names and labels, in place of folder names or a `label` column.
    pub labels: PathBuf,
    pub label_depth: Auto<LabelDepth>,
    /// Of a folder, read only this split, or the files whose names start with this.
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
pub struct Columns {
    pub id: String,
    pub image: String,
    pub embedding: String,
    pub label: String,
    pub truth: String,
}

impl Columns {
    /// As `image` or `embedding`, whichever column has a usual name.
    pub const AUTO: &str = "auto";
}

impl Default for Columns {
    fn default() -> Self {
        let [id, image, embedding, label, truth] = ["id", Self::AUTO, Self::AUTO, "label", "truth"].map(String::from);
        Self { id, image, embedding, label, truth }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
pub struct Extract {
    pub patches: Patches,
    pub fit: Auto<Fit>,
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

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fit {
    Crop,
    Pad,
    Stretch,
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
pub struct Cluster {
    pub method: Auto<ClusterMethod>,
    /// A coarser or finer count than the one that was trained.
    pub classes: Auto<usize>,
    /// The most rows to cluster; the others go to the nearest centroid.
    pub rows: Auto<usize>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
#[serde(
    expecting = "expected `prototypes`, `c2p`, `guided`, `ward`, `semi-ward`, `kmeans`, `semi-kmeans`, `gmm` or `spectral`"
)]
pub enum ClusterMethod {
    /// The nearest trained prototype.
    Prototypes,
    /// The nearest centroid of Ward's clusters.
    C2p,
    #[serde(untagged)]
    By(Clusterer),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cache {
    pub max_size: Auto<ByteSize>,
}

/// What a run on a GPU may use for its tokens.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Memory {
    pub gpu: Auto<ByteSize>,
    /// For the part of a bank that the GPU has no room for.
    pub host: Auto<ByteSize>,
    /// Of each value in the bank: 16 or 8.
    pub bits: Auto<usize>,
}
