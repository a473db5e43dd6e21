//! The pieces that several methods build their losses from.
//!
//! Where there are two views, the rows are a batch's first view and then its second.

use candle_core::{DType, Device, Result, Tensor};

use super::BatchLabels;
use crate::kernels::{NOBODY, Partners, affine, constant, dots, log_softmax, matmul, mean_surprise, plus, select_rows};

/// A logit that the softmax gives nothing.
const SHUT_OUT: f32 = -1e4;

pub fn table(shape: (usize, usize), device: &Device, cell: impl Fn(usize, usize) -> f32) -> Result<Tensor> {
    constant((0..shape.0 * shape.1).map(|i| cell(i / shape.1, i % shape.1)).collect(), shape, device)
}

/// A key for each of `count` rows or columns.
pub fn keys(count: usize, device: &Device, key: impl Fn(usize) -> Option<usize>) -> Result<Tensor> {
    constant((0..count).map(|i| key(i).map_or(NOBODY, |key| key as u32)).collect(), count, device)
}

/// The mean of `-log_p` at each row's `target` column, over the rows that have one.
pub fn surprise_at(log_p: &Tensor, targets: &Tensor) -> Result<Tensor> {
    let columns = &keys(log_p.dim(1)?, log_p.device(), Some)?;
    mean_surprise(log_p, Partners { rows: targets, columns, but_itself: false })
}

/// The rows' similarities to each other as logits, with no row its own candidate.
pub fn pair_logits(z: &Tensor, temperature: f64) -> Result<Tensor> {
    let rows = z.dim(0)?;
    let itself = table((rows, rows), z.device(), |i, j| if i == j { SHUT_OUT } else { 0.0 })?;
    plus(&affine(&dots(z, z)?, temperature.recip(), 0.0)?, &itself)
}

pub fn other_view(x: &Tensor) -> Result<Tensor> {
    let rows = x.dim(0)?;
    select_rows(x, &keys(rows, x.device(), |row| Some((row + rows / 2) % rows))?)
}

/// 1 where a key is [`NOBODY`], and otherwise 0.
fn lacking(keys: &Tensor) -> Result<Tensor> {
    keys.eq(NOBODY)?.to_dtype(DType::F32)
}

/// Among the rows that have a key, the mean surprise of each one's partners, which have the same, among all the others.
pub fn contrast(z: &Tensor, temperature: f64, keys: &Tensor) -> Result<Tensor> {
    let logits = plus(&pair_logits(z, temperature)?, &(lacking(keys)? * f64::from(SHUT_OUT))?)?;
    mean_surprise(&log_softmax(&logits, 1.0)?, Partners { rows: keys, columns: keys, but_itself: true })
}

/// The keys under which [`contrast`] is InfoNCE: the two views of an image are partners.
pub fn instances(z: &Tensor) -> Result<Tensor> {
    let rows = z.dim(0)?;
    keys(rows, z.device(), |row| Some(row % (rows / 2)))
}

/// `cosines` with the absent classes put out of the unlabelled rows' reach. Targets are made from these, and
/// predictions from all, so that unlabelled rows move away from those classes.
pub fn bar_absent(cosines: &Tensor, labels: &BatchLabels) -> Result<Tensor> {
    if labels.all.absent.is_empty() {
        return Ok(cosines.clone());
    }
    let barred = |_, class| if labels.all.is_absent(class) { -2.0 } else { 0.0 };
    let barred = table((1, cosines.dim(1)?), cosines.device(), barred)?;
    plus(cosines, &matmul(&lacking(&labels.classes)?.unsqueeze(1)?, &barred)?)
}

/// From `start` to `end` in a line over the first `warmup` of training.
pub fn warmed(start: f64, end: f64, warmup: f64, progress: f64) -> f64 {
    if progress < warmup { start + progress / warmup * (end - start) } else { end }
}

/// SupCon on the labelled rows and InfoNCE on all, at SimGCD's temperatures.
pub fn contrastive_terms(z: &Tensor, labels: &BatchLabels) -> Result<[Tensor; 2]> {
    Ok([contrast(z, 0.07, &labels.classes)?, contrast(z, 1.0, &instances(z)?)?])
}
