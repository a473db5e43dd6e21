//! The first stage: each row's pretrained CLS embedding, and an image's patch features.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bytemuck::cast_slice;

use super::context::Context;
use super::feed::in_parallel;
use super::plan::training_rows;
use super::tokens::{self, Bank};
use crate::config::Patches;
use crate::dataset::Failures;
use crate::kernels::{Rows, values};
use crate::methods::Tuned;
use crate::store::tables::{self, GROUP_VALUES};
use crate::store::{Area, Digest, Ingredients, Series};
use crate::vit::Architecture;

pub const CLS: &str = "cls.parquet";
pub const SKIPPED: &str = "skipped.parquet";
/// SEPNet averages squares of this many patches a side.
const POOL: usize = 4;
const GROUPS_PER_FILE: usize = 16;

pub fn ingredients(context: &Context) -> Ingredients {
    let keys: &[&str] = if context.checkpoint.is_some() { &["extract.patches"] } else { &[] };
    context.with_source("extract").settings(&context.settings, keys)
}

/// How many rows were skipped for each reason.
pub fn skipped_reasons(out: &Path) -> Result<BTreeMap<String, usize>> {
    let (reasons, mut counts) =
        (tables::as_text(tables::read(&out.join(SKIPPED), &[&["reason"]])?.column(0))?, BTreeMap::new());
    reasons.iter().flatten().for_each(|reason| *counts.entry(reason.into()).or_default() += 1);
    Ok(counts)
}

pub fn skipped_ids(out: &Path) -> Result<HashSet<String>> {
    let ids = tables::as_text(tables::read(&out.join(SKIPPED), &[&["id"]])?.column(0))?;
    Ok(ids.iter().flatten().map(String::from).collect())
}

/// Writes `id`, `label` and `embedding`. `embedding` gives that of the row at a place in `rows`.
pub fn write_embeddings<'a>(
    context: &Context,
    path: &Path,
    rows: &[usize],
    width: usize,
    embedding: impl Fn(usize) -> &'a [f32],
) -> Result<()> {
    let group = (GROUP_VALUES / width).max(1);
    let batch = |(i, rows): (usize, &[usize])| {
        let values = (0..rows.len()).map(|place| embedding(i * group + place)).collect::<Vec<_>>().concat();
        Ok([context.id_and_label(rows)?, vec![("embedding", tables::float_lists(values, &[width]))]].concat())
    };
    tables::write_batches(path, rows.chunks(group).enumerate().map(batch))
}

pub fn compute(context: &Context, force: bool, folder: &Path) -> Result<()> {
    let failed = match &context.checkpoint {
        Some(checkpoint) => from_images(context, &checkpoint.architecture, force, folder)?,
        None => from_embeddings(context, folder)?,
    };
    let (rows, reasons): (Vec<usize>, Vec<&String>) = failed.iter().collect::<BTreeMap<_, _>>().into_iter().unzip();
    let columns = vec![
        ("id", tables::take(&context.dataset.ids, &rows)?),
        ("reason", tables::texts(reasons.into_iter().map(Some))),
    ];
    tables::write(&folder.join(SKIPPED), columns)
}

/// An image's record is its CLS embedding, then its patch features.
fn from_images(context: &Context, architecture: &Architecture, force: bool, folder: &Path) -> Result<Failures> {
    let (settings, digests, listed) = (&context.settings, &context.dataset.digests, context.listed());
    let (width, last, pretrained) = (architecture.width, architecture.last_block(), Tuned::new());
    let pool = match settings.extract.patches {
        Patches::Pooled => Some(POOL.min(architecture.grid())),
        Patches::Full => Some(1),
        Patches::None => None,
    };
    let patches = pool.map_or(0, |pool| (architecture.grid() / pool).pow(2));
    let key = tokens::ingredients(context, &pretrained, 0, last)?.value("pool", pool).key();
    let mut features = Series::open(&context.cache, Area::Features, key, 4 * width * (1 + patches), digests, force)?;

    let missing: Vec<usize> = listed.rows.iter().copied().filter(|&row| features.get(digests[row]).is_none()).collect();
    // On a GPU, tokens that training will not use are quicker to compute again than to store.
    let worth_storing = context.on_cpu() || settings.finetune.first_block.settled() == last;
    let (training, mut head) = (training_rows(settings, &listed), None);
    let keep = |row: usize| worth_storing && training.binary_search(&row).is_ok();
    let failed = match missing.is_empty() {
        true => Failures::new(),
        false => Bank::open(context, &pretrained, 0, last, listed.rows.clone(), force)?.stream(
            "extract",
            &missing,
            keep,
            |images, tokens| {
                let vit = context.vit()?;
                if let (None, Some(pool)) = (&head, pool) {
                    head = Some(vit.patch_head(pool, settings.extract.precision.settled())?);
                }
                let cls = Rows::from_tensor(&vit.features(tokens, last)?)?;
                let grids = head
                    .as_ref()
                    .map(|head| in_parallel(context.on_cpu(), tokens, |tokens| Ok(values(&head.forward(tokens)?)?)));
                let grids = grids.transpose()?.unwrap_or_default();
                ensure!(
                    cls.values.iter().all(|value| value.is_finite()),
                    "the model's output is not finite; check backbone.model, or set extract.precision=f32"
                );
                for (i, image) in images.iter().enumerate() {
                    features.append(
                        *image,
                        cast_slice(&[cls.row(i), &grids[i * patches * width..][..patches * width]].concat()),
                    )?;
                }
                features.save_if_due()
            },
        )?,
    };
    features.save()?;

    let rows = context.dataset.remaining(&failed)?;
    let record = |image: Digest| {
        features.get(image).map(|bytes| cast_slice::<u8, f32>(bytes)).context("a feature is missing from the cache")
    };
    let records = rows.iter().map(|&row| record(digests[row])).collect::<Result<Vec<_>>>()?;
    write_embeddings(context, &folder.join(CLS), &rows, width, |place| &records[place][..width])?;
    if patches > 0 {
        write_patches(context, &folder.join("patches"), &rows, &records, [patches, width])?;
    }
    Ok(failed)
}

fn write_patches(
    context: &Context,
    folder: &Path,
    rows: &[usize],
    records: &[&[f32]],
    shape: [usize; 2],
) -> Result<()> {
    fs::create_dir(folder)?;
    let group = (GROUP_VALUES / (shape[0] * shape[1])).max(1);
    let batch = |(rows, records): (&[usize], &[&[f32]])| {
        let values = records.iter().map(|record| &record[shape[1]..]).collect::<Vec<_>>().concat();
        Ok(vec![("id", tables::take(&context.dataset.ids, rows)?), ("patches", tables::float_lists(values, &shape))])
    };
    for (i, (rows, records)) in
        rows.chunks(group * GROUPS_PER_FILE).zip(records.chunks(group * GROUPS_PER_FILE)).enumerate()
    {
        tables::write_batches(
            &folder.join(format!("part-{i:05}.parquet")),
            rows.chunks(group).zip(records.chunks(group)).map(batch),
        )?;
    }
    Ok(())
}

fn from_embeddings(context: &Context, folder: &Path) -> Result<Failures> {
    let (points, failed) = context.dataset.embeddings()?;
    write_embeddings(context, &folder.join(CLS), &context.dataset.remaining(&failed)?, points.width, |place| {
        points.row(place)
    })?;
    Ok(failed)
}
