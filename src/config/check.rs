//! The ranges that settings must lie in, whatever the data.

use anyhow::{Result, ensure};

use super::{Auto, ClusterMethod, Method, Settings, flatten};

const POSITIVE: [&str; 9] = [
    "classes",
    "finetune.epochs",
    "finetune.lr",
    "cure.teacher_start",
    "cure.teacher_end",
    "cure.virtual_sampling",
    "cure.c2p_every",
    "cure.c2p_images",
    "split.labelled_share",
];
const AT_LEAST_TWO: [&str; 3] = ["finetune.views", "finetune.batch_size", "finetune.images"];
const FRACTIONS: [&str; 4] = ["split.labelled_share", "finetune.momentum", "cure.tune_alpha", "cure.teacher_warmup"];

impl Settings {
    pub fn check(&self) -> Result<()> {
        for (key, value) in flatten(self)? {
            let Some(number) = value.as_float().or(value.as_integer().map(|n| n as f64)) else { continue };
            let key = key.as_str();
            ensure!(number.is_finite() && number >= 0.0, "`{key}` is {value}; it must be a number from 0 up");
            ensure!(number > 0.0 || !POSITIVE.contains(&key), "`{key}` is {value}; it must be above 0");
            ensure!(number >= 2.0 || !AT_LEAST_TWO.contains(&key), "`{key}` is {value}; it must be at least 2");
            ensure!(number <= 1.0 || !FRACTIONS.contains(&key), "`{key}` is {value}; it must be between 0 and 1");
        }
        ensure!(
            self.finetune.method != Method::None || self.cluster.method != Auto::Is(ClusterMethod::Prototypes),
            "cluster.method = \"prototypes\" needs a trained model, and this run trains none; use \"c2p\" or \"ward\""
        );
        Ok(())
    }
}
