//! The files of a run's folder.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::{BooleanArray, Float32Array};
use candle_core::{Device, Tensor};
use serde::{Deserialize, Serialize};

use super::Stage;
use crate::cluster::{Metric, Rows};
use crate::config::{Fit, Precision};
use crate::discover::{Assignment, Categories, Category, Classifier, Found};
use crate::store::tables::{self, Columns};
use crate::store::{Cache, Digest, State, read_json};
use crate::survey::Trial;

pub const CLS: &str = "cls.parquet";
pub const DIGESTS: &str = "digests.parquet";
pub const SKIPPED: &str = "skipped.parquet";
pub const EMBEDDINGS: &str = "embeddings.parquet";
pub const HISTORY: &str = "history.parquet";
pub const ASSIGNMENTS: &str = "assignments.parquet";
pub const CATEGORY_TABLE: &str = "categories.parquet";
pub const METRICS: &str = "metrics.json";
pub const CONFUSION: &str = "confusion.parquet";
pub const INPUT: &str = "model/input.json";
pub const ADAPTER: &str = "model/adapter.safetensors";
pub const TRAINED_PROTOTYPES: &str = "model/trained_prototypes.safetensors";
/// The places, among the sorted known classes, of those that training took for absent.
pub const TRAINED_ABSENT: &str = "model/trained_absent.json";
/// The verdict of the trial, if there was one.
pub const TRIAL: &str = "model/trial.json";
/// What an embedding goes through before it meets the prototypes, if `cluster` had a metric of its own.
pub const METRIC: &str = "model/metric.safetensors";
/// One row for each category, in the order of [`CATEGORIES`], and then one for each further mode that it lists.
pub const PROTOTYPES: &str = "model/prototypes.safetensors";
pub const CATEGORIES: &str = "model/categories.json";
const TENSOR: &str = "prototypes";

/// What the model takes, and how it was prepared.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase")]
pub enum Input {
    Images { fit: Fit, precision: Precision },
    Embeddings,
}

/// The columns that say where some rows went.
pub fn assigned(categories: &[Category], rows: &[Assignment]) -> Columns<'static> {
    vec![
        ("category", tables::texts(rows.iter().map(|row| Some(&categories[row.category].name)))),
        ("is_new", Arc::new(rows.iter().map(|row| Some(row.is_new)).collect::<BooleanArray>())),
        ("confidence", Arc::new(Float32Array::from_iter_values(rows.iter().map(|row| row.confidence)))),
        ("is_outlier", Arc::new(rows.iter().map(|row| Some(row.is_outlier)).collect::<BooleanArray>())),
        ("runner_up", tables::texts(rows.iter().map(|row| Some(&categories[row.runner_up?].name)))),
    ]
}

/// How many rows were skipped for each reason.
pub fn read_skipped(out: &Path) -> Result<BTreeMap<String, usize>> {
    let (table, mut counts) = (tables::read(&out.join(SKIPPED), &[&["reason"]])?, BTreeMap::new());
    tables::as_text(table.column(0))?
        .iter()
        .flatten()
        .for_each(|reason| *counts.entry(reason.into()).or_default() += 1);
    Ok(counts)
}

pub fn read_found(out: &Path) -> Result<Found> {
    Ok(read_json::<Categories>(&out.join(CATEGORIES))?.found(read_trial(out)?))
}

pub fn read_classifier(out: &Path) -> Result<Classifier> {
    let (adapter, metric) = (load_metric(&out.join(ADAPTER))?, load_metric(&out.join(METRIC))?);
    let (prototypes, categories) = (load_prototypes(&out.join(PROTOTYPES))?, read_json(&out.join(CATEGORIES))?);
    Ok(Classifier::new(adapter, metric, prototypes, categories))
}

/// None if the run had no trial.
pub fn read_trial(out: &Path) -> Result<Option<Trial>> {
    let path = out.join(TRIAL);
    path.exists().then(|| read_json(&path)).transpose()
}

pub fn save_prototypes(path: &Path, prototypes: &Rows) -> Result<()> {
    Ok(prototypes.to_tensor(&Device::Cpu)?.save_safetensors(TENSOR, path)?)
}

pub fn load_prototypes(path: &Path) -> Result<Rows> {
    // SAFETY: the file is read-only, and is copied out at once.
    Ok(Rows::from_tensor(
        &unsafe { candle_core::safetensors::MmapedSafetensors::new(path) }?.load(TENSOR, &Device::Cpu)?,
    )?)
}

pub fn save_metric(path: &Path, metric: &Metric) -> Result<()> {
    let tensors =
        [("mean", Tensor::new(&metric.mean[..], &Device::Cpu)?), ("map", metric.map.to_tensor(&Device::Cpu)?)];
    Ok(candle_core::safetensors::save(&tensors.into(), path)?)
}

/// None if there is no such file.
fn load_metric(path: &Path) -> Result<Option<Metric>> {
    if !path.exists() {
        return Ok(None);
    }
    let tensors = candle_core::safetensors::load(path, &Device::Cpu)?;
    let tensor = |name| tensors.get(name).with_context(|| format!("{} has no {name}", path.display()));
    Ok(Some(Metric { mean: tensor("mean")?.to_vec1()?, map: Rows::from_tensor(tensor("map")?)? }))
}

/// Refuses a folder that does not hold the whole result of `cluster`, and returns the digest of its model.
pub fn finished_run(run: &Path, cache: &Cache) -> Result<Digest> {
    let state = State::read(run).with_context(|| format!("cannot use the run in {}", run.display()))?;
    let stages = [Stage::Finetune, Stage::Cluster].map(|stage| state.stages.get(stage.name()));
    ensure!(
        stages[1].is_some() && state.is_settled(),
        "{} holds no finished run; run `newkind cluster` or `newkind run` first",
        run.display()
    );
    let model: Vec<_> = stages
        .into_iter()
        .flatten()
        .flat_map(|record| &record.files)
        .filter(|file| file.0.starts_with("model/"))
        .collect();
    for (name, digest) in &model {
        ensure!(run.join(name).exists(), "{} lacks {name}; run it again to restore that", run.display());
        ensure!(
            cache.digest(&run.join(name))? == **digest,
            "{name} in {} is damaged; run it again to restore that",
            run.display()
        );
    }
    Ok(Digest::of_value(&model))
}
