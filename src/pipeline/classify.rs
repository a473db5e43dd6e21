//! A finished run's model, applied to another source.

use std::path::Path;

use anyhow::{Result, bail};

use super::files::{INPUT, Input, read_classifier};
use crate::cluster::Rows;
use crate::config::Patches;
use crate::dataset::{Dataset, Failures, Kind};
use crate::discover::{Assignment, Category, Classifier};
use crate::store::read_json;
use crate::tokens::{Features, Images, Pretrained, Tools};
use crate::vit::Checkpoint;

/// About the most rows that are searched for groups that the run did not have.
const MOST_SEARCHED: usize = 2000;

pub struct Classified {
    /// The rows that could be read, and where each went.
    pub rows: Vec<usize>,
    pub assignments: Vec<Assignment>,
    pub failed: Failures,
    classifier: Classifier,
    /// The embeddings of every `step`th of those rows.
    sample: Rows,
    step: usize,
}

impl Classified {
    pub fn categories(&self) -> &[Category] {
        &self.classifier.categories.categories
    }

    /// Some rows of each group that is none of the categories.
    pub fn unseen(&self) -> Result<Vec<Vec<usize>>> {
        let rows_of = |group: Vec<usize>| group.into_iter().map(|place| self.rows[place * self.step]).collect();
        Ok(self.classifier.unseen(self.sample.clone())?.into_iter().map(rows_of).collect())
    }
}

/// With the model in the output folder `run`. `rows` ascend.
pub fn classify(run: &Path, dataset: &Dataset, rows: &[usize], tools: &Tools) -> Result<Classified> {
    let (classifier, mut readable, mut assignments) = (read_classifier(run)?, Vec::new(), Vec::new());
    let (step, mut sample) =
        (rows.len().div_ceil(MOST_SEARCHED).max(1), Rows { values: Vec::new(), width: classifier.width() });
    let assign = |rows: &[usize], points: Rows| {
        let places = (readable.len()..).zip(points.iter());
        sample.values.extend(places.filter(|(place, _)| place % step == 0).flat_map(|(_, point)| point));
        readable.extend(rows);
        classifier.assign(points).map(|found| assignments.extend(found))
    };
    let failed = match (read_json(&run.join(INPUT))?, dataset.kind) {
        (Input::Images { fit, precision }, Kind::Images) => {
            let checkpoint = Checkpoint::saved(&run.join("model"), &tools.cache)?;
            let model = &Pretrained::new(checkpoint, fit, tools.machine.nearest_precision(precision), &tools.machine);
            Features::pretrained(Images { dataset, model, tools }, Patches::None, false)?
                .embed("predict", rows, assign)?
        }
        (Input::Embeddings, Kind::Embeddings) => dataset.embeddings(rows, assign)?,
        (_, given) => {
            bail!("the source holds {}, and the run in {} was not made from those", given.noun(), run.display())
        }
    };
    Ok(Classified { rows: readable, assignments, failed, classifier, sample, step })
}
