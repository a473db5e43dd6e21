//! The first stage: each row's pretrained CLS embedding, and an image's patch features.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use bytemuck::cast_slice;

use super::context::Context;
use super::feed::in_parallel;
use super::plan::training_rows;
use super::tokens::{self, Bank};
use crate::config::Patches;
use crate::dataset::Failures;
use crate::kernels::{Rows, values};
use crate::methods::Tuned;
use crate::store::tables::{self, GROUP_VALUES, Writer};
use crate::store::{Area, Ingredients, Series};
use crate::vit::Architecture;

pub const CLS: &str = "cls.parquet";
pub const SKIPPED: &str = "skipped.parquet";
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

/// Writes a row group of `id`, `label` and `embedding`.
pub fn write_embeddings(context: &Context, table: &mut Writer, rows: &[usize], points: Rows) -> Result<()> {
    let embeddings = ("embedding", tables::float_lists(points.values, &[points.width]));
    table.write([context.id_and_label(rows)?, vec![embeddings]].concat())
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

/// The cached features of a source's images. An image's record is its CLS embedding, then its patch features.
pub struct Features<'a> {
    context: &'a Context,
    architecture: &'a Architecture,
    pool: Option<usize>,
    patches: usize,
    series: Series,
}

impl<'a> Features<'a> {
    /// With `discard`, what is stored is thrown away.
    pub fn open(context: &'a Context, architecture: &'a Architecture, discard: bool) -> Result<Self> {
        let pool = match context.settings.extract.patches {
            Patches::Pooled => Some(architecture.pool()),
            Patches::Full => Some(1),
            Patches::None => None,
        };
        let patches = pool.map_or(0, |pool| (architecture.grid() / pool).pow(2));
        let key = tokens::ingredients(context, &Tuned::new(), 0, architecture.last_block())?.value("pool", pool).key();
        let size = 4 * architecture.width * (1 + patches);
        let series = Series::open(&context.cache, Area::Features, key, size, &context.dataset.digests, discard)?;
        Ok(Self { context, architecture, pool, patches, series })
    }

    pub fn missing(&self, rows: &[usize]) -> Vec<usize> {
        self.series.missing(rows, &self.context.dataset.digests)
    }

    /// Computes those of `rows` that are missing. With `discard`, their stored tokens are not used.
    pub fn complete(&mut self, rows: &[usize], discard: bool) -> Result<Failures> {
        let (context, missing, last) = (self.context, self.missing(rows), self.architecture.last_block());
        if missing.is_empty() {
            return Ok(Failures::new());
        }
        // On a GPU, tokens that training will not use are quicker to compute again than to store.
        let worth_storing = context.on_cpu() || context.settings.finetune.first_block.settled() == last;
        let (training, mut head) = (training_rows(&context.settings, &context.listed()), None);
        let keep = |row: usize| worth_storing && training.binary_search(&row).is_ok();
        let mut bank = Bank::open(context, &Tuned::new(), 0, last, rows.to_vec(), discard)?;
        let failed = bank.stream("extract", &missing, keep, |images, tokens| {
            let vit = context.vit()?;
            if let (None, Some(pool)) = (&head, self.pool) {
                head = Some(vit.patch_head(pool, Some(context.settings.extract.precision.settled()))?);
            }
            let cls = Rows::from_tensor(&vit.features(tokens, last)?)?;
            let grids = head
                .as_ref()
                .map(|head| in_parallel(context.on_cpu(), tokens, |tokens| Ok(values(&head.forward(tokens)?)?)));
            let (grids, each) = (grids.transpose()?.unwrap_or_default(), self.patches * cls.width);
            ensure!(
                cls.values.iter().all(|value| value.is_finite()),
                "the model's output is not finite; check backbone.model, or set extract.precision=f32"
            );
            for (i, image) in images.iter().enumerate() {
                self.series.append(*image, cast_slice(&[cls.row(i), &grids[i * each..][..each]].concat()))?;
            }
            self.series.save_if_due()
        })?;
        self.series.save()?;
        Ok(failed)
    }

    /// The `values` of some rows' records.
    fn part(&self, rows: &[usize], values: std::ops::Range<usize>) -> Result<Rows> {
        let part = |rows: &[usize]| {
            let records = self.series.rows(rows.iter().map(|&row| self.context.dataset.digests[row]))?;
            Ok(records.iter().flat_map(|record| &record[values.clone()]).copied().collect::<Vec<f32>>())
        };
        Ok(Rows { values: rows.chunks(64).map(part).collect::<Result<Vec<_>>>()?.concat(), width: values.len() })
    }

    fn write(&self, rows: &[usize], folder: &Path) -> Result<()> {
        let (context, width, path) = (self.context, self.architecture.width, folder.join(CLS));
        let mut table = Writer::new(&path);
        for rows in rows.chunks((GROUP_VALUES / width).max(1)) {
            write_embeddings(context, &mut table, rows, self.part(rows, 0..width)?)?;
        }
        table.finish()?;
        if self.patches == 0 {
            return Ok(());
        }
        fs::create_dir(folder.join("patches"))?;
        let group = (GROUP_VALUES / (self.patches * width)).max(1);
        for (i, rows) in rows.chunks(group * GROUPS_PER_FILE).enumerate() {
            let path = folder.join(format!("patches/part-{i:05}.parquet"));
            let mut table = Writer::new(&path);
            for rows in rows.chunks(group) {
                let patches = tables::float_lists(
                    self.part(rows, width..width * (1 + self.patches))?.values,
                    &[self.patches, width],
                );
                table.write(vec![("id", tables::take(&context.dataset.ids, rows)?), ("patches", patches)])?;
            }
            table.finish()?;
        }
        Ok(())
    }
}

fn from_images(context: &Context, architecture: &Architecture, force: bool, folder: &Path) -> Result<Failures> {
    let mut features = Features::open(context, architecture, force)?;
    let failed = features.complete(&context.dataset.all_rows(), force)?;
    features.write(&context.dataset.remaining(&failed)?, folder)?;
    Ok(failed)
}

fn from_embeddings(context: &Context, folder: &Path) -> Result<Failures> {
    let (dataset, path) = (&context.dataset, folder.join(CLS));
    let mut table = Writer::new(&path);
    let failed =
        dataset.embeddings(&dataset.all_rows(), |rows, points| write_embeddings(context, &mut table, rows, points))?;
    dataset.remaining(&failed)?;
    table.finish()?;
    Ok(failed)
}
