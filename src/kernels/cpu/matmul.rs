//! Matrix products on all cores. The backward pass skips a frozen side, which candle's does not.

use std::mem::MaybeUninit;

use candle_core::{CpuStorage, CustomOp2, CustomOp3, Layout, Result, Shape, Tensor};
use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, GemmUninitOptions, PackedBMatrix};
use rten_tensor::Matrix;

pub(super) const SHAPES_AGREE: &str = "the caller sized the operands of this product";

/// A matrix that borrows its values.
#[derive(Clone, Copy)]
pub struct Operand<'a>(Matrix<'a, f32>);

impl<'a> Operand<'a> {
    /// All of `values`, in rows of `width`.
    pub fn rows(values: &'a [f32], width: usize) -> Self {
        Self::strided(values, [values.len() / width, width], [width, 1])
    }

    pub fn strided(values: &'a [f32], shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self(Matrix::from_slice_with_strides(shape, values, strides).expect(SHAPES_AGREE))
    }

    pub fn t(self) -> Self {
        Self(self.0.transposed())
    }

    /// Lays out a right-hand side once, for many products.
    pub fn packed(self) -> Packed {
        Packed(GemmExecutor::<f32>::new().prepack_b(self.0))
    }
}

pub struct Packed(PackedBMatrix<f32>);

impl<'a> From<Operand<'a>> for GemmInputB<'a, f32> {
    fn from(operand: Operand<'a>) -> Self {
        Self::Unpacked(operand.0)
    }
}

impl<'a> From<&'a Packed> for GemmInputB<'a, f32> {
    fn from(packed: &'a Packed) -> Self {
        Self::Packed(&packed.0)
    }
}

fn product_into(out: &mut [MaybeUninit<f32>], a: Operand, b: GemmInputB<f32>) {
    let gemm = GemmExecutor::<f32>::new();
    // A lone unpacked row takes a route that rounds differently, and no row may depend on how many came with it.
    let lone = (GemmInputA::Unpacked(a.0).rows() == 1).then(|| gemm.prepack_a(a.0));
    let a = lone.as_ref().map_or(GemmInputA::Unpacked(a.0), GemmInputA::Packed);
    gemm.gemm_uninit(out, a, b, GemmUninitOptions::default()).expect(SHAPES_AGREE);
}

/// `a b`, in row-major order.
pub fn product<'a>(a: Operand, b: impl Into<GemmInputB<'a, f32>>) -> Vec<f32> {
    let b = b.into();
    let len = GemmInputA::Unpacked(a.0).rows() * b.cols();
    let mut out = Vec::with_capacity(len);
    product_into(&mut out.spare_capacity_mut()[..len], a, b);
    // SAFETY: the product wrote all `len` values.
    unsafe { out.set_len(len) };
    out
}

/// Adds `a b` to `out`.
pub(super) fn accumulate(a: Operand, b: &Packed, out: &mut [f32]) {
    let options = GemmOptions { beta: 1.0, ..Default::default() };
    GemmExecutor::<f32>::new().gemm(out, GemmInputA::Unpacked(a.0), b.into(), options).expect(SHAPES_AGREE);
}

pub(super) fn add_to_rows(values: &mut [f32], bias: &[f32]) {
    for row in values.chunks_exact_mut(bias.len()) {
        row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
    }
}

pub fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.apply_op2(b, Matmul)
}

/// `x weight' + bias`, for a matrix `x`. One node in place of four spares the backward pass as many copies.
pub fn affine(x: &Tensor, weight: &Tensor, bias: &Tensor) -> Result<Tensor> {
    x.apply_op3(weight, bias, Affine)
}

struct Matmul;

fn operand<'a>(values: &'a [f32], layout: &Layout, index: usize) -> Operand<'a> {
    let (dims, strides, last) = (layout.dims(), layout.stride(), layout.dims().len() - 1);
    let start = layout.start_offset() + if last == 2 { index * strides[0] } else { 0 };
    Operand::strided(&values[start..], [dims[last - 1], dims[last]], [strides[last - 1], strides[last]])
}

impl CustomOp2 for Matmul {
    fn name(&self) -> &'static str {
        "matmul"
    }

    fn cpu_fwd(&self, a: &CpuStorage, a_at: &Layout, b: &CpuStorage, b_at: &Layout) -> Result<(CpuStorage, Shape)> {
        let (shape, each) = match (a_at.dims(), b_at.dims()) {
            (&[m, k], &[depth, n]) if k == depth => (Shape::from((m, n)), m * n),
            (&[count, m, k], &[stack, depth, n]) if k == depth && count == stack => ((count, m, n).into(), m * n),
            (a, b) => candle_core::bail!("cannot multiply {a:?} by {b:?}"),
        };
        let (a, b, len) = (a.as_slice()?, b.as_slice()?, shape.elem_count());
        let mut out = Vec::with_capacity(len);
        out.spare_capacity_mut()[..len]
            .par_chunks_mut(each.max(1))
            .enumerate()
            .for_each(|(i, out)| product_into(out, operand(a, a_at, i), operand(b, b_at, i).into()));
        // SAFETY: the products together wrote all `len` values.
        unsafe { out.set_len(len) };
        Ok((CpuStorage::F32(out), shape))
    }

    fn bwd(&self, a: &Tensor, b: &Tensor, _: &Tensor, grad: &Tensor) -> Result<(Option<Tensor>, Option<Tensor>)> {
        let for_a = || matmul(grad, &b.detach().t()?);
        // Weights arrive transposed. Their gradient is laid out like them, so that adding it up needs no strides.
        let for_b = || match b.is_contiguous() {
            true => matmul(&a.detach().t()?, grad),
            false => matmul(&grad.t()?, &a.detach())?.t(),
        };
        Ok((a.track_op().then(for_a).transpose()?, b.track_op().then(for_b).transpose()?))
    }
}

struct Affine;

impl CustomOp3 for Affine {
    fn name(&self) -> &'static str {
        "affine"
    }

    fn cpu_fwd(
        &self,
        x: &CpuStorage,
        x_at: &Layout,
        weight: &CpuStorage,
        weight_at: &Layout,
        bias: &CpuStorage,
        bias_at: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        let ((mut out, shape), bias) =
            (Matmul.cpu_fwd(x, x_at, weight, &weight_at.transpose(0, 1)?)?, super::contiguous(bias, bias_at)?);
        if let CpuStorage::F32(out) = &mut out {
            add_to_rows(out, bias);
        }
        Ok((out, shape))
    }

    fn bwd(
        &self,
        x: &Tensor,
        weight: &Tensor,
        bias: &Tensor,
        _: &Tensor,
        grad: &Tensor,
    ) -> Result<(Option<Tensor>, Option<Tensor>, Option<Tensor>)> {
        let column_sums =
            || matmul(&Tensor::ones((1, grad.dim(0)?), grad.dtype(), grad.device())?, grad)?.flatten_all();
        Ok((
            x.track_op().then(|| matmul(grad, &weight.detach())).transpose()?,
            weight.track_op().then(|| matmul(&grad.t()?, &x.detach())).transpose()?,
            bias.track_op().then(column_sums).transpose()?,
        ))
    }
}
