//! The fourth stage: scores where there is a truth, and a count of what was found where there is none.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{Array, ArrayRef, BooleanArray, Float64Array, Int64Array, StringArray};
use serde::{Deserialize, Serialize};

use super::classify::classify;
use super::files::{ASSIGNMENTS, CONFUSION, METRICS, read_found};
use super::source::Source;
use super::stage::{Earlier, Inputs};
use crate::dataset::{Dataset, Truth};
use crate::discover::Found;
use crate::metrics::{Scored, Scores, score};
use crate::store::{Digest, tables, write_json};
use crate::tokens::Tools;

/// What `metrics.json` holds.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Metrics {
    /// The scores.
    #[serde(flatten)]
    pub scores: Scores,
    /// The unlabelled rows that have a truth.
    pub rows_scored: usize,
    /// What needs no truth.
    #[serde(flatten)]
    pub found: Found,
    /// On `source.test`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub test: Option<TestScores>,
}

/// The scores on `source.test`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestScores {
    /// The scores.
    #[serde(flatten)]
    pub scores: Scores,
    /// Its rows that have a truth.
    pub rows_scored: usize,
    /// Those that could not be read.
    pub rows_skipped: usize,
}

/// All that scoring sees and nothing else may.
#[derive(Serialize)]
pub struct Answers {
    #[serde(skip)]
    truth: Option<Truth>,
    #[serde(skip)]
    test: Option<(Dataset, Truth)>,
    #[serde(rename = "the truth or the test source")]
    digest: Digest,
}

impl Answers {
    pub fn new(truth: Option<Truth>, test: Option<(Dataset, Truth)>) -> Self {
        let of_test = test.as_ref().map(|(dataset, truth)| {
            let ids: Vec<String> = dataset.all_rows().into_iter().map(|row| dataset.id(row)).collect();
            (ids, &dataset.digests, Vec::from_iter(&truth.0))
        });
        Self { digest: Digest::of_value(&(truth.as_ref().map(|truth| Vec::from_iter(&truth.0)), of_test)), truth, test }
    }
}

#[derive(Serialize)]
pub struct Evaluate<'a> {
    #[serde(flatten)]
    pub source: &'a Source,
    #[serde(flatten)]
    pub earlier: Earlier<'a>,
    #[serde(flatten)]
    pub answers: &'a Answers,
}

impl Inputs for Evaluate<'_> {
    const CODE: &'static str = env!("NEWKIND_EVALUATE_CODE");

    fn compute(&self, tools: &Tools, _: bool, folder: &Path) -> Result<()> {
        let (Answers { truth, test, .. }, dataset) = (self.answers, &self.source.dataset);
        let readable = self.source.readable(&self.earlier)?;
        let assigned = tables::read(&self.earlier.file(ASSIGNMENTS), &[&["category"]])?;
        let truth = truth.as_ref().map_or_else(|| StringArray::new_null(dataset.labels.len()), |truth| truth.0.clone());
        let is_scored = |&(place, row): &(usize, usize)| readable.labels.of_row[place].is_none() && truth.is_valid(row);
        let (places, rows): (Vec<usize>, Vec<usize>) =
            readable.rows.iter().copied().enumerate().filter(is_scored).unzip();
        let (categories, truth) = (
            tables::as_text(&tables::take(assigned.column(0), &places)?)?,
            tables::as_text(&tables::take(&truth, &rows)?)?,
        );
        let known: BTreeSet<&str> = readable.names.iter().map(String::as_str).collect();
        // Without a truth for the training rows, no class is known to be private.
        let private = if rows.is_empty() { BTreeSet::new() } else { &known - &truth.iter().flatten().collect() };
        let scored = score(&categories, &truth, &known, &private)?;

        let confusion = vec![
            ("truth", tables::texts(scored.confusion.keys().map(|pair| Some(pair.0)))),
            ("category", tables::texts(scored.confusion.keys().map(|pair| Some(pair.1)))),
            ("count", Arc::new(Int64Array::from_iter_values(scored.confusion.values().copied()))),
        ];
        tables::write(&folder.join(CONFUSION), confusion)?;
        write_rows(&folder.join("scored.parquet"), tables::take(&dataset.ids, &rows)?, &categories, &truth, &scored)?;

        let test = test
            .as_ref()
            .map(|test| score_test(self.earlier.out, test, [&known, &private], tools, folder))
            .transpose()?;
        let metrics =
            Metrics { scores: scored.scores, rows_scored: rows.len(), found: read_found(self.earlier.out)?, test };
        write_json(&folder.join(METRICS), &metrics)?;
        tables::write(
            &folder.join("metrics.parquet"),
            columns(&[&metrics])?.iter().map(|(name, column)| (name.as_str(), column.clone())).collect(),
        )
    }
}

/// Every class competes for a test row, the absent ones too.
fn score_test(
    run: &Path,
    (dataset, truth): &(Dataset, Truth),
    [known, private]: [&BTreeSet<&str>; 2],
    tools: &Tools,
    folder: &Path,
) -> Result<TestScores> {
    let found =
        classify(run, dataset, &Vec::from_iter((0..truth.0.len()).filter(|&row| truth.0.is_valid(row))), tools)?;
    let categories =
        StringArray::from_iter_values(found.assignments.iter().map(|a| &found.categories()[a.category].name));
    let (ids, truth) =
        (tables::take(&dataset.ids, &found.rows)?, tables::as_text(&tables::take(&truth.0, &found.rows)?)?);
    let scored = score(&categories, &truth, known, private)?;
    write_rows(&folder.join("test_scored.parquet"), ids, &categories, &truth, &scored)?;
    Ok(TestScores { scores: scored.scores, rows_scored: found.rows.len(), rows_skipped: found.failed.len() })
}

fn write_rows(
    path: &Path,
    ids: ArrayRef,
    categories: &StringArray,
    truth: &StringArray,
    scored: &Scored,
) -> Result<()> {
    let by_row = vec![
        ("id", ids),
        ("truth", Arc::new(truth.clone())),
        ("matched", Arc::new(scored.matched.clone())),
        ("correct", Arc::new(scored.correct.clone())),
        ("category", Arc::new(categories.clone())),
    ];
    tables::write(path, by_row)
}

/// A column for each metric, with a row for each of `runs`. Those of the trial start with `trial_`, and those on
/// the test source with `test_`.
pub fn columns(runs: &[&Metrics]) -> Result<Vec<(String, ArrayRef)>> {
    let flat = |metrics: &&Metrics| {
        let mut fields: serde_json::Map<_, _> = serde_json::from_value(serde_json::to_value(metrics)?)?;
        for group in ["trial", "test"] {
            if let Some(serde_json::Value::Object(inner)) = fields.shift_remove(group) {
                fields.extend(inner.into_iter().map(|(name, value)| (format!("{group}_{name}"), value)));
            }
        }
        Ok(fields)
    };
    let runs = runs.iter().map(flat).collect::<Result<Vec<_>>>()?;
    let column = |(name, example): (&String, &serde_json::Value)| {
        let cells = runs.iter().map(|fields| fields.get(name));
        let column: ArrayRef = match example {
            serde_json::Value::Bool(_) => Arc::new(cells.map(|cell| cell?.as_bool()).collect::<BooleanArray>()),
            _ if example.is_u64() => Arc::new(cells.map(|cell| cell?.as_i64()).collect::<Int64Array>()),
            _ => Arc::new(cells.map(|cell| cell?.as_f64()).collect::<Float64Array>()),
        };
        (name.clone(), column)
    };
    Ok(runs.iter().max_by_key(|fields| fields.len()).into_iter().flatten().map(column).collect())
}
