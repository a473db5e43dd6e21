//! Sorting new images or embeddings into a finished run's categories, from its folder alone.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{BooleanArray, Float32Array};
use candle_core::Device;
use serde::Serialize;

use super::feed::{Feed, in_parallel};
use super::model::{ADAPTER, Categories, INPUT, Input, Kind, PROTOTYPES, load_prototypes};
use super::{finished_run, plan};
use crate::cluster::{Rows, nearest_prototypes};
use crate::config::{Auto, DeviceChoice, Fit, LabelDepth, Precision, Settings};
use crate::dataset::{self, Dataset, Failures, View};
use crate::kernels::{has_bf16_dot_product, open_device, reuse_freed_buffers};
use crate::methods::{Adapter, Encoder};
use crate::progress::Reporter;
use crate::store::{Cache, read_json, replace_file, tables};
use crate::vit::Vit;

#[derive(Clone, Debug, Serialize)]
pub struct Predicted {
    pub out: PathBuf,
    pub rows: usize,
    pub rows_new: usize,
    pub outliers: usize,
    /// The id of each row that could not be read, and why.
    pub skipped: Vec<(String, String)>,
}

/// Writes to `out` a category for each row of `settings.source`. Of the other settings only `device` is read: the
/// preprocessing is the run's own.
pub fn predict(
    run: &Path,
    settings: &Settings,
    out: &Path,
    cache: &Cache,
    reporter: &dyn Reporter,
) -> Result<Predicted> {
    reuse_freed_buffers();
    finished_run(run)?;
    let is_earlier_prediction =
        || tables::open(out).is_ok_and(|file| file.schema().column_with_name("is_outlier").is_some());
    ensure!(
        !out.exists() || is_earlier_prediction(),
        "{} exists and is not a table of predictions; choose another --out",
        out.display()
    );
    ensure!(
        out.extension().is_some_and(|ending| ending == "parquet"),
        "predictions are a Parquet table, so --out must end in .parquet"
    );
    let mut unlabelled = Settings { source: settings.source.clone(), ..Settings::default() };
    (unlabelled.source.label_depth, unlabelled.source.columns.label) = (Auto::Is(LabelDepth::Level(0)), String::new());
    let (dataset, _) = Dataset::open(&mut unlabelled, cache, reporter)?;

    let (prototypes, device) =
        (load_prototypes(&run.join(PROTOTYPES))?, settings.device.given().unwrap_or_else(plan::best_device));
    let (points, failed) = match (read_json(&run.join(INPUT))?, dataset.kind) {
        (Input::Images { fit, precision }, dataset::Kind::Images) => {
            embed_images(run, &dataset, fit, precision, device, reporter)?
        }
        (Input::Embeddings, dataset::Kind::Embeddings) => adapt_embeddings(run, &dataset, prototypes.width)?,
        (_, given) => {
            bail!("the source holds {}, and the run in {} was not made from those", given.noun(), run.display())
        }
    };
    let (rows, Categories { outlier_below, categories }) = (dataset.remaining(&failed)?, Categories::read(run)?);
    let choices = nearest_prototypes(&points, &prototypes, None);
    let is_new: BooleanArray =
        choices.iter().map(|choice| Some(categories[choice.prototype].kind == Kind::New)).collect();
    let is_outlier: BooleanArray = choices.iter().map(|choice| Some(choice.cosine < outlier_below)).collect();
    let mut skipped: Vec<_> = failed.into_iter().map(|(row, reason)| (dataset.id(row), reason)).collect();
    skipped.sort();
    let predicted = Predicted {
        out: out.into(),
        rows: rows.len(),
        rows_new: is_new.true_count(),
        outliers: is_outlier.true_count(),
        skipped,
    };
    let columns = vec![
        ("id", tables::take(&dataset.ids, &rows)?),
        ("category", tables::texts(choices.iter().map(|choice| Some(&categories[choice.prototype].category)))),
        ("is_new", Arc::new(is_new)),
        ("confidence", Arc::new(Float32Array::from_iter_values(choices.iter().map(|choice| choice.probability)))),
        ("is_outlier", Arc::new(is_outlier)),
    ];
    replace_file(out, |temporary| tables::write(temporary, columns))?;
    Ok(predicted)
}

fn embed_images(
    run: &Path,
    dataset: &Dataset,
    fit: Fit,
    precision: Precision,
    device: DeviceChoice,
    reporter: &dyn Reporter,
) -> Result<(Rows, Failures)> {
    let (vit, on_cpu) = (Vit::from_folder(&run.join("model"), &open_device(device)?)?, device == DeviceChoice::Cpu);
    let is_at_hand = match precision {
        Precision::F32 => true,
        Precision::F16 => !on_cpu,
        Precision::Bf16 => !on_cpu || has_bf16_dot_product(),
        Precision::Int8 => on_cpu,
    };
    let last = vit.architecture.last_block();
    let (prefix, mut values) = (vit.prefix(last, if is_at_hand { precision } else { Precision::F32 })?, Vec::new());
    let feed =
        Feed { dataset, view: View { size: vit.architecture.image_size, fit, number: 0, seed: 0 }, on_cpu, reporter };
    reporter.begin("predict", 0, dataset.labels.len());
    let failed = feed.run(&(0..dataset.labels.len()).collect::<Vec<_>>(), |_, views| {
        let tokens = in_parallel(on_cpu, views, |views| Ok(prefix.forward(views)?))?;
        values.extend(Rows::from_tensor(&vit.features(&tokens, last)?)?.values);
        Ok(())
    })?;
    reporter.end();
    Ok((Rows { values, width: vit.architecture.width }, failed))
}

fn adapt_embeddings(run: &Path, dataset: &Dataset, width: usize) -> Result<(Rows, Failures)> {
    let (points, failed) = dataset.embeddings()?;
    let rows: Vec<usize> = (0..dataset.remaining(&failed)?.len()).collect();
    ensure!(
        points.width == width,
        "these embeddings have {} values, and the run's had {width}; embed with the same model",
        points.width
    );
    if !run.join(ADAPTER).exists() {
        return Ok((points, failed));
    }
    let tensors = candle_core::safetensors::load(run.join(ADAPTER), &Device::Cpu).context("cannot read the adapter")?;
    Ok((Adapter::new(points, &tensors.into_iter().collect(), 1)?.centre_features(&rows)?, failed))
}
