//! Sorting new images or embeddings into a finished run's categories, from its folder alone.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, RecordBatch};
use serde::Serialize;

use super::Shard;
use crate::config::{Auto, ByteSize, DeviceChoice, LabelDepth, Split};
use crate::dataset::Dataset;
use crate::error::Error;
use crate::kernels::Engine;
use crate::pipeline::classify::{Classified, classify};
use crate::pipeline::files::{INPUT, Input, assigned, finished_run};
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, Digest, is_sealed_table, read_json, tables, write_sealed_table};
use crate::tokens::Tools;
use crate::vit::Checkpoint;

/// How much of a source one call covers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Whole,
    /// Into a folder beside the table, named as it is but ending in `.shards`.
    One(Shard),
    /// Joins this many shards into the table, and computes nothing.
    Merge(usize),
}

const RECEIPT: &str = "newkind predict";

/// What a table of predictions says of itself, in its metadata.
#[derive(Serialize, serde::Deserialize)]
struct Receipt {
    /// Of the run's model and the source.
    of: Digest,
    #[serde(flatten)]
    remarks: Remarks,
}

/// As in [`Predicted`].
#[derive(Clone, Default, Serialize, serde::Deserialize)]
struct Remarks {
    skipped: Vec<(String, String)>,
    #[serde(default)]
    unseen_groups: Vec<Vec<String>>,
}

/// What [`predict`] wrote.
#[derive(Clone, Debug, Serialize)]
pub struct Predicted {
    /// The table.
    pub out: PathBuf,
    /// How many rows it has.
    pub rows: usize,
    /// How many of them are in new categories.
    pub rows_new: usize,
    /// How many are unlike every category.
    pub outliers: usize,
    /// Some ids from each group of like rows that the run has no category for.
    pub unseen_groups: Vec<Vec<String>>,
    /// The id of each row that could not be read, and why.
    pub skipped: Vec<(String, String)>,
}

/// Writes to the Parquet file `out` a category for each row of the settings' source, from the finished run in the
/// folder `run`. Of the other settings only `device` and `memory.gpu` are read: the preprocessing is the run's own.
pub fn predict(
    run: &Path,
    settings: Settings,
    out: &Path,
    cache: Cache,
    reporter: Arc<dyn Reporter>,
) -> Result<Predicted, Error> {
    Ok(predict_share(run, settings, out, Share::Whole, cache, reporter)?)
}

pub fn predict_share(
    run: &Path,
    mut settings: Settings,
    out: &Path,
    share: Share,
    cache: Cache,
    reporter: Arc<dyn Reporter>,
) -> Result<Predicted> {
    let model = finished_run(run, &cache)?;
    let file_of = |shard: Shard| out.with_extension("shards").join(shard.file_name()).with_extension("parquet");
    let target = if let Share::One(shard) = share { file_of(shard) } else { out.into() };
    check_replaceable(&target)?;
    ensure!(
        out.extension().is_some_and(|ending| ending == "parquet"),
        "predictions are a Parquet table, so --out must end in .parquet"
    );
    (settings.source.label_depth, settings.source.columns.label) = (Auto::Is(LabelDepth::Level(0)), String::new());
    let (dataset, _) = Dataset::open(&mut settings.source, &Split::default(), &cache, &*reporter)?;

    let of = Digest::of_value(&(model, &dataset.digests, tables::as_text(&dataset.ids)?.iter().collect::<Vec<_>>()));
    let machine = match read_json(&run.join(INPUT))? {
        Input::Images { precision, .. } => {
            settings.extract.precision = Auto::Is(precision);
            settings.machine(
                Some(&Checkpoint::saved(&run.join("model"), &cache)?.architecture),
                Some(&cache),
                &*reporter,
            )
        }
        // Only images go through a model.
        Input::Embeddings => {
            Settings { device: Auto::Is(DeviceChoice::Cpu), ..settings }.machine(None, None, &*reporter)
        }
    };
    let tools = Tools { machine, cache, cache_size: ByteSize(u64::MAX), reporter };
    let classify = |rows: &[usize]| classify(run, &dataset, rows, &tools).map_err(Engine::advise);
    let (table, remarks) = match share {
        Share::Whole => {
            let classified = classify(&dataset.all_rows())?;
            dataset.remaining(&classified.failed)?;
            tabulate(&dataset, classified)?
        }
        Share::One(shard) => {
            std::fs::create_dir_all(out.with_extension("shards"))?;
            tabulate(&dataset, classify(&shard.rows(dataset.labels.len()))?)?
        }
        Share::Merge(count) => merge(&dataset, of, count, file_of)?,
    };
    let columns = table.schema_ref().fields().iter().map(|field| field.name().as_str()).zip(table.columns().to_vec());
    let receipt = serde_json::to_string(&Receipt { of, remarks: remarks.clone() })?;
    // The work may have taken hours.
    check_replaceable(&target)?;
    write_sealed_table(&target, columns.collect(), &[(RECEIPT, receipt)])?;
    let [rows_new, outliers] = ["is_new", "is_outlier"].map(|name| table[name].as_boolean().true_count());
    let Remarks { skipped, unseen_groups } = remarks;
    Ok(Predicted { out: target, rows: table.num_rows(), rows_new, outliers, unseen_groups, skipped })
}

fn check_replaceable(table: &Path) -> Result<()> {
    ensure!(
        table.symlink_metadata().is_err() || (is_sealed_table(table) && tables::note(table, RECEIPT).is_some()),
        "{} exists, and is not a table of predictions as newkind wrote it; move it, or choose another --out",
        table.display()
    );
    Ok(())
}

type Table = (RecordBatch, Remarks);

fn tabulate(dataset: &Dataset, found: Classified) -> Result<Table> {
    let (ids, unseen) = (tables::take(&dataset.ids, &found.rows)?, found.unseen()?);
    let columns = [vec![("id", ids)], assigned(found.categories(), &found.assignments)].concat();
    let table = RecordBatch::try_from_iter(columns)?;
    let mut skipped: Vec<_> = found.failed.into_iter().map(|(row, reason)| (dataset.id(row), reason)).collect();
    skipped.sort();
    let ids = |rows: Vec<usize>| rows.into_iter().map(|row| dataset.id(row)).collect();
    Ok((table, Remarks { skipped, unseen_groups: unseen.into_iter().map(ids).collect() }))
}

fn merge(dataset: &Dataset, of: Digest, count: usize, file_of: impl Fn(Shard) -> PathBuf) -> Result<Table> {
    let (mut parts, Remarks { mut skipped, mut unseen_groups }) = (Vec::new(), Remarks::default());
    for shard in Shard::all(count) {
        let (file, again) = (file_of(shard), format!("run it with --shard {shard}"));
        ensure!(file.exists(), "shard {shard} is missing; {again}");
        ensure!(is_sealed_table(&file), "{} is damaged or was edited; move it, and {again}", file.display());
        let receipt: Receipt = serde_json::from_str(&tables::note(&file, RECEIPT).unwrap_or_default())?;
        ensure!(receipt.of == of, "shard {shard} is of another run or source; {again}");
        parts.push(tables::read(&file, &[&[]])?);
        skipped.extend(receipt.remarks.skipped);
        unseen_groups.extend(receipt.remarks.unseen_groups);
    }
    let table =
        arrow_select::concat::concat_batches(parts.first().context("there are no shards")?.schema_ref(), &parts)?;
    let (found, expected) = (tables::as_text(&table["id"])?, tables::as_text(&dataset.ids)?);
    let mut ids: HashSet<&str> =
        found.iter().flatten().chain(skipped.iter().map(|(id, _): &(String, _)| id.as_str())).collect();
    let is_once = found.len() + skipped.len() == expected.len() && expected.iter().flatten().all(|id| ids.remove(id));
    ensure!(is_once, "the shards do not hold each row once; run them again");
    skipped.sort();
    Ok((table, Remarks { skipped, unseen_groups }))
}
