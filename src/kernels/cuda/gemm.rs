//! Matrix products, straight from and into strided tensors.

use candle_core::{DType, Result, Tensor};

use super::Gpu;
use super::problem::{Addresses, Matrix, Problem};
use crate::kernels::gradients::record;

impl Matrix {
    /// None if cuBLAS cannot take it as it lies.
    fn of(x: &Tensor) -> Option<Self> {
        let (stride, [rows, columns], [down, across]) = match (x.dims(), x.stride()) {
            (&[rows, columns], &[down, across]) => (0, [rows, columns], [down, across]),
            (&[_, rows, columns], &[stride, down, across]) => (stride, [rows, columns], [down, across]),
            _ => return None,
        };
        let lead = |len: usize, step: usize, lines: usize, gap: usize| {
            Some(if lines == 1 { gap.max(len) } else { gap }).filter(|&lead| lead >= len && (step == 1 || len == 1))
        };
        let by_row = lead(columns, across, rows, down).map(|lead| (false, lead));
        let (transposed, lead) = by_row.or(lead(rows, down, columns, across).map(|lead| (true, lead)))?;
        Some(Self { dtype: x.dtype(), rows, columns, transposed, lead, stride })
    }
}

/// What a product does besides multiplying.
#[derive(Clone, Copy, Default)]
pub struct Extras<'a> {
    /// Of the product. None is 1.
    pub factor: Option<f64>,
    /// These two are of the result's type.
    pub bias: Option<&'a Tensor>,
    pub residual: Option<&'a Tensor>,
    /// The tanh form, after the bias.
    pub gelu: bool,
    /// Forbids TF32.
    pub exact: bool,
    /// How many of `a`'s rows are one image's. The algorithm is then the same however many images there are, so that
    /// no image's result depends on its batch-mates.
    pub rows_per_image: Option<usize>,
}

/// The batch that an algorithm is chosen for.
const TYPICAL_IMAGES: usize = 256;

impl Gpu {
    /// Sets `out`, whose rows have no gaps, to `a b`.
    pub(super) fn multiply(&self, a: &Tensor, b: &Tensor, out: &Tensor, extras: Extras) -> Result<()> {
        let plain = |x: &Tensor| if Matrix::of(x).is_some() { Ok(x.clone()) } else { self.dense(x) };
        let (a, b) = (plain(a)?, plain(b)?);
        let stack = |x: &Tensor| if x.rank() == 3 { x.dims()[0] } else { 1 };
        let fits = |[left, right, result]: &[Matrix; 3]| {
            [left.rows, left.columns, right.columns] == [result.rows, right.rows, result.columns]
                && [stack(&a), stack(&b)] == [stack(out); 2]
                && left.dtype == right.dtype
                && !result.transposed
                && extras.bias.is_none_or(|bias| (bias.dtype(), bias.elem_count()) == (out.dtype(), result.columns))
                && extras.residual.is_none_or(|x| (x.dtype(), x.elem_count()) == (out.dtype(), out.elem_count()))
        };
        let matrices = || Some([Matrix::of(&a)?, Matrix::of(&b)?, Matrix::of(out)?]).filter(fits);
        let Some([left, right, result]) = matrices() else {
            candle_core::bail!("cannot multiply {:?} by {:?} into {:?}", a.layout(), b.layout(), out.layout())
        };
        let address = |x: &Tensor| self.card.address(x);
        let at = Addresses {
            a: address(&a)?,
            b: address(&b)?,
            out: address(out)?,
            bias: extras.bias.map(address).transpose()?,
            residual: extras.residual.map(address).transpose()?,
        };
        let steps = [left, right, result].map(|matrix| (matrix.stride * matrix.dtype.size_in_bytes()) as u64);
        let bits = [at.a, at.b, at.out].into_iter().chain(at.residual).chain(steps).fold(16, |bits, more| bits | more);
        let problem = Problem {
            a: left,
            b: right,
            out: result,
            batches: stack(out),
            tf32: self.is_mixed && !extras.exact && left.dtype == DType::F32,
            bias: at.bias.is_some(),
            gelu: extras.gelu,
            is_by_row: extras.rows_per_image.is_some(),
            alignment: 1 << bits.trailing_zeros(),
        };
        let mut typical = problem;
        for matrix in [&mut typical.a, &mut typical.out] {
            let rows = extras.rows_per_image.map_or(matrix.rows, |each| each * TYPICAL_IMAGES);
            if matrix.stride == matrix.rows * matrix.lead {
                matrix.stride = rows * matrix.lead;
            }
            matrix.rows = rows;
        }
        self.card.gemm(&problem, &typical, &at, extras.factor.unwrap_or(1.0) as f32)
    }

    /// `a b` in a new tensor of some type.
    pub(super) fn product(&self, a: &Tensor, b: &Tensor, dtype: DType, extras: Extras) -> Result<Tensor> {
        let out = self.blank([&a.dims()[..a.rank() - 1], &b.dims()[b.rank() - 1..]].concat(), dtype)?;
        self.multiply(a, b, &out, extras).map(|()| out)
    }

    /// `a b`, or `a b'`.
    pub fn matmul(&self, a: &Tensor, b: &Tensor, transposes: bool) -> Result<Tensor> {
        let times = |gpu: &Self, a: &Tensor, b: &Tensor| gpu.product(a, b, a.dtype(), Extras::default());
        let (left, right) = (a.detach(), if transposes { b.detach().t()? } else { b.detach() });
        let inputs = [a.clone(), b.clone()];
        record(times(self, &left, &right)?, &[a, b], move |gpu, slope, gradients| {
            gradients.add(&inputs[0], || times(gpu, slope, &right.t()?))?;
            gradients.add(&inputs[1], || match transposes {
                true => times(gpu, &slope.t()?, &left),
                false => times(gpu, &left.t()?, slope),
            })
        })
    }
}
