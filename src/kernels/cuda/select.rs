//! Copying chosen rows out of a table, and into one.

use candle_core::{D, DType, Result, Tensor};

use super::launch::{Launch, sources};
use super::{Gpu, as_rows};
use crate::kernels::gradients::record;

impl Gpu {
    /// From `tables` to `selection`, or `back`. The `chosen` rows exist.
    fn copy_rows(&self, tables: &Tensor, chosen: &Tensor, selection: &Tensor, back: bool) -> Result<()> {
        let ((all, width), rows, count) = (as_rows(tables), tables.dim(D::Minus2)?, chosen.elem_count());
        let (stack, bytes) = (all / rows, width * tables.dtype().size_in_bytes());
        if (as_rows(selection), selection.dtype(), chosen.dtype())
            != ((stack * count, width), tables.dtype(), DType::U32)
        {
            candle_core::bail!("{:?} are not {count} rows of {:?}", selection.shape(), tables.shape());
        }
        let (piece, size) = if bytes.is_multiple_of(16) { ("uint4", 16) } else { ("f16", 2) };
        let launch = Launch::warps(sources!("select.cu"), format!("select_rows<{piece}, {back}>"), stack * count);
        self.launch(launch, &[tables, &chosen.contiguous()?, selection, &stack, &rows, &count, &(bytes / size)])
    }

    pub fn select_rows(&self, x: &Tensor, chosen: &Tensor) -> Result<Tensor> {
        let mut shape = x.dims().to_vec();
        shape[x.rank() - 2] = chosen.elem_count();
        let (out, input, chosen) = (self.blank(shape, x.dtype())?, x.clone(), chosen.clone());
        self.copy_rows(&self.dense(x)?, &chosen, &out, false)?;
        record(out, &[x], move |gpu, slope, gradients| {
            let out = input.zeros_like()?;
            gpu.copy_rows(&out, &chosen, slope, true)?;
            gradients.add(&input, || Ok(out))
        })
    }

    /// `x` is a whole tensor, and no view of one.
    pub fn replace_rows(&self, x: &Tensor, chosen: &Tensor, rows: &Tensor) -> Result<()> {
        self.copy_rows(x, chosen, &self.dense(rows)?, true)
    }
}
