//! The Parquet files of patch features. Each is written on another thread as soon as its rows are in the cache.

use std::ops::Range;
use std::path::Path;
use std::sync::Mutex;
use std::sync::mpsc::{Sender, channel};

use anyhow::{Result, anyhow};
use arrow_array::Array;

use super::packs::Snapshot;
use super::tables::{self, GROUP_VALUES, Writer};
use super::{Digest, Series};

const GROUPS_PER_FILE: usize = 16;

/// A file's number, its rows and their records.
type Part = (usize, Vec<usize>, Snapshot);

pub struct PatchFiles<'a> {
    images: &'a [Digest],
    rows_per_file: usize,
    queue: Sender<Part>,
    /// How many files are under way, and how many rows from the first are known to be saved.
    started: usize,
    saved: usize,
}

impl PatchFiles<'_> {
    /// Runs `work`, and returns once the files that it started are in `folder`. A record is a CLS embedding, and then
    /// `patches` more of its `width`.
    pub fn write<T>(
        (ids, images): (&dyn Array, &[Digest]),
        [patches, width]: [usize; 2],
        folder: &Path,
        work: impl FnOnce(&mut PatchFiles) -> Result<T>,
    ) -> Result<T> {
        let (group, values) = ((GROUP_VALUES / (patches * width)).max(1), width..width * (1 + patches));
        let write = |(number, rows, records): Part| {
            let path = folder.join(format!("part-{number:05}.parquet"));
            let mut table = Writer::new(&path);
            for (first, rows) in (0..).step_by(group).zip(rows.chunks(group)) {
                let lists = tables::float_lists(
                    records.rows(first..first + rows.len(), Range::clone(&values)).values,
                    &[patches, width],
                );
                table.write(vec![("id", tables::take(ids, rows)?), ("patches", lists)])?;
            }
            table.finish()
        };
        std::fs::create_dir(folder)?;
        let (queue, parts) = channel();
        let parts = Mutex::new(parts);
        std::thread::scope(|scope| {
            let writer = || std::iter::from_fn(|| parts.lock().ok()?.recv().ok()).try_for_each(write);
            let writers: Vec<_> = (0..rayon::current_num_threads().div_ceil(3)).map(|_| scope.spawn(writer)).collect();
            let outcome =
                work(&mut PatchFiles { images, rows_per_file: group * GROUPS_PER_FILE, queue, started: 0, saved: 0 });
            let written =
                writers.into_iter().try_for_each(|writer| writer.join().map_err(|_| anyhow!("a writer stopped"))?);
            outcome.and_then(|outcome| written.map(|()| outcome))
        })
    }

    fn start(&mut self, rows: &[usize], series: &Series) -> Result<()> {
        let records = series.snapshot(rows.iter().map(|&row| self.images[row]))?;
        self.started += 1;
        self.queue.send((self.started - 1, rows.to_vec(), records)).map_err(|_| anyhow!("a writer stopped"))
    }

    /// Starts each full file that lies before the first row without a record.
    pub fn advance(&mut self, series: &Series) -> Result<()> {
        self.saved += self.images[self.saved..].iter().take_while(|&&image| series.get(image).is_some()).count();
        (self.started..self.saved / self.rows_per_file).try_for_each(|file| {
            self.start(&Vec::from_iter(file * self.rows_per_file..(file + 1) * self.rows_per_file), series)
        })
    }

    /// Starts the rest of the files, now that all the `readable` rows are known.
    pub fn finish(&mut self, readable: &[usize], series: &Series) -> Result<()> {
        readable.chunks(self.rows_per_file).skip(self.started).try_for_each(|rows| self.start(rows, series))
    }
}
