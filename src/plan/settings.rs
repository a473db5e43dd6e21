//! The sections of the settings, put together.

use serde::{Deserialize, Serialize};

use crate::config::{Auto, Backbone, Cache, Cluster, DeviceChoice, Extract, Memory, Source, Split, Survey, Views};
use crate::methods::{AskedSchedule, MethodName, Sections};

/// Every setting of a run, to be changed with [`Settings::set`]. `docs/reference.md` describes each key.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    /// The number of known and new classes together.
    pub(crate) classes: Auto<usize>,
    pub(crate) seed: u32,
    pub(crate) device: Auto<DeviceChoice>,
    pub(crate) source: Source,
    pub(crate) split: Split,
    pub(crate) backbone: Backbone,
    pub(crate) extract: Extract,
    pub(crate) survey: Survey,
    pub(crate) finetune: Finetune,
    #[serde(flatten)]
    pub(crate) methods: Sections,
    pub(crate) cluster: Cluster,
    pub(crate) cache: Cache,
    pub(crate) memory: Memory,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Finetune {
    pub method: MethodName,
    pub first_block: Auto<usize>,
    pub views: Auto<Views>,
    #[serde(flatten)]
    pub schedule: AskedSchedule,
    /// The most images to train on; the others only pass through the finished model.
    pub images: Auto<usize>,
    /// Whether to train only if a trial shows no harm to classes that pose as new.
    pub trial: Auto<bool>,
}
