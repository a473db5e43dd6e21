//! The small operations that layers and losses are written in. Each is one launch on a GPU, where candle's own would
//! be several, and several more in the backward pass.

use candle_core::{D, Device, Result, Shape, Tensor, WithDType};

use super::cuda::Spread;
use super::{Gpu, NOBODY, Partners, cpu};

/// Host values as a tensor. This is the only way to make one within a step that is replayed.
pub fn constant<T: WithDType + bytemuck::Pod>(values: Vec<T>, shape: impl Into<Shape>, on: &Device) -> Result<Tensor> {
    match Gpu::on(on) {
        Some(gpu) => gpu.constant(&values, shape.into()),
        None => Tensor::from_vec(values, shape.into(), on),
    }
}

/// The exact GELU.
pub fn gelu(x: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.activate("Gelu", x),
        None => cpu::gelu::gelu(x),
    }
}

/// `log(1 + exp(x))`, in a form that cannot overflow.
pub fn softplus(x: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.activate("Softplus", x),
        None => x.relu()? + (x.abs()?.neg()?.exp()? + 1.0)?.log()?,
    }
}

pub fn exp(x: &Tensor) -> Result<Tensor> {
    Gpu::of(x).map_or_else(|| x.exp(), |gpu| gpu.activate("Exp", x))
}

pub fn log(x: &Tensor) -> Result<Tensor> {
    Gpu::of(x).map_or_else(|| x.log(), |gpu| gpu.activate("Log", x))
}

/// `factor x + offset`.
pub fn affine(x: &Tensor, factor: f64, offset: f64) -> Result<Tensor> {
    Gpu::of(x).map_or_else(|| x.affine(factor, offset), |gpu| gpu.affine(x, factor, offset))
}

/// `factor` times the sum of a row or a column.
pub fn sum_times(x: &Tensor, factor: f64) -> Result<Tensor> {
    Gpu::of(x).map_or_else(|| x.sum_all()? * factor, |gpu| gpu.sum_times(x, factor))
}

/// Of a row or a column.
pub fn mean(x: &Tensor) -> Result<Tensor> {
    sum_times(x, (x.elem_count() as f64).recip())
}

fn cooled(x: &Tensor, temperature: f64) -> Result<Tensor> {
    if temperature == 1.0 { Ok(x.clone()) } else { x / temperature }
}

/// Of each row over `temperature`.
pub fn softmax(x: &Tensor, temperature: f64) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.rowwise("Softmax<false>", x, temperature.recip()),
        None => candle_nn::ops::softmax(&cooled(x, temperature)?, D::Minus1),
    }
}

pub fn log_softmax(x: &Tensor, temperature: f64) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.rowwise("Softmax<true>", x, temperature.recip()),
        None => candle_nn::ops::log_softmax(&cooled(x, temperature)?, D::Minus1),
    }
}

/// `y` has the shape of `x`, or is added to each of its rows.
pub fn plus(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    Gpu::of(x).map_or_else(|| x.broadcast_add(y), |gpu| gpu.plus(x, y))
}

/// Each row of a matrix times `row`, value by value.
pub fn times_row(x: &Tensor, row: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.times(x, row, Spread::EveryRow),
        None => x.broadcast_mul(row),
    }
}

/// Each row of a matrix times its own one of `factors`.
pub fn scale_rows(x: &Tensor, factors: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.times(x, factors, Spread::EveryColumn),
        None => x.broadcast_mul(&factors.unsqueeze(1)?),
    }
}

/// The dot product of each row of `a` with the same row of `b`, as a column.
pub fn row_dots(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    match Gpu::of(a) {
        Some(gpu) => gpu.row_dots(a, b),
        None => (a * b)?.sum_keepdim(1),
    }
}

/// The mean of a matrix's rows.
pub fn mean_row(x: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.mean_row(x),
        None => x.mean(0),
    }
}

/// The sum of some scalars times their weights, and those products side by side with no gradient.
pub fn weighted_sum(terms: &[(f64, Tensor)]) -> Result<(Tensor, Tensor)> {
    if let Some(gpu) = terms.first().and_then(|(_, term)| Gpu::of(term)) {
        return gpu.weighted_sum(terms);
    }
    let products = Tensor::stack(&terms.iter().map(|(weight, term)| term * *weight).collect::<Result<Vec<_>>>()?, 0)?;
    Ok((products.sum_all()?, products.detach()))
}

/// The `chosen` rows of a matrix, or of each of a stack. Where a gradient is to pass, no row may be chosen twice.
pub fn select_rows(x: &Tensor, chosen: &Tensor) -> Result<Tensor> {
    match Gpu::of(x) {
        Some(gpu) => gpu.select_rows(x, chosen),
        None => x.contiguous()?.index_select(chosen, D::Minus2),
    }
}

/// Overwrites the `chosen` rows of a matrix, which are distinct, in place.
pub fn replace_rows(x: &Tensor, chosen: &Tensor, rows: &Tensor) -> Result<()> {
    if let Some(gpu) = Gpu::of(x) {
        return gpu.replace_rows(x, chosen, rows);
    }
    let mut places = chosen.to_vec1::<u32>()?.into_iter().enumerate();
    places.try_for_each(|(i, row)| x.slice_set(&rows.narrow(0, i, 1)?, 0, row as usize))
}

/// The mean of `-log_p` over each row's partners, and then over the rows that have any. Without any it is zero.
pub fn mean_surprise(log_p: &Tensor, partners: Partners) -> Result<Tensor> {
    if let Some(gpu) = Gpu::of(log_p) {
        return gpu.partner_mean(log_p, partners, -1.0);
    }
    let (rows, columns) = (partners.rows.to_vec1::<u32>()?, partners.columns.to_vec1::<u32>()?);
    let pairs = |i: usize, j: usize| rows[i] != NOBODY && rows[i] == columns[j] && !(partners.but_itself && i == j);
    let counts: Vec<usize> = (0..rows.len()).map(|i| (0..columns.len()).filter(|&j| pairs(i, j)).count()).collect();
    let (active, mut weights) = (counts.iter().filter(|&&count| count > 0).count(), Vec::new());
    for (i, count) in counts.into_iter().enumerate() {
        weights.extend((0..columns.len()).map(|j| if pairs(i, j) { -1.0 / (count * active) as f32 } else { 0.0 }));
    }
    (log_p * Tensor::from_vec(weights, log_p.shape(), log_p.device())?)?.sum_all()
}
