//! The one operation behind every stage: the tokens of some images, under some weights, for a view, at a depth.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, ensure};

use super::context::Context;
use crate::config::{ByteSize, Precision};
use crate::dataset::{Failures, View};
use crate::kernels::{TokenFormat, Tokens};
use crate::methods::{Tuned, digest_of};
use crate::progress::go_on;
use crate::store::{Area, Digest, Ingredients, Series};
use crate::tokens::{Feed, Maker, TokenSource};
use crate::vit::block_of;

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
    /// What a GPU has in memory.
    held: HashMap<Digest, Tokens>,
}

/// What the tokens of one image depend on, but for the image.
pub fn ingredients(context: &Context, tuned: &Tuned, view: usize, depth: usize) -> Result<Ingredients> {
    let seed = (view > 0).then_some(context.settings.seed);
    Ok(context.with_model("tokens").value("view", (view, seed)).value("depth", depth).input("tuned", digest_of(tuned)?))
}

/// The tuned tensors that the input of block `depth` depends on.
pub fn before(tuned: &Tuned, depth: usize) -> Tuned {
    let mut tuned = tuned.clone();
    tuned.retain(|name, _| block_of(name) < Some(depth));
    tuned
}

fn view_of(context: &Context, number: usize) -> Result<View> {
    let (size, settings) = (context.architecture()?.image_size, &context.settings);
    Ok(View { size, fit: settings.extract.fit, number, seed: settings.seed })
}

/// The blocks before `depth`, over the source's images.
pub fn maker<'a>(context: &'a Context, tuned: &Tuned, depth: usize, eight_bit: bool) -> Result<Maker<'a>> {
    let mut prefix = context.vit()?.with(tuned.clone()).prefix(depth, context.settings.extract.precision.settled())?;
    prefix.format.eight_bit = eight_bit;
    let (dataset, computed) = (&context.dataset, &context.views_computed);
    Ok(Maker { dataset, prefix, view: view_of(context, 0)?, pace: context.pace()?, computed })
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
        let (settings, architecture) = (&context.settings, context.architecture()?);
        let tuned = before(tuned, depth);
        let (key, format) = (
            ingredients(context, &tuned, view, depth)?.key(),
            architecture.token_format(settings.extract.precision.settled() == Precision::Int8),
        );
        let images: Vec<Digest> = rows.iter().map(|&row| context.dataset.digests[row]).collect();
        let series = Series::open(&context.cache, Area::Banks, key, format.bytes(), &images, discard)?;
        let view = view_of(context, view)?;
        Ok(Self { context, tuned, view, depth, format, series, rows, held: HashMap::new() })
    }

    /// With the centre views that `source` holds, and in the format that training reads.
    pub fn for_trained(self, source: Option<&TokenSource>) -> Self {
        let digests = &self.context.dataset.digests;
        let centres =
            source.into_iter().flat_map(|source| source.rows.iter().zip(source.bank.iter().take(1).flatten()));
        let held = centres.map(|(&row, tokens)| (digests[row], tokens.clone())).collect();
        Self { held, format: TokenFormat { eight_bit: self.context.has_eight_bit_bank(), ..self.format }, ..self }
    }

    fn stored(&self, row: usize) -> Option<Tokens> {
        let image = self.context.dataset.digests[row];
        self.held.get(&image).cloned().or_else(|| self.series.get(image).map(|bytes| self.format.read(bytes.clone())))
    }

    /// Every row's tokens, stored and mapped into memory.
    pub fn load(&mut self) -> Result<Vec<Tokens>> {
        let missing = self.series.missing(&self.rows, &self.context.dataset.digests);
        let task = format!("bank, view {}", self.view.number + 1);
        let failed = self.stream(&task, &missing, |_| true, |_, _| Ok(()))?;
        self.context.dataset.expect_none(&failed)?;
        self.rows.iter().map(|&row| self.stored(row).context("a stored image is missing from its bank")).collect()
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
        let (mut maker, feed) =
            (None, Feed { dataset: &context.dataset, view, pace: context.pace()?, reporter: &**reporter });
        let mut failed = feed.run(&missing, |rows, views| {
            let maker = match &mut maker {
                Some(maker) => maker,
                empty => empty.insert(self::maker(context, &self.tuned, self.depth, self.format.eight_bit)?),
            };
            let (images, tokens): (Vec<Digest>, _) =
                (rows.iter().map(|&row| digests[row]).collect(), maker.forward(views)?);
            for (image, tokens) in images.iter().zip(&tokens).filter(|(image, _)| kept.contains(image)) {
                self.series.append(*image, tokens.bytes()?)?;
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
