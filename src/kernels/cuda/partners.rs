//! The mean of a table over each row's partners.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::launch::{Launch, sources};
use crate::kernels::Partners;
use crate::kernels::gradients::record;

const PARTNERS: &[&str] = sources!("partners.cu");

impl Gpu {
    /// Times `factor`.
    pub fn partner_mean(&self, x: &Tensor, partners: Partners, factor: f64) -> Result<Tensor> {
        let ((rows, width), but_itself) = (x.dims2()?, usize::from(partners.but_itself));
        let (of_row, of_column) = (partners.rows.contiguous()?, partners.columns.contiguous()?);
        let kinds = [x.dtype(), of_row.dtype(), of_column.dtype()];
        if (of_row.elem_count(), of_column.elem_count()) != (rows, width)
            || kinds != [DType::F32, DType::U32, DType::U32]
        {
            candle_core::bail!("the keys do not suit a table of {rows} x {width}");
        }
        let (means, out, share) =
            (self.blank((rows, 2), DType::F32)?, self.blank((), DType::F32)?, self.blank((), DType::F32)?);
        let launch = Launch::warps(PARTNERS, "partner_rows", rows);
        self.launch(launch, &[&self.dense(x)?, &of_row, &of_column, &but_itself, &means, &rows, &width])?;
        self.launch(Launch::blocks(PARTNERS, "partner_total", [1; 3], 32), &[&means, &factor, &out, &share, &rows])?;
        let input = x.clone();
        record(out, &[x], move |gpu, slope, gradients| {
            let (out, launch) =
                (gpu.blank((rows, width), DType::F32)?, Launch::warps(PARTNERS, "partner_backward", rows));
            gpu.launch(launch, &[slope, &of_row, &of_column, &but_itself, &means, &share, &out, &rows, &width])?;
            gradients.add(&input, || Ok(out))
        })
    }
}
