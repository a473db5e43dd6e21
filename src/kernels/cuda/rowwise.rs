//! Functions of a whole row, in f32.

use candle_core::{DType, Result, Tensor};

use super::launch::{Launch, sources};
use super::{Gpu, Spread, as_rows};
use crate::kernels::gradients::record;

const ROWWISE: &[&str] = sources!("rowwise.cu");

impl Gpu {
    /// `function` is one of `rowwise.cu`'s.
    pub fn rowwise(&self, function: &'static str, x: &Tensor, parameter: f64) -> Result<Tensor> {
        let ((rows, width), values) = (as_rows(x), self.cast(x, DType::F32)?);
        let launch = move |kernel: &str| Launch::warps(ROWWISE, format!("{kernel}<{function}>"), rows);
        let out = self.blank(x.shape(), DType::F32)?;
        self.launch(launch("rowwise"), &[&values, &parameter, &out, &rows, &width])?;
        let (input, result) = (x.clone(), out.detach());
        record(out, &[x], move |gpu, slope, gradients| {
            let out = gpu.blank(input.shape(), DType::F32)?;
            gpu.launch(launch("rowwise_backward"), &[&values, &parameter, &result, slope, &out, &rows, &width])?;
            gradients.add(&input, || gpu.cast(&out, input.dtype()))
        })
    }

    pub fn weighted_sum(&self, terms: &[(f64, Tensor)]) -> Result<(Tensor, Tensor)> {
        let (weights, inputs): (Vec<f32>, Vec<Tensor>) =
            terms.iter().map(|term| (term.0 as f32, term.1.clone())).unzip();
        let (count, out) = (terms.len(), self.blank((), DType::F32)?);
        let weights = self.constant(&weights, (1, count).into())?;
        let values = Tensor::stack(&inputs.iter().map(Tensor::detach).collect::<Vec<_>>(), 0)?.reshape((1, count))?;
        self.launch(Launch::warps(ROWWISE, "row_dots", 1), &[&values, &weights, &out, &1usize, &count])?;
        let products = self.scaled(&values, &weights, Spread::Whole)?.detach().reshape(count)?;
        let total =
            record(out, &terms.iter().map(|term| &term.1).collect::<Vec<_>>(), move |gpu, slope, gradients| {
                let slopes = gpu.scaled(&weights, slope, Spread::EveryColumn)?.detach();
                inputs.iter().enumerate().try_for_each(|(i, term)| gradients.add(term, || slopes.narrow(1, i, 1)))
            })?;
        Ok((total, products))
    }

    /// One warp adds them up, so there should be few.
    pub fn sum_times(&self, x: &Tensor, factor: f64) -> Result<Tensor> {
        let (count, out, input) = (x.elem_count(), self.blank((), DType::F32)?, x.clone());
        let factors = self.constant(&vec![factor as f32; count], (1, count).into())?;
        let launch = Launch::warps(ROWWISE, "row_dots", 1);
        self.launch(launch, &[&self.cast(x, DType::F32)?, &factors, &out, &1usize, &count])?;
        record(out, &[x], move |gpu, slope, gradients| {
            gradients.add(&input, || gpu.cast(&gpu.scaled(&factors, slope, Spread::EveryColumn)?, input.dtype()))
        })
    }

    pub fn row_dots(&self, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        if a.shape() != b.shape() || [a.dtype(), b.dtype()] != [DType::F32; 2] {
            candle_core::bail!("cannot pair the rows of {:?} and {:?}", a.shape(), b.shape());
        }
        let ((rows, width), inputs) = (as_rows(a), [a.clone(), b.clone()]);
        let out = self.blank((rows, 1), DType::F32)?;
        self.launch(
            Launch::warps(ROWWISE, "row_dots", rows),
            &[&self.dense(a)?, &self.dense(b)?, &out, &rows, &width],
        )?;
        record(out, &[a, b], move |gpu, slope, gradients| {
            (0..2)
                .try_for_each(|i| gradients.add(&inputs[i], || gpu.scaled(&inputs[1 - i], slope, Spread::EveryColumn)))
        })
    }
}
