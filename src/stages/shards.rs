//! Work shared between processes or machines. A shard is a run of consecutive rows, and no row's result depends on
//! which shard it is in.

use std::fmt;
use std::str::FromStr;
use std::sync::atomic::Ordering;

use anyhow::{Result, bail};
use serde::Serialize;

use super::extract::Features;
use super::{Run, forecast};
use crate::dataset::View;
use crate::kernels::Engine;
use crate::tokens::{Feed, Pace};

const MOST_SHARDS: usize = 100_000;

/// Part `index`, from 0, of `count`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Shard {
    index: usize,
    count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.split_once('/').map(|(index, count)| (index.trim().parse(), count.trim().parse())) {
            Some((Ok(index), Ok(count))) if index < count && count <= MOST_SHARDS => Ok(Self { index, count }),
            _ => Err(format!("expected I/N with I from 0 to N - 1, as in 0/4, and N at most {MOST_SHARDS}")),
        }
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

impl Shard {
    pub(super) fn all(count: usize) -> impl Iterator<Item = Self> {
        (0..count).map(move |index| Self { index, count })
    }

    /// Its rows, of `all`.
    pub(super) fn rows(self, all: usize) -> Vec<usize> {
        (all * self.index / self.count..all * (self.index + 1) / self.count).collect()
    }

    pub(super) fn file_name(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Extracted {
    pub shard: Shard,
    pub rows: usize,
    pub skipped: usize,
    pub views_computed: usize,
}

impl Run {
    /// Puts one shard's features in the cache, where `extract` will find them. The output folder is not touched.
    pub fn extract_shard(&self, shard: Shard) -> Result<Extracted> {
        let (context, rows) = (&self.context, shard.rows(self.context.dataset.labels.len()));
        forecast::describe(context)?.iter().for_each(|line| context.reporter.note(line));
        // Embeddings leave a shard nothing to compute.
        let skipped = match &context.checkpoint {
            Some(model) => Features::open(context, &model.architecture, false)?
                .complete(&rows, false, |_| Ok(()))
                .map_err(Engine::advise)?
                .len(),
            None => 0,
        };
        Ok(Extracted {
            shard,
            rows: rows.len(),
            skipped,
            views_computed: context.views_computed.swap(0, Ordering::Relaxed),
        })
    }

    /// Checks that `count` shards have between them extracted every image that can be read.
    pub fn check_shards(&self, count: usize) -> Result<()> {
        let (context, dataset) = (&self.context, &self.context.dataset);
        let Some(model) = &context.checkpoint else { return Ok(()) };
        let features = Features::open(context, &model.architecture, false)?;
        let view = View { size: model.architecture.image_size, fit: context.settings.extract.fit, number: 0, seed: 0 };
        for shard in Shard::all(count) {
            let feed = Feed { dataset, view, pace: Pace::Cpu, reporter: &*context.reporter };
            feed.run(&features.missing(&shard.rows(dataset.labels.len())), |rows, _| {
                bail!(
                    "shard {shard} has not extracted {:?}; run it to its end with the same source, settings, kind of \
                     machine and NEWKIND_CACHE, and a cache.max_size that holds the features",
                    dataset.id(rows[0])
                )
            })?;
        }
        Ok(())
    }
}
