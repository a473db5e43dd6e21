//! The GPU's kernels, for compute capability 8.0 and up: cuBLASLt for products, and CUDA C for the rest.
//!
//! Each `.cu` file has a Rust file of its name that sizes its tensors, launches it and records its backward pass.
//! Only [`driver`] needs the toolkit, so every build checks the rest.

mod attention;
mod call;
mod descent;
#[cfg_attr(not(feature = "cuda"), path = "driver/absent.rs")]
mod driver;
mod gemm;
#[cfg_attr(not(feature = "cuda"), expect(dead_code, reason = "only the driver reads a launch"))]
mod launch;
mod linear;
mod lock;
mod norm;
mod partners;
mod pictures;
mod pointwise;
mod problem;
mod records;
mod replay;
mod rowwise;
mod search;
mod select;
mod transfer;

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, Weak};

use candle_core::{DType, Device, Result, Shape, Tensor};

use driver::{Card, Event, Pinned};
pub use launch::{Compiled, KernelCache};
pub use linear::Frozen;
use lock::lock;
pub use pictures::LONGEST_STEP;
pub use pointwise::Spread;
pub use records::{Batch, Record, Shelf, record_bytes};
pub use replay::Replay;
pub use search::Resident;
pub use transfer::Download;

use crate::config::Precision;

static OPEN: Mutex<Vec<Weak<Gpu>>> = Mutex::new(Vec::new());

/// Tensors that were made of host values, by those.
type Constants = HashMap<(DType, Vec<u8>), Tensor>;

/// An open GPU. All its work goes down one stream, whichever thread it comes from.
pub struct Gpu {
    pub device: Device,
    /// Whether f32 products may round to TF32, and the CLS row's attention to f16.
    pub is_mixed: bool,
    /// Pinned buffers by size, oldest first, each with the event after which it is free.
    staging: Mutex<HashMap<usize, VecDeque<(Pinned, Event)>>>,
    /// While a [`Replay`] needs them to stay in place.
    constants: Mutex<Option<Constants>>,
    kernels: Box<dyn KernelCache>,
    card: Card,
}

/// What a layer of some `precision` multiplies.
fn operand_type(precision: Precision) -> DType {
    match precision {
        Precision::F16 => DType::F16,
        Precision::Bf16 => DType::BF16,
        Precision::F32 | Precision::Int8 => DType::F32,
    }
}

/// What the blocks of some `precision` add up in. bf16 has too few digits for that.
fn residual_type(precision: Precision) -> DType {
    if precision == Precision::F16 { DType::F16 } else { DType::F32 }
}

impl Gpu {
    pub fn open(ordinal: usize, is_mixed: bool, kernels: Box<dyn KernelCache>) -> Result<Arc<Self>> {
        let (card, device) = Card::open(ordinal)?;
        let gpu =
            Arc::new(Self { device, is_mixed, staging: Mutex::default(), constants: Mutex::default(), kernels, card });
        let mut open = lock(&OPEN);
        open.retain(|other| other.strong_count() > 0);
        open.push(Arc::downgrade(&gpu));
        Ok(gpu)
    }

    pub fn on(device: &Device) -> Option<Arc<Self>> {
        let find = || lock(&OPEN).iter().filter_map(Weak::upgrade).find(|gpu| gpu.device.same_device(device));
        device.is_cuda().then(|| find().expect("a GPU's engine outlives its tensors"))
    }

    pub fn of(x: &Tensor) -> Option<Arc<Self>> {
        Self::on(x.device())
    }

    pub fn free_memory(&self) -> Result<usize> {
        self.card.free_memory()
    }

    /// A tensor for a kernel to fill. It is a variable, so that it can be recorded as that kernel's result.
    fn blank(&self, shape: impl Into<Shape>, dtype: DType) -> Result<Tensor> {
        self.card.blank(shape.into(), dtype)
    }

    /// `x` as a kernel wants it: with no history, no gaps, and a start on a multiple of 16 bytes.
    pub(super) fn dense(&self, x: &Tensor) -> Result<Tensor> {
        let is_aligned = (x.layout().start_offset() * x.dtype().size_in_bytes()).is_multiple_of(16);
        // Fewer bytes than that are loaded one by one.
        if x.is_contiguous() && (is_aligned || x.elem_count() * x.dtype().size_in_bytes() < 16) {
            Ok(x.detach())
        } else {
            x.detach().force_contiguous()
        }
    }
}

/// How many rows a tensor has, and how wide they are.
fn as_rows(x: &Tensor) -> (usize, usize) {
    let width = x.dims().last().copied().unwrap_or(1);
    (x.elem_count() / width.max(1), width)
}

/// How many values of a row a thread can load at once.
fn at_once(width: usize) -> usize {
    if width.is_multiple_of(8) { 8 } else { 1 }
}

#[cfg(all(test, feature = "cuda"))]
mod tests;
