//! A linear layer that owns its bias, its activation and the residual that follows it.

use candle_core::{DType, Device, Result, Tensor};

use super::bf16::Bf16Weights;
use super::gelu::gelu_in_place;
use super::int8::Int8Weights;
use super::matmul::{Packed, accumulate, add_to_rows, affine};
use super::{Operand, gelu, with_values};
use crate::config::Precision;

pub struct Linear {
    outputs: usize,
    form: Form,
}

enum Form {
    /// Differentiable, on any device.
    Tensors {
        weight: Tensor,
        bias: Tensor,
    },
    F32 {
        weight: Packed,
        bias: Vec<f32>,
    },
    Bf16 {
        weight: Bf16Weights,
        bias: Vec<f32>,
    },
    Int8(Int8Weights),
}

/// What happens to `x W' + b` before it is stored.
#[derive(Clone, Copy)]
pub(super) enum Then<T> {
    Nothing,
    Gelu,
    Add(T),
}

impl Linear {
    /// `weight` is `(outputs, inputs)`. Gradients reach both tensors.
    pub fn new(weight: Tensor, bias: Tensor) -> Self {
        Self { outputs: bias.elem_count(), form: Form::Tensors { weight, bias } }
    }

    /// This layer laid out for fast inference. No gradient passes through it.
    pub fn frozen(self, precision: Precision) -> Result<Self> {
        let Form::Tensors { weight, bias } = &self.form else { return Ok(self) };
        let (weight, bias, inputs) = (weight.detach(), bias.detach(), weight.dim(1)?);
        let form = match (weight.device().is_cpu(), precision) {
            (true, Precision::F32) => Form::F32 {
                weight: with_values(&weight, |w| Operand::rows(w, inputs).t().packed())?,
                bias: bias.to_vec1()?,
            },
            (true, Precision::Bf16) => {
                match with_values(&weight, |w| Bf16Weights::from_rows(w.chunks_exact(inputs), inputs))? {
                    Some(weight) => Form::Bf16 { weight, bias: bias.to_vec1()? },
                    None => candle_core::bail!("this processor has no bf16 instructions; set extract.precision=f32"),
                }
            }
            (true, Precision::Int8) => {
                let bias = bias.to_vec1()?;
                Form::Int8(with_values(&weight, |w| Int8Weights::new(w, bias))?)
            }
            _ => Form::Tensors { weight: weight.to_dtype(dtype(precision))?, bias: bias.to_dtype(dtype(precision))? },
        };
        Ok(Self { form, ..self })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Nothing)
    }

    pub fn forward_gelu(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Gelu)
    }

    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Add(residual))
    }

    fn apply(&self, x: &Tensor, then: Then<&Tensor>) -> Result<Tensor> {
        let mut shape = x.dims().to_vec();
        let inputs = std::mem::replace(shape.last_mut().expect("a layer's input has rows"), self.outputs);
        let out = match &self.form {
            Form::Tensors { weight, bias } => {
                let x = x.to_dtype(weight.dtype())?;
                let y = match x.rank() {
                    2 => affine(&x, weight, bias)?,
                    _ => affine(&x.reshape(((), inputs))?, weight, bias)?.reshape(shape)?,
                };
                return match then {
                    Then::Nothing => Ok(y),
                    Then::Gelu => gelu(&y),
                    Then::Add(residual) => y.to_dtype(residual.dtype())? + residual,
                };
            }
            Form::F32 { weight, bias } => on_values(x, then, |x, then| {
                around_product(x.len() / inputs, bias, then, |out| accumulate(Operand::rows(x, inputs), weight, out))
            })?,
            Form::Bf16 { weight, bias } => on_values(x, then, |x, then| {
                around_product(x.len() / inputs, bias, then, |out| weight.accumulate(x, out))
            })?,
            Form::Int8(weights) => on_values(x, then, |x, then| weights.apply(x, then))?,
        };
        Tensor::from_vec(out, shape, &Device::Cpu)
    }
}

/// Runs a frozen layer's kernel on the tensors' own memory.
fn on_values(
    x: &Tensor,
    then: Then<&Tensor>,
    kernel: impl FnOnce(&[f32], Then<&[f32]>) -> Vec<f32>,
) -> Result<Vec<f32>> {
    debug_assert!(!x.track_op(), "a frozen layer would drop this gradient");
    with_values(x, |x| match then {
        Then::Nothing => Ok(kernel(x, Then::Nothing)),
        Then::Gelu => Ok(kernel(x, Then::Gelu)),
        Then::Add(residual) => with_values(residual, |residual| kernel(x, Then::Add(residual))),
    })?
}

fn dtype(precision: Precision) -> DType {
    match precision {
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
        Precision::F32 | Precision::Int8 => DType::F32,
    }
}

/// Starts the output at the bias and any residual, has `accumulate` add the product to it, and activates it.
fn around_product(rows: usize, bias: &[f32], then: Then<&[f32]>, accumulate: impl FnOnce(&mut [f32])) -> Vec<f32> {
    let mut out = match then {
        Then::Add(residual) => {
            let mut out = residual.to_vec();
            add_to_rows(&mut out, bias);
            out
        }
        _ => bias.repeat(rows),
    };
    accumulate(&mut out);
    if matches!(then, Then::Gelu) {
        gelu_in_place(&mut out);
    }
    out
}
