//! The fourth stage: scores where there is a truth, and a count of what was found where there is none.

use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Array, ArrayRef, Float64Array, Int64Array};
use serde::{Deserialize, Serialize};

use super::cluster::{ASSIGNMENTS, Found};
use super::context::Context;
use super::{Stage, published};
use crate::dataset::Truth;
use crate::metrics::{Scores, score};
use crate::store::{Digest, Ingredients, State, tables, write_json};

pub const METRICS: &str = "metrics.json";
pub const CONFUSION: &str = "confusion.parquet";

/// What `metrics.json` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    #[serde(flatten)]
    pub scores: Scores,
    /// The unlabelled rows that have a truth.
    pub rows_scored: usize,
    #[serde(flatten)]
    pub found: Found,
}

pub fn ingredients(context: &Context, truth: Option<&Truth>, state: &State) -> Ingredients {
    let truth = truth.map(|truth| (context.ids_digest, truth.0.iter().collect::<Vec<_>>()));
    (Ingredients::of("evaluate").code(env!("NEWKIND_EVALUATE_CODE")))
        .input("cluster's result", published(state, Stage::Cluster, &[ASSIGNMENTS]))
        .input("the truth", Digest::of_value(&truth))
}

pub fn compute(context: &Context, truth: Option<&Truth>, folder: &Path) -> Result<()> {
    let readable = context.readable()?;
    let assigned = tables::read(&context.out.join(ASSIGNMENTS), &[&["category"]])?;
    let truth =
        truth.map_or_else(|| arrow_array::StringArray::new_null(context.dataset.labels.len()), |truth| truth.0.clone());
    let is_scored = |&(place, row): &(usize, usize)| readable.labels.of_row[place].is_none() && truth.is_valid(row);
    let (places, rows): (Vec<usize>, Vec<usize>) = readable.rows.iter().copied().enumerate().filter(is_scored).unzip();
    let (categories, truth) = (
        tables::as_text(&tables::take(assigned.column(0), &places)?)?,
        tables::as_text(&tables::take(&truth, &rows)?)?,
    );
    let scored = score(&categories, &truth, &readable.names.iter().map(String::as_str).collect())?;

    let confusion = vec![
        ("truth", tables::texts(scored.confusion.keys().map(|pair| Some(pair.0)))),
        ("category", tables::texts(scored.confusion.keys().map(|pair| Some(pair.1)))),
        ("count", Arc::new(Int64Array::from_iter_values(scored.confusion.values().copied()))),
    ];
    tables::write(&folder.join(CONFUSION), confusion)?;
    let by_row = vec![
        ("id", tables::take(&context.dataset.ids, &rows)?),
        ("truth", Arc::new(truth.clone())),
        ("matched", Arc::new(scored.matched)),
        ("correct", Arc::new(scored.correct)),
    ];
    tables::write(&folder.join("scored.parquet"), by_row)?;

    let metrics = Metrics { scores: scored.scores, rows_scored: rows.len(), found: Found::read(&context.out)? };
    write_json(&folder.join(METRICS), &metrics)?;
    let fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(&metrics)?)?;
    let column = |value: &serde_json::Value| match value.as_i64() {
        Some(count) => Arc::new(Int64Array::from(vec![count])) as ArrayRef,
        None => Arc::new(Float64Array::from(vec![value.as_f64()])),
    };
    tables::write(
        &folder.join("metrics.parquet"),
        fields.iter().map(|(name, value)| (name.as_str(), column(value))).collect(),
    )
}
