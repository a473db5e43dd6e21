//! Embeddings, wherever they are kept.

use anyhow::Result;

use crate::cluster::Rows;
use crate::store::tables::{BATCH_ROWS, Embeddings};

/// Rows of length 1, which may be too many to hold at once.
pub trait Points {
    /// Hands `visit` the embeddings of `rows`, which ascend, a batch at a time, with the place among `rows` of the
    /// batch's first.
    fn scan(&self, rows: &[usize], visit: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()>;

    /// `rows` are distinct, and in any order.
    fn read(&self, rows: &[usize]) -> Result<Rows> {
        let (mut all, mut places) = (Rows { values: Vec::new(), width: 1 }, Vec::from_iter(0..rows.len()));
        places.sort_unstable_by_key(|&place| rows[place]);
        self.scan(&Vec::from_iter(places.iter().map(|&place| rows[place])), &mut |first, batch| {
            if first == 0 {
                all = Rows { values: vec![0.0; rows.len() * batch.width], width: batch.width };
            }
            for (place, point) in places[first..].iter().zip(batch.iter()) {
                all.values[place * all.width..][..all.width].copy_from_slice(point);
            }
            Ok(())
        })?;
        Ok(all)
    }
}

/// In the same batches as a table's, so that every product rounds alike.
impl Points for Rows {
    fn scan(&self, rows: &[usize], visit: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        let mut batches = rows.chunk_by(|a, b| a / BATCH_ROWS == b / BATCH_ROWS);
        batches.try_fold(0, |first, rows| visit(first, self.select(rows)).map(|()| first + rows.len())).map(drop)
    }
}

impl Points for Embeddings {
    fn scan(&self, rows: &[usize], visit: &mut dyn FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        self.for_each_batch(rows, visit)
    }
}
