//! Feeding the model: images are read and decoded a wave ahead of it.

use std::sync::mpsc::{SyncSender, sync_channel};

use anyhow::{Result, anyhow};
use rayon::prelude::*;

use crate::dataset::{Content, Dataset, Failures, View};
use crate::progress::{Reporter, go_on};

/// Images that one core takes through the model together, so that each weight it fetches serves them all.
const IMAGES_PER_CORE: usize = 2;
const IMAGES_PER_GPU: usize = 128;

pub struct Feed<'a> {
    pub dataset: &'a Dataset,
    pub view: View,
    pub on_cpu: bool,
    pub reporter: &'a dyn Reporter,
}

impl Feed<'_> {
    /// Hands `take` the readable ones of `rows` with their pixels, in order, and reports progress.
    pub fn run(&self, rows: &[usize], mut take: impl FnMut(&[usize], &[Vec<u8>]) -> Result<()>) -> Result<Failures> {
        std::thread::scope(|scope| {
            let ((sender, waves), mut failed) = (sync_channel(1), Failures::new());
            let decoder = scope.spawn(|| self.decode(rows, sender));
            for wave in waves {
                let (count, mut readable, mut views) = (wave.len(), Vec::new(), Vec::new());
                for (row, view) in wave {
                    match view {
                        Ok(pixels) => {
                            readable.push(row);
                            views.push(pixels);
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
    fn decode(&self, rows: &[usize], waves: SyncSender<Vec<(usize, Content)>>) -> Result<()> {
        let cores = rayon::current_num_threads();
        let (mut size, largest) = (cores, if self.on_cpu { 8 * IMAGES_PER_CORE * cores } else { IMAGES_PER_GPU });
        let render = |(row, content): (usize, Content)| {
            (
                row,
                content.and_then(|bytes| {
                    self.view.render(&bytes, self.dataset.digests[row]).map_err(|error| error.to_string())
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

/// Runs the model on `images`: on a CPU a few to each core, and on a GPU all at once.
pub fn in_parallel<T: Sync, U: Send>(
    on_cpu: bool,
    images: &[T],
    run: impl Fn(&[T]) -> Result<Vec<U>> + Sync,
) -> Result<Vec<U>> {
    if !on_cpu {
        return run(images);
    }
    let share = images.len().div_ceil(rayon::current_num_threads()).min(IMAGES_PER_CORE);
    Ok(images.par_chunks(share).map(&run).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}
