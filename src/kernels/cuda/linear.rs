//! Linear layers, with the bias, the GELU and the residual in the product's epilogue.

use std::sync::Arc;

use candle_core::{DType, Result, Tensor};

use super::gemm::Extras;
use super::{Gpu, as_rows, operand_type};
use crate::config::Precision;
use crate::kernels::arguments::Then;
use crate::kernels::gradients::{is_wanted, record};

/// A layer whose weights are rounded once.
pub struct Frozen {
    gpu: Arc<Gpu>,
    weight: Tensor,
    /// In the weight's type, and in f32.
    biases: [Tensor; 2],
}

impl Frozen {
    pub fn new(gpu: Arc<Gpu>, weight: &Tensor, bias: &Tensor, precision: Precision) -> Result<Self> {
        let rounded = |x| gpu.cast(x, operand_type(precision));
        Ok(Self { weight: rounded(weight)?, biases: [rounded(bias)?, bias.detach()], gpu })
    }

    pub(in crate::kernels) fn apply(&self, x: &Tensor, then: Then<&Tensor>, shape: Vec<usize>) -> Result<Tensor> {
        let is_wide = matches!(then, Then::Add(residual) if residual.dtype() == DType::F32);
        let x = self.gpu.cast(x, self.weight.dtype())?;
        self.gpu.linear(&x, &self.weight, &self.biases[usize::from(is_wide)], then, shape)
    }
}

impl Gpu {
    /// Multiplies in the type of `x`. `shape` is the result's.
    pub(in crate::kernels) fn linear(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        then: Then<&Tensor>,
        shape: Vec<usize>,
    ) -> Result<Tensor> {
        let residual = if let Then::Add(residual) = then { Some(residual) } else { None };
        let (inputs, dtype) = ([x, weight, bias, residual.unwrap_or(x)], x.dtype());
        // The epilogue's GELU is within 5e-4 of the exact one, which 16 bits hide, but it has no backward pass.
        let (activates, is_rough) = (matches!(then, Then::Gelu), dtype != DType::F32 && !is_wanted(&inputs));
        let (rows, rounded) = (self.dense(x)?.reshape(as_rows(x))?, self.cast(weight, dtype)?);
        let out = self.blank(shape, residual.map_or(dtype, Tensor::dtype))?;
        let addend = residual.map(|residual| self.dense(residual)).transpose()?;
        let extras = Extras {
            bias: Some(&self.cast(bias, out.dtype())?),
            residual: addend.as_ref(),
            gelu: activates && is_rough,
            rows_per_image: Some(if x.rank() == 3 { x.dim(1)? } else { 1 }),
            ..Extras::default()
        };
        self.multiply(&rows, &rounded.t()?, &out.detach().reshape(as_rows(&out))?, extras)?;

        let (x, weight, bias, residual) = (x.clone(), weight.clone(), bias.clone(), residual.cloned());
        let out = record(out, &inputs, move |gpu, slope, gradients| {
            residual.iter().try_for_each(|residual| gradients.add(residual, || Ok(slope.clone())))?;
            let slope = gpu.cast(slope, dtype)?.reshape(as_rows(slope))?;
            gradients.add(&bias, || gpu.column_sums(&slope, None, None))?;
            gradients.add(&weight, || gpu.product(&slope.t()?, &rows, DType::F32, Extras::default()))?;
            gradients.add(&x, || gpu.product(&slope, &rounded, dtype, Extras::default()))
        })?;
        if activates && !is_rough { self.activate("Gelu", &out) } else { Ok(out) }
    }
}
