//! From images to their features, through the cache. A killed run goes on from there.

use std::sync::Arc;

use anyhow::Result;
use candle_core::Tensor;

use super::recorder::record;
use super::{Bank, Images, TokenSource};
use crate::config::{Patches, Precision};
use crate::dataset::Failures;
use crate::kernels::{Gathered, Rows};
use crate::store::{Area, Ingredients, Series};
use crate::vit::{Tuned, digest_of};

/// An image's record is its CLS embedding, then its patch features.
pub struct Features<'a> {
    images: Images<'a>,
    tuned: Tuned,
    /// Of the tokens that they are made from.
    eight_bit: bool,
    held: Option<Arc<TokenSource<'a>>>,
    pool: Option<usize>,
    discard: bool,
    pub series: Series,
}

impl<'a> Features<'a> {
    /// With `discard`, what is stored is thrown away, and so are the tokens behind it.
    pub fn pretrained(images: Images<'a>, patches: Patches, discard: bool) -> Result<Self> {
        let (model, pool) = (images.architecture(), images.architecture().pool_for(patches));
        let key = images.of_tokens(&Tuned::new(), images.view(0, 0), model.last_block())?.value("pool", pool);
        let (series, eight_bit) =
            (series(images, key, 1 + model.squares(patches), discard)?, images.model.precision == Precision::Int8);
        Ok(Self { images, tuned: Tuned::new(), eight_bit, held: None, pool, discard, series })
    }

    /// Under `tuned` weights, from tokens in the format that training read. A GPU may still hold some of those.
    pub fn trained(
        images: Images<'a>,
        tuned: &Tuned,
        eight_bit: bool,
        held: Option<Arc<TokenSource<'a>>>,
    ) -> Result<Self> {
        let key = images.ingredients("trained features").value("8 bits", eight_bit).input("tuned", digest_of(tuned)?);
        let series = series(images, key.code(env!("NEWKIND_FINETUNE_CODE")), 1, false)?;
        Ok(Self { images, tuned: tuned.clone(), eight_bit, held, pool: None, discard: false, series })
    }

    pub fn missing(&self, rows: &[usize]) -> Vec<usize> {
        self.series.missing(rows, &self.images.dataset.digests)
    }

    /// Computes those of `rows` that are missing, and stores the tokens of those in `keep`; both ascend. `grown` is
    /// shown the features as they come.
    pub fn complete(
        &mut self,
        task: &str,
        rows: &[usize],
        keep: &[usize],
        grown: impl FnMut(&Series) -> Result<()> + Send,
    ) -> Result<Failures> {
        let (images, missing, last) = (self.images, self.missing(rows), self.images.architecture().last_block());
        if missing.is_empty() {
            return Ok(Failures::new());
        }
        let mut bank = Bank::open(images, &self.tuned, images.view(0, 0), (last, self.eight_bit), rows, self.discard)?;
        self.held.iter().for_each(|source| bank.hold(source));
        let (vit, pace) = (images.vit()?.with(self.tuned.clone()), images.pace()?);
        let head = self.pool.map(|pool| vit.patch_head(pool, Some(images.model.precision))).transpose()?;
        // A GPU computes tokens again more quickly than a disk gives them back.
        let keep = |row: usize| images.tools.machine.on_cpu() && keep.binary_search(&row).is_ok();
        let advice = match self.tuned.is_empty() {
            true => "check the model, or run it with extract.precision=f32 or on a CPU",
            false => "lower finetune.lr",
        };
        record(&mut self.series, advice, grown, |recorder| {
            bank.stream(task, &missing, keep, |digests, tokens| {
                let cls = vit.features(&Gathered::new(tokens, &vit.device)?, last)?;
                let Some(head) = &head else { return recorder(digests, &cls) };
                let grids = pace.run(tokens, |tokens| Ok(head.forward(&Gathered::new(tokens, &vit.device)?)?))?;
                recorder(digests, &Tensor::cat(&[cls, Tensor::cat(&grids, 0)?.flatten_from(1)?], 1)?)
            })
        })
    }

    /// Hands on the readable ones of `rows` with their records, in order, and returns why the others are not.
    pub fn embed(
        mut self,
        task: &str,
        rows: &[usize],
        visit: impl FnMut(&[usize], Rows) -> Result<()>,
    ) -> Result<Failures> {
        let failed = self.complete(task, rows, &[], |_| Ok(()))?;
        let readable: Vec<usize> = rows.iter().copied().filter(|row| !failed.contains_key(row)).collect();
        self.series.scan(&readable, &self.images.dataset.digests, visit).map(|()| failed)
    }
}

/// With so many `features` to an image.
fn series(images: Images, key: Ingredients, features: usize, discard: bool) -> Result<Series> {
    let size = 4 * images.architecture().width * features;
    Series::open(&images.tools.cache, Area::Features, key.key(), size, &images.dataset.digests, discard)
}
