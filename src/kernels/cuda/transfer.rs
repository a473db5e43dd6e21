//! Copies across the bus through pinned buffers, so that the host need not wait for them.

use std::collections::VecDeque;
use std::sync::Arc;

use bytemuck::{Pod, cast_slice};
use candle_core::{DType, Result, Shape, Tensor, WithDType};
use rayon::prelude::*;

use super::driver::{Event, Pinned};
use super::{Gpu, lock};
use crate::kernels::values;

/// A long copy goes in pieces of this size, and this much of the buffers of each size may be in flight.
const PIECE: usize = 16 << 20;

fn size_for(len: usize) -> usize {
    len.next_power_of_two().max(4096)
}

impl Gpu {
    /// A buffer for `len` bytes. Once enough are in flight, this waits for the oldest.
    fn borrow_buffer(&self, len: usize) -> Result<Pinned> {
        let (size, enough) = (size_for(len), (PIECE / size_for(len)).clamp(3, 256));
        let oldest =
            lock(&self.staging).get_mut(&size).filter(|queue| queue.len() >= enough).and_then(VecDeque::pop_front);
        oldest.map_or_else(|| self.card.pin(size), |(buffer, event)| event.wait().map(|()| buffer))
    }

    fn return_buffer(&self, len: usize, buffer: Pinned, free_after: Event) {
        lock(&self.staging).entry(size_for(len)).or_default().push_back((buffer, free_after));
    }

    /// Sends the `len` bytes that `fill` writes.
    pub(super) fn upload(&self, to: u64, len: usize, fill: impl FnOnce(&mut [u8])) -> Result<()> {
        let mut buffer = self.borrow_buffer(len)?;
        fill(&mut buffer.bytes()[..len]);
        self.card.upload(to, &buffer, 0, len)?;
        self.return_buffer(len, buffer, self.card.event()?);
        Ok(())
    }

    /// Sets a tensor that has no gaps to `values`.
    pub(super) fn fill<T: WithDType + Pod>(&self, x: &Tensor, values: &[T]) -> Result<()> {
        const TASK: usize = 1 << 20;
        assert!(x.is_contiguous() && (x.elem_count(), x.dtype()) == (values.len(), T::DTYPE), "the values do not fit");
        let start = self.card.address(x)?;
        cast_slice::<T, u8>(values).chunks(PIECE).zip((start..).step_by(PIECE)).try_for_each(|(piece, to)| {
            self.upload(to, piece.len(), |buffer| {
                buffer.par_chunks_mut(TASK).zip(piece.par_chunks(TASK)).for_each(|(to, from)| to.copy_from_slice(from));
            })
        })
    }

    pub(super) fn tensor<T: WithDType + Pod>(&self, values: &[T], shape: Shape) -> Result<Tensor> {
        let x = self.blank(shape, T::DTYPE)?.detach();
        self.fill(&x, values).map(|()| x)
    }

    pub fn constant<T: WithDType + Pod>(&self, values: &[T], shape: Shape) -> Result<Tensor> {
        let key = (T::DTYPE, cast_slice(values).to_vec());
        if let Some(kept) = lock(&self.constants).as_ref().and_then(|constants| constants.get(&key)) {
            return kept.reshape(shape);
        }
        let x = self.tensor(values, shape)?;
        lock(&self.constants).as_mut().map(|constants| constants.insert(key, x.clone()));
        Ok(x)
    }

    /// Starts to fetch the bytes of `x`.
    pub(super) fn fetch(self: Arc<Self>, x: &Tensor) -> Result<Flight> {
        let (x, len) = (x.contiguous()?, x.elem_count() * x.dtype().size_in_bytes());
        let buffer = self.borrow_buffer(len)?;
        self.card.download(&buffer, 0, self.card.address(&x)?, len)?;
        Ok(Flight { landed: self.card.event()?, buffer, len, gpu: self })
    }
}

pub struct Flight {
    gpu: Arc<Gpu>,
    buffer: Pinned,
    len: usize,
    landed: Event,
}

impl Flight {
    pub fn wait<T: Pod>(mut self) -> Result<Vec<T>> {
        self.landed.wait()?;
        let values = cast_slice(&self.buffer.bytes()[..self.len]).to_vec();
        self.gpu.return_buffer(self.len, self.buffer, self.landed);
        Ok(values)
    }
}

/// A tensor's values as they are now, on their way to the host.
pub enum Download {
    Here(Vec<f32>),
    Coming(Flight),
}

impl Download {
    pub fn start(x: &Tensor) -> Result<Self> {
        match Gpu::of(x) {
            Some(gpu) => gpu.fetch(&x.to_dtype(DType::F32)?).map(Self::Coming),
            None => values(x).map(Self::Here),
        }
    }

    pub fn wait(self) -> Result<Vec<f32>> {
        match self {
            Self::Here(values) => Ok(values),
            Self::Coming(flight) => flight.wait(),
        }
    }
}
