//! The pieces that several methods build their losses from.
//!
//! Where there are two views, the rows are a batch's first view and then its second.

use candle_core::{D, Device, Result, Tensor};
use candle_nn::ops::log_softmax;

use crate::cluster::Labels;
use crate::kernels::matmul;

pub fn table(shape: (usize, usize), device: &Device, cell: impl Fn(usize, usize) -> f32) -> Result<Tensor> {
    Tensor::from_vec((0..shape.0 * shape.1).map(|i| cell(i / shape.1, i % shape.1)).collect(), shape, device)
}

/// The mean of `-log_p` over each row's `positive` columns, and then over the rows that have any.
pub fn mean_surprise(log_p: &Tensor, positive: impl Fn(usize, usize) -> bool) -> Result<Tensor> {
    let (rows, columns) = log_p.dims2()?;
    let counts: Vec<usize> = (0..rows).map(|i| (0..columns).filter(|&j| positive(i, j)).count()).collect();
    let active = counts.iter().filter(|&&count| count > 0).count();
    let weight = |i: usize, j: usize| if positive(i, j) { -1.0 / (counts[i] * active) as f32 } else { 0.0 };
    (log_p * table((rows, columns), log_p.device(), weight)?)?.sum_all()
}

/// The rows' similarities to each other as logits, with no row its own candidate.
pub fn pair_logits(z: &Tensor, temperature: f64) -> Result<Tensor> {
    let rows = z.dim(0)?;
    (matmul(z, &z.t()?)? / temperature)? + table((rows, rows), z.device(), |i, j| if i == j { -1e4 } else { 0.0 })?
}

pub fn other_view(x: &Tensor) -> Result<Tensor> {
    let half = x.dim(0)? / 2;
    Tensor::cat(&[x.narrow(0, half, half)?, x.narrow(0, 0, half)?], 0)
}

/// The mean surprise of each row's `positive` partners among all the other rows.
pub fn contrast(z: &Tensor, temperature: f64, positive: impl Fn(usize, usize) -> bool) -> Result<Tensor> {
    mean_surprise(&log_softmax(&pair_logits(z, temperature)?, D::Minus1)?, |i, j| i != j && positive(i, j))
}

/// [`contrast`] among only some `rows` of `z`. Without any it is zero.
fn contrast_among(
    z: &Tensor,
    rows: &[usize],
    temperature: f64,
    positive: impl Fn(usize, usize) -> bool,
) -> Result<Tensor> {
    if rows.is_empty() {
        return z.sum_all()? * 0.0;
    }
    let chosen = z.index_select(&Tensor::from_iter(rows.iter().map(|&row| row as u32), z.device())?, 0)?;
    contrast(&chosen, temperature, |i, j| positive(rows[i], rows[j]))
}

/// SupCon: among the labelled rows, those of one class are partners.
pub fn supervised_contrast(z: &Tensor, labels: &Labels, temperature: f64) -> Result<Tensor> {
    let rows: Vec<usize> = labels.labelled().map(|(row, _)| row).collect();
    contrast_among(z, &rows, temperature, |i, j| labels.of_row[i] == labels.of_row[j])
}

/// InfoNCE: among `rows`, the two views of an image are partners.
pub fn instance_contrast(z: &Tensor, rows: &[usize], temperature: f64) -> Result<Tensor> {
    let half = z.dim(0)? / 2;
    contrast_among(z, rows, temperature, |i, j| i.abs_diff(j) == half)
}

/// `cosines` with the absent classes put out of the unlabelled rows' reach. Targets are made from these, and
/// predictions from all, so that unlabelled rows move away from those classes.
pub fn bar_absent(cosines: &Tensor, labels: &Labels) -> Result<Tensor> {
    if labels.absent.is_empty() {
        return Ok(cosines.clone());
    }
    let barred = |row: usize, class| if labels.of_row[row].is_none() && labels.is_absent(class) { -2.0 } else { 0.0 };
    cosines + table(cosines.dims2()?, cosines.device(), barred)?
}

/// From `start` to `end` in a line over the first `warmup` of training.
pub fn warmed(start: f64, end: f64, warmup: f64, progress: f64) -> f64 {
    if progress < warmup { start + progress / warmup * (end - start) } else { end }
}
