//! Where the input of a model's first tuned block comes from: a bank, or else the frozen blocks when it is asked for.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use candle_core::Device;
use rayon::prelude::*;

use super::{Feed, Pace, Placement};
use crate::dataset::{Dataset, View};
use crate::kernels::{Picture, Shelf, Tokens};
use crate::progress::Reporter;
use crate::vit::Prefix;

#[derive(Clone, Copy)]
pub struct Sample {
    pub row: usize,
    pub view: usize,
}

/// The frozen blocks, over a dataset's images.
pub struct Maker<'a> {
    pub dataset: &'a Dataset,
    pub prefix: Prefix,
    /// Any one of the views.
    pub view: View,
    pub pace: Pace,
    /// Counts the views that go through.
    pub computed: &'a AtomicUsize,
}

impl Maker<'_> {
    pub fn forward(&self, pictures: &[Picture]) -> Result<Vec<Tokens>> {
        self.computed.fetch_add(pictures.len(), Ordering::Relaxed);
        Ok(self.pace.run(pictures, |pictures| Ok(self.prefix.forward(pictures)?))?.into_iter().flatten().collect())
    }

    /// Here a sample's row is the dataset's.
    fn make(&self, samples: &[Sample]) -> Result<Vec<Tokens>> {
        let (dataset, mut files) = (self.dataset, HashMap::new());
        let mut rows: Vec<usize> = samples.iter().map(|sample| sample.row).collect();
        rows.sort_unstable();
        rows.dedup();
        dataset.read(&rows, |row, content| {
            files.insert(row, content.map_err(anyhow::Error::msg)?);
            Ok(())
        })?;
        let (view, on_cpu) = (self.view, self.pace == Pace::Cpu);
        let picture = |&Sample { row, view: number }: &Sample| {
            let picture = View { number, ..view }.picture(&files[&row], dataset.digests[row], on_cpu);
            picture.with_context(|| format!("cannot read {:?}", dataset.id(row)))
        };
        self.forward(&samples.par_iter().map(picture).collect::<Result<Vec<_>>>()?)
    }

    /// A GPU's bank of `rows`. It fills view by view, first on the GPU and then on the host.
    pub fn bank(
        &self,
        rows: &[usize],
        placement: Placement,
        device: &Device,
        reporter: &dyn Reporter,
    ) -> Result<Vec<Vec<Tokens>>> {
        let shelf = |(images, on_host)| Ok((images, Shelf::new(device, self.prefix.format, images, on_host)?));
        let sizes = [(placement.on_host, true), (placement.on_gpu, false)].into_iter().filter(|size| size.0 > 0);
        let mut shelves: Vec<(usize, Shelf)> = sizes.map(shelf).collect::<Result<_>>()?;
        let (stored, mut bank) = (placement.on_gpu + placement.on_host, Vec::new());
        for (number, first) in (0..stored).step_by(rows.len()).enumerate() {
            let (rows, mut kept) = (&rows[..rows.len().min(stored - first)], Vec::new());
            reporter.begin(&format!("bank, view {}", number + 1), 0, rows.len());
            let feed = Feed { dataset: self.dataset, view: View { number, ..self.view }, pace: self.pace, reporter };
            let mut ascending = rows.to_vec();
            ascending.sort_unstable();
            let failed = feed.run(&ascending, |_, pictures| {
                let mut tokens = &self.forward(pictures)?[..];
                while !tokens.is_empty() {
                    let (room, shelf) = shelves.last_mut().context("the bank is full")?;
                    let (now, later) = tokens.split_at(tokens.len().min(*room));
                    kept.extend(shelf.keep(now)?);
                    (*room, tokens) = (*room - now.len(), later);
                    shelves.pop_if(|shelf| shelf.0 == 0);
                }
                Ok(())
            })?;
            self.dataset.expect_none(&failed)?;
            reporter.end();
            bank.push(rows.iter().map(|row| kept[ascending.partition_point(|other| other < row)].clone()).collect());
        }
        Ok(bank)
    }
}

pub struct TokenSource<'a> {
    /// Views are numbered below this.
    pub views: usize,
    /// The dataset's row for each of the source's.
    pub rows: Vec<usize>,
    /// By view and then by row, as far as it goes.
    pub bank: Vec<Vec<Tokens>>,
    /// For what the bank lacks.
    pub maker: Option<Maker<'a>>,
}

impl TokenSource<'_> {
    pub fn tokens(&self, samples: &[Sample]) -> Result<Vec<Tokens>> {
        let stored = |sample: &Sample| self.bank.get(sample.view)?.get(sample.row);
        let missing = samples.iter().filter(|sample| stored(sample).is_none());
        let missing: Vec<Sample> = missing.map(|&sample| Sample { row: self.rows[sample.row], ..sample }).collect();
        let maker = self.maker.as_ref().filter(|_| !missing.is_empty());
        let mut made = maker.map(|maker| maker.make(&missing)).transpose()?.into_iter().flatten();
        let tokens = samples.iter().map(|sample| stored(sample).cloned().or_else(|| made.next()));
        tokens.collect::<Option<_>>().context("a view is missing from its bank")
    }
}
