//! What all stages have in common.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use anyhow::Result;
use serde::Serialize;

use crate::store::{Digest, State};
use crate::tokens::Tools;

/// A part of a run, with a result of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// Each row's pretrained features.
    Extract,
    /// Training, and the features that it gives.
    Finetune,
    /// A category for each row.
    Cluster,
    /// Scores, where there is a truth.
    Evaluate,
    /// `report.html`.
    Report,
}

impl Stage {
    /// In the order in which they run.
    pub const ALL: [Self; 5] = [Self::Extract, Self::Finetune, Self::Cluster, Self::Evaluate, Self::Report];

    /// As the command spells it.
    pub fn name(self) -> &'static str {
        ["extract", "finetune", "cluster", "evaluate", "report"][self as usize]
    }
}

impl FromStr for Stage {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let names = || format!("expected one of {}", Self::ALL.map(Self::name).join(", "));
        Self::ALL.into_iter().find(|stage| stage.name() == name).ok_or_else(names)
    }
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

/// All that a stage reads. A field that is skipped in the key must follow from the others, or not bear on the result.
pub trait Inputs: Serialize {
    /// The hash of the code behind it.
    const CODE: &str;

    /// Writes the stage's files to `folder`. With `force`, nothing that it stored before is used.
    fn compute(&self, tools: &Tools, force: bool, folder: &Path) -> Result<()>;
}

/// The files that the stages before some stage have published, but for the patches, which none reads.
#[derive(Clone, Serialize)]
pub struct Earlier<'a> {
    #[serde(skip)]
    pub out: &'a Path,
    #[serde(flatten)]
    digests: BTreeMap<String, Digest>,
}

impl<'a> Earlier<'a> {
    pub fn than(stage: Stage, state: &State, out: &'a Path) -> Self {
        let digest = |earlier: &Stage| {
            let files = state.stages.get(earlier.name()).into_iter().flat_map(|record| &record.files);
            (
                format!("{earlier}'s result"),
                Digest::of_value(&Vec::from_iter(files.filter(|file| !file.0.starts_with("patches/")))),
            )
        };
        Self { out, digests: Stage::ALL[..stage as usize].iter().map(digest).collect() }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.out.join(name)
    }
}
