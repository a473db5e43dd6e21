//! A run's rows as the stages see them. The truth is not part of it.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};

use super::files::SKIPPED;
use super::stage::Earlier;
use crate::cluster::{Labels, Rows};
use crate::config::Split;
use crate::dataset::{Dataset, Provenance};
use crate::store::Digest;
use crate::store::tables::{self, Columns, Writer};
use crate::tokens::{Images, Machine, Pretrained, Tools};

/// Where a row's pretrained embedding comes from.
#[derive(Serialize)]
#[serde(untagged)]
pub enum Content {
    Embeddings,
    Images(Box<Pretrained>),
}

#[derive(Serialize)]
pub struct Source {
    #[serde(skip)]
    pub dataset: Dataset,
    #[serde(flatten)]
    pub content: Content,
    /// Of the dataset, and of the kind of device that works on it.
    #[serde(flatten)]
    key: Value,
}

/// Some of a dataset's rows, with their labels numbered.
pub struct Selection {
    pub rows: Vec<usize>,
    /// The known classes, sorted.
    pub names: Vec<String>,
    pub labels: Labels,
    /// The places of the rows whose label is a model's guess, ascending.
    pub guesses: Vec<usize>,
}

impl Selection {
    pub fn new(dataset: &Dataset, rows: Vec<usize>) -> Self {
        let (labels, names) = Labels::named(rows.iter().map(|&row| dataset.labels[row].as_deref()), |place| {
            &dataset.digests[rows[place]].0
        });
        let is_guess = |&place: &usize| dataset.provenance.get(rows[place]) == Some(&Provenance::Guess);
        let guesses = labels.labelled().map(|(place, _)| place).filter(is_guess).collect();
        Self { rows, names, labels, guesses }
    }
}

impl Source {
    pub fn new(dataset: Dataset, content: Content, split: &Split, machine: &Machine) -> Result<Self> {
        let (ids, noun, mut key) = (tables::as_text(&dataset.ids)?, dataset.kind.noun(), machine.key());
        let labelled: Vec<_> = ids.iter().zip(&dataset.labels).filter(|(_, label)| label.is_some()).collect();
        let guesses = (0..dataset.provenance.len()).filter(|&row| dataset.provenance[row] == Provenance::Guess);
        key["split"] = json!(split);
        key[format!("the number of {noun}")] = json!(dataset.labels.len());
        key[format!("the {noun}")] = json!(dataset.digest_of(&dataset.all_rows())?);
        key["the labels"] = json!(Digest::of_value(&(labelled, Vec::from_iter(guesses))));
        Ok(Self { dataset, content, key })
    }

    /// None of embeddings.
    pub fn images<'a>(&'a self, tools: &'a Tools) -> Option<Images<'a>> {
        let Content::Images(model) = &self.content else { return None };
        Some(Images { dataset: &self.dataset, model, tools })
    }

    pub fn listed(&self) -> Selection {
        Selection::new(&self.dataset, self.dataset.all_rows())
    }

    /// The rows that `extract` could read. They are the rows of every later table.
    pub fn readable(&self, earlier: &Earlier) -> Result<Selection> {
        let skipped = tables::as_text(tables::read(&earlier.file(SKIPPED), &[&["id"]])?.column(0))?;
        let (skipped, ids): (HashSet<&str>, _) =
            (skipped.iter().flatten().collect(), tables::as_text(&self.dataset.ids)?);
        Ok(Selection::new(
            &self.dataset,
            (0..self.dataset.labels.len()).filter(|&row| !skipped.contains(ids.value(row))).collect(),
        ))
    }

    /// The `id` and `label` columns of some rows, and then `more`.
    pub fn columns<'a>(&self, rows: &[usize], more: Columns<'a>) -> Result<Columns<'a>> {
        let labels = tables::texts(rows.iter().map(|&row| self.dataset.labels[row].as_ref()));
        Ok([vec![("id", tables::take(&self.dataset.ids, rows)?), ("label", labels)], more].concat())
    }

    /// Writes a row group of `id`, `label` and `embedding`.
    pub fn write_embeddings(&self, table: &mut Writer, rows: &[usize], points: Rows) -> Result<()> {
        table.write(self.columns(rows, vec![("embedding", tables::float_lists(points.values, &[points.width]))])?)
    }
}
