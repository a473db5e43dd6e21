//! A frozen linear layer, laid out for one of the CPU's products.

use candle_core::{Device, Result, Tensor};

use super::bf16::Bf16Weights;
use super::gelu::gelu_in_place;
use super::int8::Int8Weights;
use super::matmul::{Operand, Packed, accumulate, add_to_rows};
use super::with_values;
use crate::config::Precision;
use crate::kernels::arguments::Then;

pub enum Frozen {
    F32 { weight: Packed, bias: Vec<f32> },
    Bf16 { weight: Bf16Weights, bias: Vec<f32> },
    Int8(Int8Weights),
}

impl Frozen {
    pub fn new(weight: &Tensor, bias: &Tensor, precision: Precision) -> Result<Self> {
        let (bias, inputs) = (bias.to_vec1()?, weight.dim(1)?);
        with_values(weight, |weight| match precision {
            Precision::F32 => Ok(Self::F32 { weight: Operand::rows(weight, inputs).t().packed(), bias }),
            Precision::Bf16 => match Bf16Weights::from_rows(weight.chunks_exact(inputs), inputs) {
                Some(weight) => Ok(Self::Bf16 { weight, bias }),
                None => candle_core::bail!("this processor has no bf16 instructions; set extract.precision=f32"),
            },
            Precision::Int8 => Ok(Self::Int8(Int8Weights::new(weight, bias))),
            Precision::F16 => candle_core::bail!("f16 needs a GPU"),
        })?
    }

    /// `shape` is the result's.
    pub fn apply(&self, x: &Tensor, then: Then<&Tensor>, shape: Vec<usize>) -> Result<Tensor> {
        debug_assert!(!x.track_op(), "a frozen layer would drop this gradient");
        let inputs = x.dim(candle_core::D::Minus1)?;
        let kernel = |x: &[f32], then: Then<&[f32]>| match self {
            Self::F32 { weight, bias } => {
                around_product(x.len() / inputs, bias, then, |out| accumulate(Operand::rows(x, inputs), weight, out))
            }
            Self::Bf16 { weight, bias } => {
                around_product(x.len() / inputs, bias, then, |out| weight.accumulate(x, out))
            }
            Self::Int8(weights) => weights.apply(x, then),
        };
        let out = with_values(x, |x| match then {
            Then::Nothing => Ok(kernel(x, Then::Nothing)),
            Then::Gelu => Ok(kernel(x, Then::Gelu)),
            Then::Add(residual) => with_values(residual, |residual| kernel(x, Then::Add(residual))),
        })??;
        Tensor::from_vec(out, shape, &Device::Cpu)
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
