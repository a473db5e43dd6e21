//! From images to their pretrained embeddings.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, anyhow};

use super::Embeddings;
use crate::cluster::Rows;
use crate::config::{ByteSize, Patches};
use crate::dataset::{Dataset, Image};
use crate::error::Error;
use crate::kernels::Engine;
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, tables};
use crate::tokens::{Features, Images, Pretrained, Tools};
use crate::vit::Checkpoint;

/// What `newkind extract` gives these images, in their order. Of the settings it reads `backbone.model`, `device`,
/// `extract.fit` and `extract.precision`. An image that cannot be read is an error, and the others stay in the cache.
pub fn embed(
    images: Vec<Image>,
    mut settings: Settings,
    cache: Cache,
    reporter: Arc<dyn Reporter>,
) -> Result<Embeddings, Error> {
    settings.check()?;
    let checkpoint = Checkpoint::find(&settings.backbone.model, &cache, &*reporter)?;
    let machine = settings.machine(Some(&checkpoint.architecture), Some(&cache), &*reporter);
    let mut all = Rows { values: Vec::new(), width: checkpoint.architecture.width };
    let fit = settings.extract.fit.settle(checkpoint.architecture.usual_fit());
    let model = &Pretrained::new(checkpoint, fit, settings.precision(&machine)?, &machine);
    let (ids, labels) = (tables::texts((0..images.len()).map(|row| Some(row.to_string()))), vec![None; images.len()]);
    let dataset = &Dataset::of_images(ids, labels, images, Path::new("embed"), &cache);
    let tools = &Tools { machine, cache_size: ByteSize(cache.limit(settings.cache.max_size)?), cache, reporter };
    let keep = |_: &[usize], points: Rows| {
        all.values.extend(points.values);
        Ok(())
    };
    let features = Features::pretrained(Images { dataset, model, tools }, Patches::None, false)?;
    let failed = features.embed("embed", &dataset.all_rows(), keep).map_err(Engine::advise)?;
    tools.cache.trim(tools.cache_size.0)?;
    if let Some((&row, reason)) = failed.iter().min() {
        let file = dataset.file(row).map_or(String::new(), |path| format!(" ({})", path.display()));
        Err(anyhow!("{} of the images cannot be used; the first is number {row}{file}: {reason}", failed.len()))?;
    }
    Ok(Embeddings::of(all))
}
