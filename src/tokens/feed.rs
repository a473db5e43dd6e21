//! Feeding the model: images are read and decoded a wave ahead of it.

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use super::Budget;
use crate::config::Precision;
use crate::dataset::{Content, Dataset, Failures, View};
use crate::kernels::Picture;
use crate::progress::{Reporter, go_on};
use crate::vit::Architecture;

/// Images that one core takes through the model together, so that each weight it fetches serves them all.
const IMAGES_PER_CORE: usize = 2;

/// How images go through the model.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pace {
    /// A few to each core.
    Cpu,
    /// So many at once.
    Gpu(usize),
}

impl Pace {
    /// Only a GPU has a `budget`.
    pub fn new(budget: Option<Budget>, model: &Architecture, precision: Precision) -> Self {
        budget.map_or(Self::Cpu, |budget| Self::Gpu(budget.wave(model, precision)))
    }

    pub fn run<T: Sync, U: Send>(self, images: &[T], run: impl Fn(&[T]) -> Result<U> + Sync) -> Result<Vec<U>> {
        match self {
            Self::Cpu => {
                let share = images.len().div_ceil(rayon::current_num_threads()).min(IMAGES_PER_CORE);
                images.par_chunks(share).map(&run).collect()
            }
            Self::Gpu(wave) => images.chunks(wave).map(run).collect(),
        }
    }
}

pub struct Feed<'a> {
    pub dataset: &'a Dataset,
    pub view: View,
    pub pace: Pace,
    pub reporter: &'a dyn Reporter,
}

impl Feed<'_> {
    /// Hands `take` the readable ones of `rows` with their pictures, in order, and reports progress.
    pub fn run(&self, rows: &[usize], mut take: impl FnMut(&[usize], &[Picture]) -> Result<()>) -> Result<Failures> {
        std::thread::scope(|scope| {
            let ((sender, waves), mut failed) = (sync_channel(1), Failures::new());
            let decoder = scope.spawn(|| self.decode(rows, sender));
            for wave in waves {
                let (count, mut readable, mut views) = (wave.len(), Vec::new(), Vec::new());
                for (row, view) in wave {
                    match view {
                        Ok(picture) => {
                            readable.push(row);
                            views.push(picture);
                        }
                        Err(reason) => failed.extend([(row, reason)]),
                    }
                }
                if !views.is_empty() {
                    take(&readable, &views)?;
                }
                self.reporter.advance(count);
                go_on(self.reporter)?;
            }
            decoder.join().map_err(|_| anyhow!("the decoder stopped"))?.map(|()| failed)
        })
    }

    /// Waves start small, so that the first is saved early.
    fn decode(&self, rows: &[usize], waves: SyncSender<Vec<(usize, Result<Picture, String>)>>) -> Result<()> {
        let cores = rayon::current_num_threads();
        let largest = if let Pace::Gpu(wave) = self.pace { wave } else { 8 * IMAGES_PER_CORE * cores };
        let (mut size, on_cpu) = (cores.min(largest), self.pace == Pace::Cpu);
        let render = |(row, content): (usize, Content)| {
            (
                row,
                content.and_then(|bytes| {
                    self.view.picture(&bytes, self.dataset.digests[row], on_cpu).map_err(|error| error.to_string())
                }),
            )
        };
        let mut pending = Vec::new();
        self.dataset.read(rows, |row, content| {
            pending.push((row, content));
            if pending.len() == size || rows.last() == Some(&row) {
                size = (2 * size).min(largest);
                // If the model has stopped, its own error is the one that is reported.
                waves
                    .send(std::mem::take(&mut pending).into_par_iter().map(render).collect())
                    .map_err(|_| anyhow!("the model stopped"))?;
            }
            Ok(())
        })
    }
}
