//! The ranges that settings must lie in, whatever the data, and what they ask of the labels.

use anyhow::{Result, ensure};

use super::Settings;
use crate::cluster::Labels;
use crate::config::{AbsentRule, Auto, ClusterMethod, MOST_CLASSES, flatten};
use crate::error::require;
use crate::methods::{MethodName, Sections};

const POSITIVE: &[&str] = &["classes", "finetune.epochs", "finetune.lr", "cluster.classes", "split.labelled_share"];
const AT_LEAST_TWO: &[&str] = &["finetune.views", "finetune.batch_size", "finetune.images", "cluster.rows"];
const FRACTIONS: &[&str] = &["split.labelled_share", "finetune.momentum"];
const MOST_VIEWS: f64 = 1000.0;

impl Settings {
    pub(crate) fn check(&self) -> Result<()> {
        for (key, value) in flatten(self)? {
            let Some(number) = value.as_float().or(value.as_integer().map(|n| n as f64)) else { continue };
            let key = key.as_str();
            let is_positive = POSITIVE.contains(&key) || Sections::POSITIVE.iter().any(|keys| keys.contains(&key));
            let is_fraction = FRACTIONS.contains(&key) || Sections::FRACTIONS.iter().any(|keys| keys.contains(&key));
            require!(
                number.is_finite() && number >= 0.0,
                Settings,
                "`{key}` is {value}; it must be a number from 0 up"
            );
            require!(number > 0.0 || !is_positive, Settings, "`{key}` is {value}; it must be above 0");
            require!(
                number >= 2.0 || !AT_LEAST_TWO.contains(&key),
                Settings,
                "`{key}` is {value}; it must be at least 2"
            );
            require!(number <= 1.0 || !is_fraction, Settings, "`{key}` is {value}; it must be between 0 and 1");
            require!(
                number <= MOST_CLASSES as f64 || !key.ends_with("classes"),
                Settings,
                "`{key}` is {value}, over the limit of {MOST_CLASSES} classes"
            );
            require!(
                number <= MOST_VIEWS || key != "finetune.views",
                Settings,
                "`{key}` is {value}, over the limit of {MOST_VIEWS}; for a new crop at every step, set it to \"fresh\""
            );
        }
        require!(
            matches!(self.memory.bits, Auto::Auto | Auto::Is(8 | 16)),
            Settings,
            "`memory.bits` must be 16, 8 or \"auto\""
        );
        require!(
            self.survey.absent != Auto::Is(AbsentRule::Quantile) || self.finetune.method == MethodName::Sepnet,
            Settings,
            "survey.absent = \"quantile\" is part of SEPNet; set finetune.method=sepnet, or leave it \"auto\""
        );
        require!(
            self.cluster.classes == Auto::Auto || self.cluster.method != Auto::Is(ClusterMethod::Prototypes),
            Settings,
            "the trained prototypes cannot be recut to cluster.classes; set cluster.method=guided"
        );
        require!(
            self.finetune.method != MethodName::None || self.cluster.method != Auto::Is(ClusterMethod::Prototypes),
            Settings,
            "cluster.method = \"prototypes\" needs a trained model, and this run trains none; use \"c2p\" or \"ward\""
        );
        Ok(())
    }

    /// Whether there is anything to discover. `when` ends a message's first clause.
    pub(crate) fn check_labels(&self, labels: &Labels, when: &str) -> Result<()> {
        let (rows, known) = (labels.of_row.len(), labels.known);
        ensure!(rows >= 2, "the source has {rows} rows{when}; at least 2 are needed");
        ensure!(
            labels.labelled().count() < rows,
            "nothing is unlabelled{when}, so there is nothing to discover; put the images to sort in _unlabeled/ (in a \
             table or an array, leave their label empty), or hide labels as a benchmark does with --set split.protocol=gcd"
        );
        ensure!(
            known < MOST_CLASSES,
            "{known} classes are labelled, over the limit of {MOST_CLASSES}; is the label column an id?"
        );
        for classes in [self.classes, self.cluster.classes].iter().filter_map(|classes| classes.given()) {
            ensure!(
                classes <= rows,
                "classes is {classes}, but the source has {rows} rows{when}; lower it, or leave it \"auto\""
            );
            ensure!(
                classes >= known,
                "classes is {classes}, but {known} classes are labelled; it counts known and new classes together, \
                 so raise it"
            );
        }
        Ok(())
    }
}
