//! Work shared between processes or machines. A shard is a run of consecutive rows, and no row's result depends on
//! which shard it is in.

use std::fmt;
use std::str::FromStr;

use anyhow::{Result, bail};
use serde::Serialize;

use crate::kernels::Engine;
use crate::pipeline::Run;
use crate::tokens::{Features, Feed, Pace};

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
    pub(crate) fn extract_shard(&self, shard: Shard) -> Result<Extracted> {
        let (rows, mut skipped) = (shard.rows(self.source.dataset.labels.len()), 0);
        self.forecast().describe()?;
        // Embeddings leave a shard nothing to compute.
        if let Some(images) = self.source.images(&self.tools) {
            let mut features = Features::pretrained(images, self.settings().extract.patches, false)?;
            skipped = features.complete("extract", &rows, &self.plan.drawn, |_| Ok(())).map_err(Engine::advise)?.len();
        }
        Ok(Extracted { shard, rows: rows.len(), skipped, views_computed: self.views_computed() })
    }

    /// Checks that `count` shards have between them extracted every image that can be read.
    pub(crate) fn check_shards(&self, count: usize) -> Result<()> {
        let Some(images) = self.source.images(&self.tools) else { return Ok(()) };
        let (features, dataset) =
            (Features::pretrained(images, self.settings().extract.patches, false)?, images.dataset);
        let feed = Feed { dataset, view: images.view(0, 0), pace: Pace::Cpu, reporter: &*self.tools.reporter };
        for shard in Shard::all(count) {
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
