//! Functions of one or two values, and the sums down columns that their backward passes need.

use candle_core::{DType, Result, Tensor};

use super::gemm::Extras;
use super::launch::{Launch, sources};
use super::{Gpu, as_rows, at_once};
use crate::kernels::gradients::record;

/// Which values of a second tensor go with those of a first: its own, those of one row, or one for each row.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spread {
    Whole,
    EveryRow,
    EveryColumn,
}

impl Gpu {
    /// `function` is one of `pointwise.cu`'s.
    pub(super) fn pointwise(
        &self,
        function: &str,
        x: &Tensor,
        y: Option<(&Tensor, Spread)>,
        dtype: DType,
    ) -> Result<Tensor> {
        let ((rows, width), count, spread) = (as_rows(x), x.elem_count(), y.map_or(Spread::Whole, |y| y.1));
        if y.is_some_and(|(y, _)| (y.elem_count(), y.dtype()) != ([count, width, rows][spread as usize], x.dtype())) {
            candle_core::bail!("{function} cannot pair {:?} with {:?}", x.shape(), y.map(|y| y.0.shape()));
        }
        let (each, out) = (at_once(if spread == Spread::Whole { count } else { width }), self.blank(x.shape(), dtype)?);
        let name = format!("pointwise<{function}, {spread:?}, {}, {}, {each}>", x.dtype().as_str(), dtype.as_str());
        let (x, y) = (self.dense(x)?, y.map(|y| self.dense(y.0)).transpose()?);
        self.launch(Launch::threads(sources!("pointwise.cu"), name, count / each), &[&x, &y, &out, &count, &width])?;
        Ok(out)
    }

    /// It passes no gradient.
    pub(super) fn cast(&self, x: &Tensor, dtype: DType) -> Result<Tensor> {
        if x.dtype() == dtype { self.dense(x) } else { Ok(self.pointwise("Same", x, None, dtype)?.detach()) }
    }

    /// It passes no gradient.
    pub fn sum(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        Ok(self.pointwise("Sum", x, Some((y, Spread::Whole)), x.dtype())?.detach())
    }

    /// `function` has a twin whose name ends in `Slope`.
    pub fn activate(&self, function: &'static str, x: &Tensor) -> Result<Tensor> {
        let input = x.clone();
        record(self.pointwise(function, x, None, x.dtype())?, &[x], move |gpu, slope, gradients| {
            let function = format!("{function}Slope");
            gradients.add(&input, || gpu.pointwise(&function, &input, Some((slope, Spread::Whole)), input.dtype()))
        })
    }

    /// In f32.
    pub fn affine(&self, x: &Tensor, factor: f64, offset: f64) -> Result<Tensor> {
        let (count, out, input) = (x.elem_count(), self.blank(x.shape(), DType::F32)?, x.clone());
        let launch = Launch::threads(sources!("pointwise.cu"), "affine", count);
        self.launch(launch, &[&self.cast(x, DType::F32)?, &factor, &offset, &out, &count])?;
        record(out, &[x], move |gpu, slope, gradients| {
            gradients.add(&input, || gpu.cast(&gpu.affine(slope, factor, 0.0)?, input.dtype()))
        })
    }

    /// `y` has the shape of `x`, or of one of its rows.
    pub fn plus(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let spread = if x.elem_count() == y.elem_count() { Spread::Whole } else { Spread::EveryRow };
        let (out, inputs) = (self.pointwise("Sum", x, Some((y, spread)), x.dtype())?, [x.clone(), y.clone()]);
        record(out, &[x, y], move |gpu, slope, gradients| {
            gradients.add(&inputs[0], || Ok(slope.clone()))?;
            gradients.add(&inputs[1], || match spread {
                Spread::Whole => Ok(slope.clone()),
                _ => gpu.column_sums(slope, None, None),
            })
        })
    }

    pub fn times(&self, x: &Tensor, factors: &Tensor, spread: Spread) -> Result<Tensor> {
        let inputs = [x.clone(), factors.clone()];
        record(self.scaled(x, factors, spread)?, &[x, factors], move |gpu, slope, gradients| {
            let [x, factors] = &inputs;
            gradients.add(x, || gpu.scaled(slope, factors, spread))?;
            gradients.add(factors, || match spread {
                Spread::Whole => gpu.scaled(slope, x, spread),
                Spread::EveryRow => gpu.column_sums(slope, Some(x), None),
                Spread::EveryColumn => gpu.row_dots(slope, &x.detach()),
            })
        })
    }

    pub(super) fn scaled(&self, x: &Tensor, factors: &Tensor, spread: Spread) -> Result<Tensor> {
        self.pointwise("Product", x, Some((factors, spread)), x.dtype())
    }

    pub fn mean_row(&self, x: &Tensor) -> Result<Tensor> {
        let ((rows, width), exact) = (x.dims2()?, Extras { exact: true, ..Extras::default() });
        let shares = self.constant(&vec![(rows as f32).recip(); rows], (1, rows).into())?;
        let (out, input) = (self.blank(width, DType::F32)?, x.clone());
        self.multiply(&shares, x, &out.detach().unsqueeze(0)?, exact)?;
        record(out, &[x], move |gpu, slope, gradients| {
            gradients.add(&input, || gpu.product(&shares.t()?, &slope.unsqueeze(0)?, DType::F32, exact))
        })
    }

    /// The sum of the rows of `x`, in f32. With a `y` of the same shape it is of their products, and with `moments`
    /// each row of `y` is standardised first.
    pub(super) fn column_sums(&self, x: &Tensor, y: Option<&Tensor>, moments: Option<&Tensor>) -> Result<Tensor> {
        const MOST_ROWS: usize = 1024;
        let (rows, width) = as_rows(x);
        let (each, across) = (if rows > MOST_ROWS { MOST_ROWS / 2 } else { MOST_ROWS }, at_once(width));
        let (parts, y) = (rows.div_ceil(each), y.map(|y| self.dense(y)).transpose()?);
        let (out, other) = (self.blank((parts, width), DType::F32)?, y.as_ref().unwrap_or(x).dtype());
        let name = format!("column_sums<{}, {}, {across}>", x.dtype().as_str(), other.as_str());
        let launch = Launch::blocks(sources!("sums.cu"), name, [width.div_ceil(8 * across), parts, 1], 256);
        self.launch(launch, &[&self.dense(x)?, &y, &moments, &out, &rows, &width, &each])?;
        if parts > 1 { self.column_sums(&out, None, None) } else { Ok(out) }
    }
}
