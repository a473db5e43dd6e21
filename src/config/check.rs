//! The ranges that settings must lie in, whatever the data.

use anyhow::{Result, ensure};

use super::{AbsentRule, Auto, ClusterMethod, Method, Settings, flatten};

/// Matching names to clusters takes memory of the square of this.
pub const MOST_CLASSES: usize = 10_000;

const POSITIVE: &[&str] = &[
    "classes",
    "finetune.epochs",
    "finetune.lr",
    "cure.teacher_start",
    "cure.teacher_end",
    "cure.virtual_sampling",
    "cure.c2p_every",
    "cure.c2p_images",
    "sepnet.quantile",
    "sepnet.peb_images",
    "simgcd.teacher_start",
    "simgcd.teacher_end",
    "cluster.classes",
    "split.labelled_share",
];
const AT_LEAST_TWO: &[&str] = &["finetune.views", "finetune.batch_size", "finetune.images", "cluster.rows"];
const FRACTIONS: &[&str] = &[
    "split.labelled_share",
    "finetune.momentum",
    "cure.tune_alpha",
    "cure.teacher_warmup",
    "cure.prior_power",
    "cure.neighbour_share",
    "sepnet.memory_momentum",
    "sepnet.quantile",
    "simgcd.supervised_weight",
    "simgcd.teacher_warmup",
];

impl Settings {
    pub fn check(&self) -> Result<()> {
        for (key, value) in flatten(self)? {
            let Some(number) = value.as_float().or(value.as_integer().map(|n| n as f64)) else { continue };
            let key = key.as_str();
            ensure!(number.is_finite() && number >= 0.0, "`{key}` is {value}; it must be a number from 0 up");
            ensure!(number > 0.0 || !POSITIVE.contains(&key), "`{key}` is {value}; it must be above 0");
            ensure!(number >= 2.0 || !AT_LEAST_TWO.contains(&key), "`{key}` is {value}; it must be at least 2");
            ensure!(number <= 1.0 || !FRACTIONS.contains(&key), "`{key}` is {value}; it must be between 0 and 1");
            ensure!(
                number <= MOST_CLASSES as f64 || !key.ends_with("classes"),
                "`{key}` is {value}, over the limit of {MOST_CLASSES} classes"
            );
        }
        ensure!(matches!(self.memory.bits, Auto::Auto | Auto::Is(8 | 16)), "`memory.bits` must be 16, 8 or \"auto\"");
        ensure!(
            self.survey.absent != Auto::Is(AbsentRule::Quantile) || self.finetune.method == Method::Sepnet,
            "survey.absent = \"quantile\" is part of SEPNet; set finetune.method=sepnet, or leave it \"auto\""
        );
        ensure!(
            self.cluster.classes == Auto::Auto || self.cluster.method != Auto::Is(ClusterMethod::Prototypes),
            "the trained prototypes cannot be recut to cluster.classes; set cluster.method=guided"
        );
        ensure!(
            self.finetune.method != Method::None || self.cluster.method != Auto::Is(ClusterMethod::Prototypes),
            "cluster.method = \"prototypes\" needs a trained model, and this run trains none; use \"c2p\" or \"ward\""
        );
        Ok(())
    }
}
