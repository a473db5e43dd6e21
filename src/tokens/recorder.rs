//! Writing features to the cache on a thread of its own, so that the model never waits for a copy or for the disk.

use std::sync::mpsc::sync_channel;

use anyhow::{Result, anyhow};
use candle_core::Tensor;

use crate::error::require;
use crate::kernels::{Download, Rows};
use crate::store::{Digest, Series};

/// The model may be this many batches ahead, as while a pack is synced, or fewer if that holds this many bytes of each
/// image in a batch.
const AHEAD: usize = 16;
const BYTES_AHEAD: usize = 1 << 19;

/// Takes some images, and a tensor with a record for each.
pub type Recorder<'a> = &'a dyn Fn(&[Digest], &Tensor) -> Result<()>;

/// Runs `compute`, and saves in `series` the records that it hands on. `grown` is shown the series after each batch.
/// A value that is not finite stops it, with `advice`.
pub fn record<T>(
    series: &mut Series,
    advice: &str,
    mut grown: impl FnMut(&Series) -> Result<()> + Send,
    compute: impl FnOnce(Recorder) -> Result<T>,
) -> Result<T> {
    let (sender, batches) = sync_channel::<(Vec<Digest>, Download)>((BYTES_AHEAD / series.record_size).min(AHEAD));
    std::thread::scope(|scope| {
        let writer = scope.spawn(move || {
            for (images, download) in batches {
                let values = download.wait()?;
                require!(
                    values.iter().all(|value| value.is_finite()),
                    NotFinite,
                    "the model's output is not finite; {advice}"
                );
                series.append_rows(images.iter().copied(), &Rows { width: values.len() / images.len(), values })?;
                grown(series)?;
            }
            series.save()
        });
        let outcome = compute(&|images, records| {
            sender.send((images.to_vec(), Download::start(records)?)).map_err(|_| anyhow!("the writer stopped"))
        });
        drop(sender);
        // If the writer stopped first, its error is the cause.
        writer.join().map_err(|_| anyhow!("the writer stopped"))?.and(outcome)
    })
}
