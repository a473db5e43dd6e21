//! Naming a run's categories, and the table and the counts that describe them.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Int64Array};
use serde::{Deserialize, Serialize};

use super::context::Selection;
use super::model::{Categories, Category, Kind, read_trial};
use crate::cluster::survey::Trial;
use crate::cluster::{Choice, Rows, nearest_prototypes};
use crate::store::tables;

/// How many categories there are of each kind, and how many unlabelled rows they got.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Found {
    pub known_classes: usize,
    pub new_categories: usize,
    pub absent_classes: usize,
    pub rows_named: usize,
    pub rows_new: usize,
    /// What `all` is likely to be, judged without any truth.
    pub estimated_accuracy: Option<f64>,
    /// If it did not pass, nothing was trained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trial: Option<Trial>,
}

impl Found {
    pub(super) fn read(out: &Path) -> Result<Self> {
        let Categories { categories, estimated_accuracy, .. } = Categories::read(out)?;
        let of_kind =
            |kind| categories.iter().filter(move |category| category.kind == kind).map(|category| category.unlabelled);
        Ok(Self {
            known_classes: of_kind(Kind::Known).count(),
            new_categories: of_kind(Kind::New).count(),
            absent_classes: of_kind(Kind::Absent).count(),
            rows_named: of_kind(Kind::Known).sum(),
            rows_new: of_kind(Kind::New).sum(),
            estimated_accuracy,
            trial: read_trial(out)?,
        })
    }
}

/// A category for each prototype, of which the known classes' come first.
pub fn name(readable: &Selection, prototypes: &Rows, choices: &[Choice]) -> Vec<Category> {
    let (names, mut counts) = (&readable.names, vec![[0, 0]; prototypes.len()]);
    for (choice, label) in choices.iter().zip(&readable.labels.of_row) {
        counts[choice.prototype][usize::from(label.is_none())] += 1;
    }
    let known = prototypes.select(&(0..names.len()).collect::<Vec<_>>());
    let nearest = if names.is_empty() { Vec::new() } else { nearest_prototypes(prototypes, &known) };
    // A user's class may itself be called new-001.
    let mut fresh = (1..).map(|number| format!("new-{number:03}")).filter(|name| !names.contains(name));
    let category = |(i, [labelled, unlabelled]): (usize, [usize; 2])| {
        let (category, kind, nearest_known) = match names.get(i) {
            Some(name) => (name.clone(), if unlabelled > 0 { Kind::Known } else { Kind::Absent }, None),
            None => {
                let nearest_known = nearest.get(i).map(|choice| names[choice.prototype].clone());
                (fresh.next().expect("the numbers never end"), Kind::New, nearest_known)
            }
        };
        Category { category, kind, labelled, unlabelled, nearest_known }
    };
    counts.into_iter().enumerate().map(category).collect()
}

pub fn write(path: &Path, categories: &[Category]) -> Result<()> {
    let counts = |of: fn(&Category) -> usize| {
        Arc::new(Int64Array::from_iter_values(categories.iter().map(|c| of(c) as i64))) as ArrayRef
    };
    let columns = vec![
        ("category", tables::texts(categories.iter().map(|category| Some(&category.category)))),
        ("kind", tables::texts(categories.iter().map(|category| Some(crate::config::spelling(&category.kind))))),
        ("size", counts(|category| category.labelled + category.unlabelled)),
        ("labelled", counts(|category| category.labelled)),
        ("unlabelled", counts(|category| category.unlabelled)),
        ("nearest_known", tables::texts(categories.iter().map(|category| category.nearest_known.as_ref()))),
    ];
    tables::write(path, columns)
}
