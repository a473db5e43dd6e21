//! Sorting new images or embeddings into a finished run's categories, from its folder alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, BooleanArray, Float32Array, RecordBatch};
use serde::Serialize;

use super::classifier::{Classified, Classifier};
use super::device::Hardware;
use super::model::{INPUT, Input};
use super::{Shard, finished_run};
use crate::config::{Auto, DeviceChoice, LabelDepth, Settings};
use crate::dataset::Dataset;
use crate::kernels::reuse_freed_buffers;
use crate::progress::Reporter;
use crate::store::{Cache, Digest, read_json, replace_file, tables, write_json};
use crate::vit::Architecture;

/// How much of a source one call covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Whole,
    /// Into a folder beside the table, named as it is but ending in `.shards`.
    One(Shard),
    /// Joins this many shards into the table, and computes nothing.
    Merge(usize),
}

/// What a shard leaves beside its table.
#[derive(Serialize, serde::Deserialize)]
struct Receipt {
    /// Of the run's model and the source.
    of: Digest,
    table: Digest,
    skipped: Vec<(String, String)>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Predicted {
    pub out: PathBuf,
    pub rows: usize,
    pub rows_new: usize,
    pub outliers: usize,
    /// The id of each row that could not be read, and why.
    pub skipped: Vec<(String, String)>,
}

/// Writes to `out` a category for each row of `settings.source`. Of the other settings only `device` and `memory.gpu` are
/// read: the preprocessing is the run's own.
pub fn predict(
    run: &Path,
    settings: &Settings,
    out: &Path,
    share: Share,
    cache: &Cache,
    reporter: &dyn Reporter,
) -> Result<Predicted> {
    reuse_freed_buffers();
    let model = finished_run(run, cache)?;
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

    let of = Digest::of_value(&(model, &dataset.digests, tables::as_text(&dataset.ids)?.iter().collect::<Vec<_>>()));
    let device = match settings.device {
        Auto::Is(device) => device,
        // Only images go through a model.
        Auto::Auto => match read_json(&run.join(INPUT))? {
            Input::Images { .. } => {
                Hardware::new(cache).choose(settings, Some(&Architecture::of_saved(&run.join("model"))?), reporter)
            }
            Input::Embeddings => DeviceChoice::Cpu,
        },
    };
    let classifier = Classifier { run, device, memory: &settings.memory, cache, reporter };
    let file_of = |shard: Shard| out.with_extension("shards").join(shard.file_name()).with_extension("parquet");
    let (out, (table, skipped)) = match share {
        Share::Whole => {
            let classified = classifier.classify(&dataset, &dataset.all_rows())?;
            dataset.remaining(&classified.failed)?;
            (out.into(), tabulate(&dataset, classified)?)
        }
        Share::One(shard) => {
            std::fs::create_dir_all(out.with_extension("shards"))?;
            (file_of(shard), tabulate(&dataset, classifier.classify(&dataset, &shard.rows(dataset.labels.len()))?)?)
        }
        Share::Merge(count) => (out.into(), merge(&dataset, of, count, file_of)?),
    };
    let columns = table.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(table.columns().to_vec());
    replace_file(&out, |temporary| tables::write(temporary, columns.collect()))?;
    if let Share::One(_) = share {
        write_json(
            &out.with_extension("json"),
            &Receipt { of, table: Digest::of_file(&out)?, skipped: skipped.clone() },
        )?;
    }
    let [rows_new, outliers] = ["is_new", "is_outlier"].map(|name| table[name].as_boolean().true_count());
    Ok(Predicted { out, rows: table.num_rows(), rows_new, outliers, skipped })
}

/// The predictions, and the id of each row that could not be read with the reason.
type Table = (RecordBatch, Vec<(String, String)>);

fn tabulate(dataset: &Dataset, Classified { rows, choices, failed, model }: Classified) -> Result<Table> {
    let flags = |of: &dyn Fn(&_) -> bool| Arc::new(choices.iter().map(|c| Some(of(c))).collect::<BooleanArray>());
    let table = RecordBatch::try_from_iter([
        ("id", tables::take(&dataset.ids, &rows)?),
        ("category", tables::texts(choices.iter().map(|choice| Some(&model.categories[choice.prototype].category)))),
        ("is_new", flags(&|choice| model.is_new(choice))),
        ("confidence", Arc::new(Float32Array::from_iter_values(choices.iter().map(|choice| model.confidence(choice))))),
        ("is_outlier", flags(&|choice| choice.cosine < model.outlier_below)),
    ])?;
    let mut skipped: Vec<_> = failed.into_iter().map(|(row, reason)| (dataset.id(row), reason)).collect();
    skipped.sort();
    Ok((table, skipped))
}

fn merge(dataset: &Dataset, of: Digest, count: usize, file_of: impl Fn(Shard) -> PathBuf) -> Result<Table> {
    let (mut parts, mut skipped) = (Vec::new(), Vec::new());
    for shard in Shard::all(count) {
        let (file, again) = (file_of(shard), format!("run it with --shard {shard}"));
        let receipt: Receipt =
            read_json(&file.with_extension("json")).with_context(|| format!("shard {shard} is missing; {again}"))?;
        ensure!(receipt.of == of, "shard {shard} is of another run or source; {again}");
        ensure!(Digest::of_file(&file).ok() == Some(receipt.table), "{} is damaged; {again}", file.display());
        parts.push(tables::read(&file, &[&[]])?);
        skipped.extend(receipt.skipped);
    }
    let table =
        arrow_select::concat::concat_batches(parts.first().context("there are no shards")?.schema_ref(), &parts)?;
    let (found, expected) = (tables::as_text(&table["id"])?, tables::as_text(&dataset.ids)?);
    let mut ids: HashSet<&str> =
        found.iter().flatten().chain(skipped.iter().map(|(id, _): &(String, _)| id.as_str())).collect();
    let is_once = found.len() + skipped.len() == expected.len() && expected.iter().flatten().all(|id| ids.remove(id));
    ensure!(is_once, "the shards do not hold each row once; run them again");
    skipped.sort();
    Ok((table, skipped))
}
