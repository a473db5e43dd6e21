//! The first stage: each row's pretrained CLS embedding, and an image's patch features.

use std::collections::{BTreeMap, HashSet};
use std::path::Path;

use anyhow::Result;
use candle_core::Tensor;

use super::context::Context;
use super::patches::PatchFiles;
use super::plan::training_rows;
use super::recorder::record;
use super::tokens::{self, Bank};
use crate::config::Patches;
use crate::dataset::Failures;
use crate::kernels::{Gathered, Rows};
use crate::methods::Tuned;
use crate::store::tables::{self, GROUP_VALUES, Writer};
use crate::store::{Area, Ingredients, Series};
use crate::vit::Architecture;

pub const CLS: &str = "cls.parquet";
pub const SKIPPED: &str = "skipped.parquet";
pub const NOT_FINITE: &str = "check backbone.model, or set extract.precision=f32";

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

    /// Computes those of `rows` that are missing. With `discard`, their stored tokens are not used. `grown` is shown
    /// the features as they come.
    pub fn complete(
        &mut self,
        rows: &[usize],
        discard: bool,
        grown: impl FnMut(&Series) -> Result<()> + Send,
    ) -> Result<Failures> {
        let (context, missing, last) = (self.context, self.missing(rows), self.architecture.last_block());
        if missing.is_empty() {
            return Ok(Failures::new());
        }
        // A GPU computes tokens again more quickly than a disk gives them back.
        let (training, mut head) = (training_rows(&context.settings, &context.listed()), None);
        let keep = |row: usize| context.on_cpu() && training.binary_search(&row).is_ok();
        let (mut bank, pace) = (Bank::open(context, &Tuned::new(), 0, last, rows.to_vec(), discard)?, context.pace()?);
        record(&mut self.series, NOT_FINITE, grown, |recorder| {
            bank.stream("extract", &missing, keep, |images, tokens| {
                let vit = context.vit()?;
                if let (None, Some(pool)) = (&head, self.pool) {
                    head = Some(vit.patch_head(pool, Some(context.settings.extract.precision.settled()))?);
                }
                let cls = vit.features(&Gathered::new(tokens, &vit.device)?, last)?;
                let Some(head) = &head else { return recorder(images, &cls) };
                let grids = pace.run(tokens, |tokens| Ok(head.forward(&Gathered::new(tokens, &vit.device)?)?))?;
                recorder(images, &Tensor::cat(&[cls, Tensor::cat(&grids, 0)?.flatten_from(1)?], 1)?)
            })
        })
    }

    fn write_cls(&self, rows: &[usize], folder: &Path) -> Result<()> {
        let (context, width, path) = (self.context, self.architecture.width, folder.join(CLS));
        let mut table = Writer::on_all_cores(&path);
        for rows in rows.chunks((GROUP_VALUES / width).max(1)) {
            let records = self.series.snapshot(rows.iter().map(|&row| context.dataset.digests[row]))?;
            write_embeddings(context, &mut table, rows, records.rows(0..rows.len(), 0..width))?;
        }
        table.finish()
    }
}

fn from_images(context: &Context, architecture: &Architecture, force: bool, folder: &Path) -> Result<Failures> {
    let (mut features, dataset) = (Features::open(context, architecture, force)?, &context.dataset);
    let shape = [features.patches, architecture.width];
    let mut work = |mut files: Option<&mut PatchFiles>| {
        let grown = |series: &Series| files.iter_mut().try_for_each(|files| files.advance(series));
        let failed = features.complete(&dataset.all_rows(), force, grown)?;
        let readable = dataset.remaining(&failed)?;
        files.iter_mut().try_for_each(|files| files.finish(&readable, &features.series))?;
        features.write_cls(&readable, folder).map(|()| failed)
    };
    if shape[0] == 0 {
        work(None)
    } else {
        PatchFiles::write(dataset, shape, &folder.join("patches"), |files| work(Some(files)))
    }
}

fn from_embeddings(context: &Context, folder: &Path) -> Result<Failures> {
    let (dataset, path) = (&context.dataset, folder.join(CLS));
    let mut table = Writer::on_all_cores(&path);
    let failed =
        dataset.embeddings(&dataset.all_rows(), |rows, points| write_embeddings(context, &mut table, rows, points))?;
    dataset.remaining(&failed)?;
    table.finish()?;
    Ok(failed)
}
