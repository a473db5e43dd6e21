//! Many runs of one source under a grid of settings and seeds, sharing the cache, to one table.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Float64Type;
use arrow_array::{ArrayRef, Float64Array, Int64Array};
use serde::{Deserialize, Serialize};

use super::naming::{in_full, suffix};
use crate::config::{flatten, read_toml, spelling};
use crate::pipeline::{Run, Stage, evaluate};
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, Output, tables};

const MOST_RUNS: usize = 10_000;

/// Every variant is run at every point of the grid with every seed.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Sweep {
    /// Overrides for every run, as `key=value`.
    pub set: Vec<String>,
    pub variants: Vec<Variant>,
    /// A list of values for each of some settings.
    pub grid: toml::Table,
    /// With none, the settings' own seed.
    pub seeds: Vec<u32>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    pub name: String,
    pub set: Vec<String>,
}

/// Over the seeds. One seed has no deviation.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub mean: f64,
    pub deviation: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct VariantScores {
    pub name: String,
    pub metrics: BTreeMap<String, Spread>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Swept {
    /// The Parquet file, with a row for each run.
    pub table: PathBuf,
    pub variants: Vec<VariantScores>,
}

impl Sweep {
    pub fn from_file(path: &Path) -> Result<Self> {
        let read = || -> Result<Self> { Ok(read_toml(path)?.try_into()?) };
        read().with_context(|| format!("cannot read the sweep {}", path.display()))
    }

    /// Adds `key=a,b,c` to the grid.
    pub fn add_axis(&mut self, axis: &str) -> Result<()> {
        let (key, values) = axis.split_once('=').with_context(|| format!("`{axis}` is not of the form key=a,b,c"))?;
        self.grid.insert(key.trim().into(), values.split(',').map(str::trim).collect::<Vec<_>>().into());
        Ok(())
    }

    /// Every run that this makes of `base`, checked.
    pub fn settings(&self, base: &Settings) -> Result<Vec<(Variant, Settings)>> {
        let mut runs = Vec::new();
        for variant in self.expanded()? {
            let mut settings = base.clone();
            self.set.iter().chain(&variant.set).try_for_each(|assignment| settings.set(assignment))?;
            // A sweep compares what its settings train.
            settings.finetune.trial.settle(false);
            settings.check()?;
            let seeds = if self.seeds.is_empty() { &[settings.seed][..] } else { &self.seeds };
            runs.extend(seeds.iter().map(|&seed| (variant.clone(), Settings { seed, ..settings.clone() })));
        }
        Ok(runs)
    }

    fn expanded(&self) -> Result<Vec<Variant>> {
        let mut variants = if self.variants.is_empty() { vec![Variant::default()] } else { self.variants.clone() };
        for (key, values) in flatten(&self.grid)? {
            let values = values.as_array().filter(|values| !values.is_empty());
            let values = values.with_context(|| format!("the grid's `{key}` needs a list of values"))?;
            ensure!(variants.len() * values.len() <= MOST_RUNS, "the sweep is over the limit of {MOST_RUNS} variants");
            let with = |variant: &Variant, value| {
                let assignment = format!("{key}={}", spelling(value));
                let name = format!("{} {assignment}", variant.name).trim().into();
                Variant { name, set: [&variant.set[..], &[assignment]].concat() }
            };
            variants = variants.iter().flat_map(|variant| values.iter().map(|value| with(variant, value))).collect();
        }
        Ok(variants)
    }
}

fn spread(values: &[f64]) -> Option<Spread> {
    let (count, mean) = (values.len() as f64, values.iter().sum::<f64>() / values.len() as f64);
    let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / (count - 1.0);
    (count > 0.0).then(|| Spread { mean, deviation: (count > 1.0).then(|| variance.sqrt()) })
}

/// Runs each through `evaluate` in a folder of its own under `out`, and writes `sweep.parquet` there. A sweep that is
/// started again goes on where it was.
pub fn sweep(base: &Settings, plan: &Sweep, out: &Path, cache: &Cache, reporter: Arc<dyn Reporter>) -> Result<Swept> {
    // A mistake in the last variant is found before the first one runs.
    let (runs, variants, seeds) = (plan.settings(base)?, plan.expanded()?, plan.seeds.len().max(1));
    let folder = |variant: &Variant, seed| {
        out.join(format!("run{}", suffix(&[&variant.set[..], &[format!("seed={seed}")]].concat(), in_full)))
    };
    let runs: Vec<_> =
        runs.iter().map(|(variant, settings)| (variant, settings, folder(variant, settings.seed))).collect();

    let (mut output, mut results) = (Output::open(out)?, Vec::new());
    output.state.source = base.source.path.canonicalize().unwrap_or_default();
    output.state.home = out.canonicalize()?;
    output.save_state()?;
    for (i, (variant, settings, folder)) in runs.iter().enumerate() {
        let title = format!("run {} of {}: {} seed={}", i + 1, runs.len(), variant.name, settings.seed);
        reporter.note(&title);
        let started = Instant::now();
        let mut run = Run::open((*settings).clone(), folder, cache.clone(), reporter.clone()).context(title.clone())?;
        let metrics = run.execute(Stage::Evaluate, &[]).context(title)?.metrics.context("evaluate gave no metrics")?;
        results.push((flatten(run.settings())?, metrics, started.elapsed().as_secs_f64()));
    }

    let assignments = variants.iter().flat_map(|variant| &variant.set);
    let keys: BTreeSet<&str> =
        assignments.filter_map(|text| Some(text.split_once('=')?.0.trim())).filter(|key| *key != "seed").collect();
    let metrics = evaluate::columns(&results.iter().map(|result| &result.1).collect::<Vec<_>>())?;
    let mut columns = vec![("variant", tables::texts(runs.iter().map(|run| Some(&run.0.name))))];
    columns.extend(
        keys.into_iter().map(|key| (key, tables::texts(results.iter().map(|result| result.0.get(key).map(spelling))))),
    );
    columns
        .push(("seed", Arc::new(Int64Array::from_iter_values(runs.iter().map(|run| run.1.seed.into()))) as ArrayRef));
    columns.extend(metrics.iter().map(|(name, column)| (name.as_str(), column.clone())));
    columns.push(("seconds", Arc::new(Float64Array::from_iter_values(results.iter().map(|result| result.2)))));
    columns.push(("out", tables::texts(runs.iter().map(|run| Some(run.2.to_string_lossy())))));
    let table = output.write_table("sweep.parquet", columns)?;

    let summarise = |(i, variant): (usize, &Variant)| {
        let of_column = |(name, column): &(String, ArrayRef)| {
            let values = column.as_primitive_opt::<Float64Type>()?.slice(i * seeds, seeds);
            Some((name.clone(), spread(&values.iter().flatten().collect::<Vec<_>>())?))
        };
        VariantScores { name: variant.name.clone(), metrics: metrics.iter().filter_map(of_column).collect() }
    };
    Ok(Swept { table, variants: variants.iter().enumerate().map(summarise).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_shipped_sweep_makes_valid_settings() {
        let files = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/pipelines/sweeps")).unwrap().flatten();
        let runs = |file: std::fs::DirEntry| {
            Sweep::from_file(&file.path()).unwrap().settings(&Settings::default()).unwrap().len()
        };
        assert!(files.map(runs).min() > Some(3));
    }
}
