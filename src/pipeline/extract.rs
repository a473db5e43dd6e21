//! The first stage: each row's pretrained CLS embedding, and an image's patch features.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use serde::Serialize;

use super::files::{CLS, DIGESTS, SKIPPED};
use super::source::Source;
use super::stage::Inputs;
use crate::config::Patches;
use crate::dataset::{Failures, Kind};
use crate::store::tables::{self, GROUP_VALUES, Writer};
use crate::store::{PatchFiles, Series};
use crate::tokens::{Features, Images, Tools};

#[derive(Serialize)]
pub struct Extract<'a> {
    #[serde(flatten)]
    pub source: &'a Source,
    #[serde(rename = "extract.patches")]
    pub patches: Patches,
    /// The rows whose tokens training will want from the cache.
    #[serde(skip)]
    pub keep: &'a [usize],
}

impl Inputs for Extract<'_> {
    const CODE: &'static str = env!("NEWKIND_EXTRACT_CODE");

    fn compute(&self, tools: &Tools, force: bool, folder: &Path) -> Result<()> {
        let (source, dataset, path) = (self.source, &self.source.dataset, folder.join(CLS));
        let mut table = Writer::on_all_cores(&path);
        let failed = match source.images(tools) {
            Some(images) => self.of_images(images, force, folder, &mut table)?,
            None => dataset
                .embeddings(&dataset.all_rows(), |rows, points| source.write_embeddings(&mut table, rows, points))?,
        };
        dataset.remaining(&failed)?;
        table.finish()?;
        if dataset.kind == Kind::Images {
            let digests = tables::texts(dataset.digests.iter().map(|digest| Some(digest.to_string())));
            tables::write(&folder.join(DIGESTS), vec![("id", dataset.ids.clone()), ("blake3", digests)])?;
        }
        let (rows, reasons): (Vec<usize>, Vec<&String>) = failed.iter().collect::<BTreeMap<_, _>>().into_iter().unzip();
        let (ids, reasons) = (tables::take(&dataset.ids, &rows)?, tables::texts(reasons.into_iter().map(Some)));
        tables::write(&folder.join(SKIPPED), vec![("id", ids), ("reason", reasons)])
    }
}

impl Extract<'_> {
    fn of_images(&self, images: Images, force: bool, folder: &Path, table: &mut Writer) -> Result<Failures> {
        let (mut features, dataset) = (Features::pretrained(images, self.patches, force)?, images.dataset);
        let [squares, width] = [images.architecture().squares(self.patches), images.architecture().width];
        let mut work = |mut files: Option<&mut PatchFiles>| {
            let grown = |series: &Series| files.iter_mut().try_for_each(|files| files.advance(series));
            let failed = features.complete("extract", &dataset.all_rows(), self.keep, grown)?;
            let readable = dataset.remaining(&failed)?;
            files.iter_mut().try_for_each(|files| files.finish(&readable, &features.series))?;
            for rows in readable.chunks((GROUP_VALUES / width).max(1)) {
                let records = features.series.snapshot(images.digests(rows))?;
                self.source.write_embeddings(table, rows, records.rows(0..rows.len(), 0..width))?;
            }
            Ok(failed)
        };
        let (rows, folder) = ((&*dataset.ids, &dataset.digests[..]), folder.join("patches"));
        if squares == 0 {
            work(None)
        } else {
            PatchFiles::write(rows, [squares, width], &folder, |files| work(Some(files)))
        }
    }
}
