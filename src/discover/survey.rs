//! The survey, on samples of the pretrained features. Training would draw the labelled rows together and hide what it
//! measures. None of it depends on `seed`.

use anyhow::Result;

use super::{Points, Sample};
use crate::cluster::Labels;
use crate::config::AbsentRule;
use crate::plan::usual_sample;
use crate::progress::Reporter;
use crate::survey::{Survey, absent_classes};
use crate::tokens::Machine;

/// The known classes that no unlabelled row belongs to, if the `rule` can tell before training.
pub fn absent(points: &dyn Points, labels: &Labels, rule: AbsentRule) -> Result<Vec<usize>> {
    if rule != AbsentRule::Neighbours {
        return Ok(Vec::new());
    }
    let (all, size, by_class) = (labels.of_row.len(), usual_sample(labels.known), labels.by_class());
    let sample = Sample::new(points, labels, size, 0)?;
    // A class whose labels the sample had to favour would seem short of unlabelled rows.
    let is_fairly_sampled =
        |&class: &usize| all <= size || 2 * by_class[class].len() * size >= labels.floor(size) * all;
    let absent = sample.in_table(&absent_classes(&points.read(&sample.rows)?, &sample.labels));
    Ok(absent.into_iter().filter(is_fairly_sampled).collect())
}

pub fn rehearse(points: &dyn Points, labels: &Labels, machine: &Machine, reporter: &dyn Reporter) -> Result<Survey> {
    reporter.note("rehearsing with known classes posing as new ones");
    let Sample { rows, labels, .. } = Sample::new(points, labels, 8000.max(30 * labels.known), 0)?;
    // A class that has only guesses is as good as new, and a sample numbers those last.
    let labels = Labels { known: labels.compacted().known, ..labels };
    Survey::new(&points.read(&rows)?, &labels, machine.clustering_device())
}
