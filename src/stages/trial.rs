//! The trial: training on a sample with half of the known classes posing as new, to see whether it harms them.

use anyhow::Result;

use super::backbones::{Data, Embeddings, Images};
use super::sample::trial_size;
use crate::cluster::survey::{HeldOut, Trial};
use crate::cluster::{Labels, Rows, choose_prototypes};
use crate::config::Views;
use crate::kernels::seeded;
use crate::methods::{Backbone, Job, Method, Trainer, Unfrozen};

/// `labels` are of `data`'s training rows. None if they are too few to hide any.
pub fn run(data: Data, labels: &Labels, method: &dyn Method, trainer: Trainer) -> Result<Option<Trial>> {
    let (context, settings) = (data.context, trainer.settings);
    let ((present, all), classes) = (labels.present(), settings.classes.settled() - labels.absent.len());
    let sample = all.sample(trial_size(present.len(), classes), &mut seeded(settings.seed, "trial"));
    let Some(held_out) = HeldOut::new(&all.select(&sample)).filter(|_| classes <= sample.len()) else {
        return Ok(None);
    };
    context.reporter.note(&format!(
        "a trial on {} {}, with half of the known classes as new",
        sample.len(),
        context.noun()
    ));
    let training: Vec<usize> = sample.iter().map(|&place| data.training[present[place]]).collect();
    let (data, labels) = (Data { training: &training, ..data }, &held_out.shown);
    let categories = |points: &Rows, prototypes: &Rows| -> Vec<usize> {
        choose_prototypes(points, prototypes, &[], |row| labels.of_row[row]).iter().map(|c| c.prototype).collect()
    };

    let (pretrained, images) = (Embeddings::new(data, labels)?, Images::new(data));
    let untrained = categories(&pretrained.points, &pretrained.untrained(classes)?.prototypes);
    let backbone: &dyn Backbone = if context.checkpoint.is_some() { &images } else { &pretrained };
    let result = method.train(&Job { settings, labels, classes, backbone, trainer })?;
    let rows: Vec<usize> = (0..training.len()).collect();
    let points =
        backbone.encoder(&result.tuned, Unfrozen::LastBlock, &rows, Views::Stored(1))?.centre_features(&rows)?;
    let trial = held_out.judge(&untrained, &categories(&points, &result.prototypes));
    context.reporter.note(if trial.passed { "the trial passed; training for real" } else { "the trial failed" });
    Ok(Some(trial))
}
