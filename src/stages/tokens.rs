//! The one operation behind every stage: the tokens of some images, under some weights, for a view, at a depth.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result, bail, ensure};

use super::context::Context;
use super::feed::{Feed, in_parallel};
use crate::config::ByteSize;
use crate::dataset::{Failures, View};
use crate::kernels::{TokenFormat, Tokens};
use crate::methods::{Tuned, digest_of};
use crate::progress::go_on;
use crate::store::{Area, Digest, Ingredients, Series};
use crate::vit::{Prefix, block_of};

/// Stored tokens to hand on at a time.
const STORED_WAVE: usize = 128;

pub struct Bank<'a> {
    context: &'a Context,
    /// Only the tensors that come before `depth`.
    tuned: Tuned,
    view: View,
    depth: usize,
    format: TokenFormat,
    series: Series,
    rows: Vec<usize>,
}

/// What the tokens of one image depend on, but for the image.
pub fn ingredients(context: &Context, tuned: &Tuned, view: usize, depth: usize) -> Result<Ingredients> {
    let seed = (view > 0).then_some(context.settings.seed);
    Ok(context.with_model("tokens").value("view", (view, seed)).value("depth", depth).input("tuned", digest_of(tuned)?))
}

impl<'a> Bank<'a> {
    /// The input of block `depth` for `rows`, which ascend. With `discard`, what is stored for them is thrown away.
    pub fn open(
        context: &'a Context,
        tuned: &Tuned,
        view: usize,
        depth: usize,
        rows: Vec<usize>,
        discard: bool,
    ) -> Result<Self> {
        let (settings, architecture) =
            (&context.settings, &context.checkpoint.as_ref().context("embeddings have no tokens")?.architecture);
        let mut tuned = tuned.clone();
        tuned.retain(|name, _| block_of(name) < Some(depth));
        let (key, format) = (
            ingredients(context, &tuned, view, depth)?.key(),
            architecture.token_format(settings.extract.precision.settled()),
        );
        let images: Vec<Digest> = rows.iter().map(|&row| context.dataset.digests[row]).collect();
        let series = Series::open(&context.cache, Area::Banks, key, format.bytes(), &images, discard)?;
        let view = View { size: architecture.image_size, fit: settings.extract.fit, number: view, seed: settings.seed };
        Ok(Self { context, tuned, view, depth, format, series, rows })
    }

    fn stored(&self, row: usize) -> Option<Tokens> {
        self.series.get(self.context.dataset.digests[row]).map(|bytes| self.format.read(bytes.clone()))
    }

    /// Every row's tokens, stored and mapped into memory.
    pub fn load(&mut self) -> Result<Vec<Tokens>> {
        let missing = self.series.missing(&self.rows, &self.context.dataset.digests);
        let task = format!("bank, view {}", self.view.number + 1);
        let failed = self.stream(&task, &missing, |_| true, |_, _| Ok(()))?;
        self.expect_none(&failed)?;
        self.rows.iter().map(|&row| self.stored(row).context("a stored image is missing from its bank")).collect()
    }

    /// For rows that `extract` has read.
    pub fn expect_none(&self, failed: &Failures) -> Result<()> {
        match failed.iter().min() {
            Some((&row, reason)) => bail!("{:?} could be read before, but now: {reason}", self.context.dataset.id(row)),
            None => Ok(()),
        }
    }

    /// Hands `sink` the tokens of each distinct image among `rows`, in no set order, and stores those that it has to
    /// compute if `keep` says so. Returns why each unreadable row is.
    pub fn stream(
        &mut self,
        task: &str,
        rows: &[usize],
        keep: impl Fn(usize) -> bool,
        mut sink: impl FnMut(&[Digest], &[Tokens]) -> Result<()>,
    ) -> Result<Failures> {
        let (context, view, mut seen) = (self.context, self.view, HashSet::new());
        let (digests, reporter) = (&context.dataset.digests, &context.reporter);
        let kept: HashSet<Digest> = rows.iter().filter(|&&row| keep(row)).map(|&row| digests[row]).collect();
        // Files that cannot be opened share the digest of nothing, and each has its own reason.
        let distinct = rows.iter().copied().filter(|&row| seen.insert(digests[row]) || digests[row] == Digest::of(&[]));
        let (stored, missing): (Vec<usize>, Vec<usize>) = distinct.partition(|&row| self.stored(row).is_some());
        self.make_room(missing.iter().filter(|&&row| kept.contains(&digests[row])).count())?;

        reporter.begin(task, self.rows.len() - stored.len() - missing.len(), self.rows.len());
        for wave in stored.chunks(STORED_WAVE) {
            let (images, tokens): (Vec<_>, Vec<_>) =
                wave.iter().filter_map(|&row| Some((digests[row], self.stored(row)?))).unzip();
            sink(&images, &tokens)?;
            self.series.release();
            reporter.advance(wave.len());
            go_on(&**reporter)?;
        }
        let (mut prefix, feed) =
            (None, Feed { dataset: &context.dataset, view, on_cpu: context.on_cpu(), reporter: &**reporter });
        let mut failed = feed.run(&missing, |rows, views| {
            let (images, tokens): (Vec<Digest>, _) =
                (rows.iter().map(|&row| digests[row]).collect(), self.forward(&mut prefix, views)?);
            for (image, tokens) in images.iter().zip(&tokens).filter(|(image, _)| kept.contains(image)) {
                self.series.append(*image, tokens.bytes())?;
            }
            self.series.save_if_due()?;
            sink(&images, &tokens)
        })?;
        self.series.save()?;
        reporter.end();

        let reasons: HashMap<Digest, String> =
            failed.iter().map(|(&row, reason)| (digests[row], reason.clone())).collect();
        for (row, reason) in rows.iter().filter_map(|&row| Some((row, reasons.get(&digests[row])?))) {
            failed.entry(row).or_insert_with(|| reason.clone());
        }
        Ok(failed)
    }

    fn forward(&self, prefix: &mut Option<Prefix>, views: &[Vec<u8>]) -> Result<Vec<Tokens>> {
        let (vit, precision) = (self.context.vit()?, self.context.settings.extract.precision.settled());
        let prefix = match prefix {
            Some(prefix) => prefix,
            empty => empty.insert(vit.with(self.tuned.clone()).prefix(self.depth, precision)?),
        };
        self.context.views_computed.fetch_add(views.len(), Ordering::Relaxed);
        in_parallel(self.context.on_cpu(), views, |views| Ok(prefix.forward(views)?))
    }

    fn make_room(&self, images: usize) -> Result<()> {
        let (cache, needed) = (&self.context.cache, (images * self.format.bytes()) as u64);
        if needed > 0 {
            cache.trim(self.context.settings.cache.max_size.settled().0.saturating_sub(needed))?;
            let free = cache.free_bytes()?;
            ensure!(
                needed < free,
                "the bank needs {} and {} has {} free; lower cache.max_size to train on a sample, or move the cache \
                 with NEWKIND_CACHE",
                ByteSize(needed),
                cache.root().display(),
                ByteSize(free)
            );
        }
        Ok(())
    }
}
