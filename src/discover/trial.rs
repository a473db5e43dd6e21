//! The trial: training on a sample with half of the known classes posing as new, to see whether it harms them.

use anyhow::Result;

use super::Subject;
use super::train::Learning;
use crate::cluster::{Labels, Rows, choose_prototypes};
use crate::config::Views;
use crate::kernels::seeded;
use crate::methods::{Adapted, Backbone, Unfrozen};
use crate::survey::{HeldOut, Trial};

impl Learning<'_> {
    /// `labels` are of the `training` rows. None if they are too few to hide any.
    pub(super) fn trial(&self, training: &[usize], labels: &Labels) -> Result<Option<Trial>> {
        let ((present, all), classes) = (labels.present(), self.classes - labels.absent.len());
        let sample = all.sample(Trial::size(present.len(), classes), &mut seeded(self.plan.shared.seed, "trial"));
        let Some(held_out) = HeldOut::new(&all.select(&sample).compacted()).filter(|_| classes <= sample.len()) else {
            return Ok(None);
        };
        self.reporter.note(&format!("a trial on {} rows, with half of the known classes as new", sample.len()));
        let (rows, labels) = (Vec::from_iter(sample.iter().map(|&place| training[present[place]])), &held_out.shown);
        let categories = |points: &Rows, prototypes: &Rows| -> Vec<usize> {
            choose_prototypes(points, prototypes, &[], |row| labels.of_row[row]).iter().map(|c| c.prototype).collect()
        };

        let pretrained = Adapted::new(self.points.read(&rows)?, labels, self.machine);
        let untrained = categories(&pretrained.points, &self.untrained(&pretrained, labels, classes)?.prototypes);
        let backbone: &dyn Backbone = match &self.subject {
            Subject::Images(blocks) => &blocks.select(&rows),
            Subject::Embeddings => &pretrained,
        };
        let (result, places) = (self.fit(backbone, labels, labels, classes)?, Vec::from_iter(0..rows.len()));
        let points = backbone
            .encoder(&result.tuned, Unfrozen::LastBlock, &places, Views::Stored(1))?
            .centre_features(&places)?;
        let trial = held_out.judge(&untrained, &categories(&points, &result.prototypes));
        self.reporter.note(if trial.passed { "the trial passed; training for real" } else { "the trial failed" });
        Ok(Some(trial))
    }
}
