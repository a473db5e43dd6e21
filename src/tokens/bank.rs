//! The one operation behind every stage: the tokens of some images, under some weights, for a view, at a depth.

use std::collections::{HashMap, HashSet};

use anyhow::{Context as _, Result, ensure};

use super::{Feed, Images, TokenSource};
use crate::config::ByteSize;
use crate::dataset::{Failures, View};
use crate::kernels::{TokenFormat, Tokens};
use crate::progress::go_on;
use crate::store::{Area, Digest, Series};
use crate::vit::Tuned;

/// Stored tokens to hand on at a time.
const STORED_WAVE: usize = 128;

pub struct Bank<'a> {
    images: Images<'a>,
    tuned: Tuned,
    view: View,
    depth: usize,
    format: TokenFormat,
    series: Series,
    rows: Vec<usize>,
    /// What a GPU has in memory.
    held: HashMap<Digest, Tokens>,
}

impl<'a> Bank<'a> {
    /// The input of block `depth` for `rows`. With `discard`, what is stored for them is thrown away.
    pub fn open(
        images: Images<'a>,
        tuned: &Tuned,
        view: View,
        (depth, eight_bit): (usize, bool),
        rows: &[usize],
        discard: bool,
    ) -> Result<Self> {
        let (key, format) =
            (images.of_tokens(tuned, view, depth)?.key(), images.architecture().token_format(eight_bit));
        let series =
            Series::open(&images.tools.cache, Area::Banks, key, format.bytes(), &images.digests(rows), discard)?;
        Ok(Self { images, tuned: tuned.clone(), view, depth, format, series, rows: rows.into(), held: HashMap::new() })
    }

    /// Takes the centre views that a GPU's `source` holds.
    pub fn hold(&mut self, source: &TokenSource) {
        let centres = source.bank.iter().take(1).flatten().cloned();
        self.held = self.images.digests(&source.rows).into_iter().zip(centres).collect();
    }

    fn stored(&self, row: usize) -> Option<Tokens> {
        let image = self.images.dataset.digests[row];
        self.held.get(&image).cloned().or_else(|| self.series.get(image).map(|bytes| self.format.read(bytes.clone())))
    }

    /// Every row's tokens, stored and mapped into memory.
    pub fn load(&mut self) -> Result<Vec<Tokens>> {
        let missing = self.series.missing(&self.rows, &self.images.dataset.digests);
        let task = format!("bank, view {}", self.view.number + 1);
        let failed = self.stream(&task, &missing, |_| true, |_, _| Ok(()))?;
        self.images.dataset.expect_none(&failed)?;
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
        let (images, view, mut seen) = (self.images, self.view, HashSet::new());
        let (digests, reporter) = (&images.dataset.digests, &images.tools.reporter);
        let kept: HashSet<Digest> = rows.iter().filter(|&&row| keep(row)).map(|&row| digests[row]).collect();
        // Files that cannot be opened share the digest of nothing, and each has its own reason.
        let distinct = rows.iter().copied().filter(|&row| seen.insert(digests[row]) || digests[row] == Digest::of(&[]));
        let (stored, mut missing): (Vec<usize>, Vec<usize>) = distinct.partition(|&row| self.stored(row).is_some());
        missing.sort_unstable();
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
            (None, Feed { dataset: images.dataset, view, pace: images.pace()?, reporter: &**reporter });
        let mut failed = feed.run(&missing, |rows, views| {
            let maker = match &mut maker {
                Some(maker) => maker,
                empty => empty.insert(images.maker(&self.tuned, self.depth, self.format.eight_bit, view.seed)?),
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
        let (cache, needed) = (&self.images.tools.cache, (images * self.format.bytes()) as u64);
        if needed > 0 {
            cache.trim(self.images.tools.cache_size.0.saturating_sub(needed))?;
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
