//! The third stage: a category for every row.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array};
use serde::Serialize;

use super::files::{
    self, ASSIGNMENTS, CATEGORIES, CATEGORY_TABLE, EMBEDDINGS, METRIC, PROTOTYPES, TRAINED_ABSENT, TRAINED_PROTOTYPES,
};
use super::stage::{Earlier, Inputs};
use super::survey::Surveyed;
use crate::cluster::Labels;
use crate::config::spelling;
use crate::discover::{Assigning, Category};
use crate::plan::Grouping;
use crate::store::{Digest, read_json, tables, write_json};
use crate::tokens::Tools;

#[derive(Serialize)]
pub struct Cluster<'a> {
    #[serde(flatten)]
    pub surveyed: Surveyed<'a>,
    #[serde(flatten)]
    pub earlier: Earlier<'a>,
    #[serde(flatten)]
    pub grouping: &'a Grouping,
    pub classes: usize,
    #[serde(rename = "whether anything is trained")]
    pub is_trained: bool,
    /// The source's own key tells only which labels are guesses.
    #[serde(rename = "the labels' origins")]
    pub origins: Digest,
}

impl Inputs for Cluster<'_> {
    const CODE: &'static str = env!("NEWKIND_CLUSTER_CODE");

    fn compute(&self, tools: &Tools, _: bool, folder: &Path) -> Result<()> {
        let (source, earlier) = (self.surveyed.source, &self.earlier);
        let readable = source.readable(earlier)?;
        let assigning = Assigning {
            pretrained: &self.surveyed.points(),
            points: &tables::Embeddings(earlier.file(EMBEDDINGS)),
            trained: self.is_trained.then(|| files::load_prototypes(&earlier.file(TRAINED_PROTOTYPES))).transpose()?,
            trial: files::read_trial(earlier.out)?,
            kind: source.dataset.kind,
            names: &readable.names,
            labels: match self.is_trained {
                true => Labels { absent: read_json(&earlier.file(TRAINED_ABSENT))?, ..readable.labels.clone() },
                false => self.surveyed.labels(&readable, tools)?,
            },
            guesses: &readable.guesses,
            classes: self.classes,
            plan: self.grouping,
            machine: &tools.machine,
        };
        let (model, assignments) = assigning.run(|count| self.surveyed.reliability(count, tools))?;

        let categories = &model.categories.categories;
        let origins = readable.rows.iter().map(|&row| source.dataset.origin_of(row).map(|origin| spelling(&origin)));
        let columns = [files::assigned(categories, &assignments), vec![("origin", tables::texts(origins))]].concat();
        tables::write(&folder.join(ASSIGNMENTS), source.columns(&readable.rows, columns)?)?;
        write_categories(&folder.join(CATEGORY_TABLE), categories)?;
        fs::create_dir(folder.join("model"))?;
        files::save_prototypes(&folder.join(PROTOTYPES), &model.prototypes.rows)?;
        model.metric.iter().try_for_each(|metric| files::save_metric(&folder.join(METRIC), metric))?;
        write_json(&folder.join(CATEGORIES), &model.categories)
    }
}

pub fn write_categories(path: &Path, categories: &[Category]) -> Result<()> {
    let counts = |of: fn(&Category) -> usize| {
        Arc::new(Int64Array::from_iter_values(categories.iter().map(|c| of(c) as i64))) as ArrayRef
    };
    let columns = vec![
        ("category", tables::texts(categories.iter().map(|category| Some(&category.name)))),
        ("kind", tables::texts(categories.iter().map(|category| Some(spelling(&category.kind))))),
        ("size", counts(|category| category.labelled + category.unlabelled)),
        ("labelled", counts(|category| category.labelled)),
        ("unlabelled", counts(|category| category.unlabelled)),
        ("nearest_known", tables::texts(categories.iter().map(|category| category.nearest_known.as_ref()))),
    ];
    tables::write(path, columns)
}
