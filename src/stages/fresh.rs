//! `views = "fresh"`: every training view is a new crop, taken through the frozen blocks when it is asked for.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use anyhow::{Context as _, Result};
use rayon::prelude::*;

use super::context::Context;
use super::feed::in_parallel;
use super::sample::sorted;
use crate::dataset::View;
use crate::kernels::Tokens;
use crate::methods::{Sample, TokenSource};
use crate::vit::Prefix;

pub struct FreshViews<'a> {
    pub context: &'a Context,
    pub prefix: Prefix,
    /// The dataset's row, and the stored centre view, for each of the encoder's rows.
    pub rows: Vec<usize>,
    pub centres: Vec<Tokens>,
}

impl TokenSource for FreshViews<'_> {
    fn views(&self) -> usize {
        1 << 30
    }

    fn tokens(&self, samples: &[Sample]) -> Result<Vec<Tokens>> {
        if samples.iter().all(|sample| sample.view == 0) {
            return Ok(samples.iter().map(|sample| self.centres[sample.row].clone()).collect());
        }
        let Context { dataset, settings, .. } = self.context;
        let (mut rows, mut files) =
            (sorted(&samples.iter().map(|s| self.rows[s.row]).collect::<Vec<_>>()), HashMap::new());
        rows.dedup();
        dataset.read(&rows, |row, content| {
            files.insert(row, content.map_err(anyhow::Error::msg)?);
            Ok(())
        })?;
        let size = self.context.vit()?.architecture.image_size;
        let render = |&Sample { row, view: number }: &Sample| {
            let (row, view) = (self.rows[row], View { size, fit: settings.extract.fit, number, seed: settings.seed });
            view.render(&files[&row], dataset.digests[row])
                .with_context(|| format!("cannot read {:?}", dataset.id(row)))
        };
        let views = samples.par_iter().map(render).collect::<Result<Vec<_>>>()?;
        self.context.views_computed.fetch_add(views.len(), Ordering::Relaxed);
        in_parallel(self.context.on_cpu(), &views, |views| Ok(self.prefix.forward(views)?))
    }
}
