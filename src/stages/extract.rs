//! The first stage: each row's pretrained CLS embedding, and an image's patch features.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use bytemuck::cast_slice;

use super::context::Context;
use super::plan::training_rows;
use super::tokens::{self, Bank, in_parallel};
use crate::config::Patches;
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

pub fn skipped_ids(out: &Path) -> Result<HashSet<String>> {
    let ids = tables::as_text(tables::read(&out.join(SKIPPED), &[&["id"]])?.column(0))?;
    Ok(ids.iter().flatten().map(String::from).collect())
}

/// Writes `id`, `label` and `embedding`. `values` appends the embedding of the row at a place in `rows`.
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
    if let Some(&first) = rows.first() {
        let id = context.dataset.id(first);
        context.reporter.note(&format!(
            "skipped {} of the {} (see {SKIPPED}), such as {id:?}: {}",
            rows.len(),
            context.noun(),
            reasons[0]
        ));
    }
    let columns = vec![
        ("id", tables::take(&context.dataset.ids, &rows)?),
        ("reason", tables::texts(reasons.into_iter().map(Some))),
    ];
    tables::write(&folder.join(SKIPPED), columns)
}

/// The rows that did not fail, of which there must be some.
fn remaining(context: &Context, failed: &HashMap<usize, String>) -> Result<Vec<usize>> {
    let rows: Vec<usize> = (0..context.dataset.labels.len()).filter(|row| !failed.contains_key(row)).collect();
    if rows.is_empty() {
        bail!("none of the {} can be used; the first is {:?}: {}", context.noun(), context.dataset.id(0), failed[&0]);
    }
    Ok(rows)
}

/// An image's record is its CLS embedding, then its patch features.
fn from_images(
    context: &Context,
    architecture: &Architecture,
    force: bool,
    folder: &Path,
) -> Result<HashMap<usize, String>> {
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
        true => HashMap::new(),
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
                    .map(|head| in_parallel(context, tokens, |tokens| Ok(values(&head.forward(tokens)?)?)));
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

    let rows = remaining(context, &failed)?;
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

/// Embeddings are checked and scaled to length 1. Their width is the one that most rows have.
fn from_embeddings(context: &Context, folder: &Path) -> Result<HashMap<usize, String>> {
    let (mut failed, mut by_width) = (HashMap::new(), BTreeMap::<usize, (Vec<usize>, Vec<f32>)>::new());
    context.dataset.read(&context.listed().rows, |row, content| {
        match content.map(|bytes| bytemuck::pod_collect_to_vec::<u8, f32>(&bytes)) {
            Ok(values) if values.iter().any(|value| !value.is_finite()) => {
                failed.extend([(row, "the embedding holds NaN or infinity".into())])
            }
            Ok(values) if values.iter().all(|&value| value == 0.0) => {
                failed.extend([(row, "the embedding is empty or all zeros".into())])
            }
            Ok(values) => {
                let (rows, all) = by_width.entry(values.len()).or_default();
                rows.push(row);
                all.extend(values);
            }
            Err(reason) => failed.extend([(row, reason)]),
        }
        Ok(())
    })?;
    let width = by_width.iter().max_by_key(|(_, (rows, _))| rows.len()).map_or(0, |(width, _)| *width);
    let (_, values) = by_width.remove(&width).unwrap_or_default();
    for (odd, (rows, _)) in by_width {
        failed.extend(
            rows.into_iter().map(|row| (row, format!("the embedding has {odd} values where most have {width}"))),
        );
    }
    let rows = remaining(context, &failed)?;
    let points = Rows { values, width }.into_unit();
    write_embeddings(context, &folder.join(CLS), &rows, width, |place| points.row(place))?;
    Ok(failed)
}
