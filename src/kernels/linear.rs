//! A linear layer that owns its bias, its activation and the residual that follows it.

use candle_core::{DType, Device, Result, Tensor};
use rten_gemm::{BiasVector, GemmExecutor, GemmInputA, GemmOptions};

use super::gelu::gelu_in_place;
use super::int8::Int8Weights;
use super::matmul::{Packed, SHAPES_AGREE, affine};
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
        let on_values = || -> Result<Then<Vec<f32>>> {
            debug_assert!(!x.track_op(), "a frozen layer would drop this gradient");
            Ok(match then {
                Then::Nothing => Then::Nothing,
                Then::Gelu => Then::Gelu,
                Then::Add(residual) => Then::Add(with_values(residual, <[f32]>::to_vec)?),
            })
        };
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
            Form::F32 { weight, bias } => {
                let then = on_values()?;
                with_values(x, |x| fused(Operand::rows(x, inputs), weight, bias, then))?
            }
            Form::Int8(weights) => {
                let then = on_values()?;
                with_values(x, |x| weights.apply(x, then))?
            }
        };
        Tensor::from_vec(out, shape, &Device::Cpu)
    }
}

fn dtype(precision: Precision) -> DType {
    match precision {
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
        Precision::F32 | Precision::Int8 => DType::F32,
    }
}

fn fused(x: Operand, weight: &Packed, bias: &[f32], then: Then<Vec<f32>>) -> Vec<f32> {
    let (x, activate) = (GemmInputA::Unpacked(x.0), matches!(then, Then::Gelu));
    let (mut out, beta) = match then {
        Then::Add(residual) => (residual, 1.0),
        _ => (vec![0.0; x.rows() * bias.len()], 0.0),
    };
    let options = GemmOptions { beta, bias: Some(BiasVector::Row(bias)), ..Default::default() };
    GemmExecutor::<f32>::new().gemm(&mut out, x, weight.into(), options).expect(SHAPES_AGREE);
    if activate {
        gelu_in_place(&mut out);
    }
    out
}
