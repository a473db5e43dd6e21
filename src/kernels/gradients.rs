//! Differentiating a loss.
//!
//! candle's backward pass fills a tensor with zeros and adds to it at every edge of the graph, which on a GPU costs
//! more than the kernels do. So a GPU kernel gives candle its result as a leaf, and notes its own backward pass on a
//! tape. candle differentiates whatever lies between the kernels.

use std::cell::RefCell;
use std::collections::HashMap;

use candle_core::backend::BackendDevice;
use candle_core::{CpuStorage, CudaStorage, CustomOp1, DType, Layout, Result, Shape, Tensor, TensorId};

use super::Gpu;

type Backward = Box<dyn FnOnce(&Gpu, &Tensor, &mut Gradients) -> Result<()>>;

thread_local! {
    /// Each recorded result with its backward pass, oldest first. None outside [`differentiate`].
    static TAPE: RefCell<Option<Vec<(TensorId, Backward)>>> = const { RefCell::new(None) };
}

/// The gradients of a loss, by variable.
#[derive(Default)]
pub struct Gradients(HashMap<TensorId, Tensor>);

/// Runs `forward`, which gives a loss and anything else, and returns the loss's gradients with that. On a GPU, nothing
/// that is computed outside such a call keeps a gradient.
pub fn differentiate<T>(forward: impl FnOnce() -> anyhow::Result<(Tensor, T)>) -> anyhow::Result<(Gradients, T)> {
    let outer = TAPE.replace(Some(Vec::new()));
    let outcome = forward();
    let (tape, mut gradients) = (TAPE.replace(outer).unwrap_or_default(), Gradients::default());
    let (loss, rest) = outcome?;
    gradients.add_from(&loss)?;
    let Some(gpu) = Gpu::of(&loss) else { return Ok((gradients, rest)) };
    drop(loss);
    for (result, backward) in tape.into_iter().rev() {
        if let Some(slope) = gradients.0.remove(&result) {
            backward(&gpu, &gpu.dense(&slope)?, &mut gradients)?;
        }
    }
    Ok((gradients, rest))
}

/// Whether a gradient will be asked of a kernel with these inputs.
pub(super) fn is_wanted(inputs: &[&Tensor]) -> bool {
    TAPE.with_borrow(Option::is_some) && inputs.iter().any(|input| input.track_op())
}

/// Notes how the gradient of a kernel's `result`, which is a variable, reaches its `inputs`.
pub(super) fn record(
    result: Tensor,
    inputs: &[&Tensor],
    backward: impl FnOnce(&Gpu, &Tensor, &mut Gradients) -> Result<()> + 'static,
) -> Result<Tensor> {
    if !is_wanted(inputs) {
        return Ok(result.detach());
    }
    assert!(result.is_variable(), "candle would not carry a gradient to this result");
    TAPE.with_borrow_mut(|tape| tape.as_mut().map(|tape| tape.push((result.id(), Box::new(backward)))));
    Ok(result)
}

impl Gradients {
    pub fn get(&self, variable: &Tensor) -> Option<&Tensor> {
        self.0.get(&variable.id())
    }

    pub fn remove(&mut self, variable: &Tensor) -> Option<Tensor> {
        self.0.remove(&variable.id())
    }

    /// Adds to the gradient of `x`, if it needs one.
    pub fn add(&mut self, x: &Tensor, slope: impl FnOnce() -> Result<Tensor>) -> Result<()> {
        if !x.track_op() {
            return Ok(());
        }
        let slope = slope()?.detach().reshape(x.shape())?;
        if !x.is_variable() {
            return self.add_from(&x.apply_op1(Seed(slope))?);
        }
        let sum = match (self.remove(x), Gpu::of(x)) {
            (Some(earlier), Some(gpu)) => gpu.sum(&earlier, &slope)?,
            (Some(earlier), None) => (earlier + slope)?,
            (None, _) => slope,
        };
        self.0.insert(x.id(), sum);
        Ok(())
    }

    /// candle's backward pass, from a scalar down to the nearest leaves.
    fn add_from(&mut self, root: &Tensor) -> Result<()> {
        let mut found = root.backward()?;
        for leaf in root.sorted_nodes().into_iter().filter(|node| node.is_variable()) {
            found.remove(leaf).into_iter().try_for_each(|slope| self.add(leaf, || Ok(slope)))?;
        }
        Ok(())
    }
}

/// A scalar of no value, whose gradient with respect to its input is the given one.
struct Seed(Tensor);

impl CustomOp1 for Seed {
    fn name(&self) -> &'static str {
        "seed"
    }

    fn cpu_fwd(&self, _: &CpuStorage, _: &Layout) -> Result<(CpuStorage, Shape)> {
        Ok((CpuStorage::F32(vec![0.0]), ().into()))
    }

    fn cuda_fwd(&self, x: &CudaStorage, _: &Layout) -> Result<(CudaStorage, Shape)> {
        let device = candle_core::backend::BackendStorage::device(x);
        // SAFETY: nothing reads the value.
        Ok((unsafe { device.alloc_uninit(&().into(), DType::F32) }?, ().into()))
    }

    fn bwd(&self, _: &Tensor, _: &Tensor, _: &Tensor) -> Result<Option<Tensor>> {
        Ok(Some(self.0.clone()))
    }
}
