//! A linear layer that owns its bias, its activation and the residual that follows it.

use candle_core::{Result, Tensor};

use super::arguments::Then;
use super::cpu::matmul::affine;
use super::{Gpu, cpu, cuda, gelu};
use crate::config::Precision;

pub struct Linear {
    outputs: usize,
    form: Form,
}

enum Form {
    /// Differentiable. A GPU multiplies in the type of the input.
    Tensors {
        weight: Tensor,
        bias: Tensor,
    },
    Cpu(cpu::linear::Frozen),
    Cuda(cuda::Frozen),
}

impl Linear {
    /// `weight` is `(outputs, inputs)`. Gradients reach both tensors.
    pub fn new(weight: Tensor, bias: Tensor) -> Self {
        Self { outputs: bias.elem_count(), form: Form::Tensors { weight, bias } }
    }

    /// This layer laid out for fast inference. No gradient passes through it.
    pub fn frozen(self, precision: Precision) -> Result<Self> {
        let Form::Tensors { weight, bias } = &self.form else { return Ok(self) };
        let form = match Gpu::of(weight) {
            Some(gpu) => Form::Cuda(cuda::Frozen::new(gpu, weight, bias, precision)?),
            None => Form::Cpu(cpu::linear::Frozen::new(weight, bias, precision)?),
        };
        Ok(Self { form, ..self })
    }

    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Nothing)
    }

    pub fn forward_gelu(&self, x: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Gelu)
    }

    /// The result has the type of `residual`.
    pub fn forward_add(&self, x: &Tensor, residual: &Tensor) -> Result<Tensor> {
        self.apply(x, Then::Add(residual))
    }

    fn apply(&self, x: &Tensor, then: Then<&Tensor>) -> Result<Tensor> {
        let mut shape = x.dims().to_vec();
        let inputs = std::mem::replace(shape.last_mut().expect("a layer's input has rows"), self.outputs);
        let (weight, bias) = match &self.form {
            Form::Cpu(layer) => return layer.apply(x, then, shape),
            Form::Cuda(layer) => return layer.apply(x, then, shape),
            Form::Tensors { weight, bias } => (weight, bias),
        };
        if let Some(gpu) = Gpu::of(x) {
            return gpu.linear(x, weight, bias, then, shape);
        }
        let y = match x.rank() {
            2 => affine(x, weight, bias)?,
            _ => affine(&x.reshape(((), inputs))?, weight, bias)?.reshape(shape)?,
        };
        match then {
            Then::Nothing => Ok(y),
            Then::Gelu => gelu(&y),
            Then::Add(residual) => y + residual,
        }
    }
}
