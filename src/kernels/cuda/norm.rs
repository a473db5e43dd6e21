//! LayerNorm, whose backward pass also adds the gradient of the residual connection around it.

use candle_core::{DType, Result, Tensor};

use super::launch::{Launch, sources};
use super::{Gpu, as_rows, operand_type};
use crate::config::Precision;
use crate::kernels::gradients::{is_wanted, record};

const NORM: &[&str] = sources!("row.cuh", "norm.cu");

impl Gpu {
    /// `affine` is the gain and the shift. The result is rounded to `precision`.
    pub fn layer_norm(
        &self,
        x: &Tensor,
        affine: Option<[&Tensor; 2]>,
        epsilon: f64,
        precision: Precision,
    ) -> Result<Tensor> {
        let ((rows, width), values, dtype) = (as_rows(x), self.dense(x)?, operand_type(precision));
        if affine.iter().flatten().any(|part| (part.elem_count(), part.dtype()) != (width, DType::F32)) {
            candle_core::bail!("LayerNorm's gain and shift do not suit rows of {width}");
        }
        let inputs: Vec<&Tensor> = affine.into_iter().flatten().chain([x]).collect();
        let [gain, shift] = [0, 1].map(|i| affine.map(|parts| self.dense(parts[i])).transpose());
        let moments = is_wanted(&inputs).then(|| self.blank((rows, 2), DType::F32)).transpose()?;
        let (gain, out) = (gain?, self.blank(x.shape(), dtype)?);
        let instance = format!("<{}, {}, {width}>", x.dtype().as_str(), dtype.as_str());
        let launch = move |kernel: &str| Launch::warps(NORM, format!("{kernel}{instance}"), rows);
        self.launch(launch("layer_norm"), &[&values, &gain, &shift?, &out, &moments, &rows, &epsilon])?;

        let (x, affine) = (x.clone(), affine.map(|parts| parts.map(Tensor::clone)));
        record(out, &inputs, move |gpu, slope, gradients| {
            if let Some([gain, shift]) = &affine {
                gradients.add(gain, || gpu.column_sums(slope, Some(&values), moments.as_ref()))?;
                gradients.add(shift, || gpu.column_sums(slope, None, None))?;
            }
            let residual = gradients.remove(&x).map(|so_far| gpu.dense(&so_far)).transpose()?;
            gradients.add(&x, || {
                let out = gpu.blank(x.shape(), x.dtype())?;
                let launch = launch("layer_norm_backward");
                gpu.launch(launch, &[&values, &gain, &moments, slope, &residual, &out, &rows]).map(|()| out)
            })
        })
    }
}
