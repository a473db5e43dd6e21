//! The calls into CUDA's driver: one card, one stream, and memory on both sides of the bus.

mod blas;
mod compile;

use std::sync::Arc;

use candle_core::backend::BackendDevice;
use candle_core::cuda::cudarc::driver::{self, CudaStream, DevicePtr, LaunchConfig, PushKernelArg, result, sys};
use candle_core::cuda::{CudaStorageSlice, WrapErr};
use candle_core::op::BackpropOp;
use candle_core::{CudaDevice, DType, Device, Result, Shape, Storage, Tensor};

use super::launch::{KernelCache, Launch};
use super::problem::{Addresses, Problem};

const OLDEST: (i32, i32) = (8, 0);

pub struct Card {
    device: CudaDevice,
    stream: Arc<CudaStream>,
    blas: blas::Blas,
}

impl Card {
    pub fn open(ordinal: usize) -> Result<(Self, Device)> {
        // `Device::new_cuda` would give each host thread a stream of its own, and nothing would order them.
        let device = CudaDevice::new_with_stream(ordinal).map_err(|error| {
            candle_core::Error::msg(format!("{error}; check that nvidia-smi lists it, or set device=cpu"))
        })?;
        // SAFETY: there is only the one stream.
        unsafe { device.disable_event_tracking() };
        let stream = device.cuda_stream();
        let (major, minor) = stream.context().compute_capability().w()?;
        if (major, minor) < OLDEST {
            candle_core::bail!("its compute capability is {major}.{minor}, and newkind needs 8.0; set device=cpu");
        }
        let card = Self { blas: blas::Blas::new(&stream)?, device: device.clone(), stream };
        // The pool would otherwise give its freed memory back at every wait, and map it again for the next layer.
        let (threshold, mut all) = (sys::CUmemPool_attribute::CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, u64::MAX);
        // SAFETY: this attribute is a u64.
        unsafe { result::mem_pool::set_attribute(card.pool()?, threshold, (&raw mut all).cast()) }.w()?;
        Ok((card, Device::Cuda(device)))
    }

    fn pool(&self) -> Result<sys::CUmemoryPool> {
        // SAFETY: the device is open.
        unsafe { result::device::get_mem_pool(self.stream.context().cu_device()) }.w()
    }

    /// The stream, once this thread may use it.
    fn stream(&self) -> Result<sys::CUstream> {
        self.stream.context().bind_to_thread().w().map(|()| self.stream.cu_stream())
    }

    pub fn free_memory(&self) -> Result<usize> {
        self.stream.synchronize().w()?;
        // SAFETY: only memory that nothing uses is given back.
        unsafe { result::mem_pool::trim_to(self.pool()?, 0) }.w()?;
        Ok(self.stream.context().mem_get_info().w()?.0)
    }

    pub fn blank(&self, shape: Shape, dtype: DType) -> Result<Tensor> {
        // SAFETY: any bits are a number, and the host sees them only through a copy.
        let storage = unsafe { self.device.alloc_uninit(&shape, dtype) }?;
        Ok(Tensor::from_storage(Storage::Cuda(storage), shape, BackpropOp::none(), true))
    }

    /// Of a tensor's first value.
    pub fn address(&self, x: &Tensor) -> Result<u64> {
        let (storage, layout) = x.storage_and_layout();
        let start = match &*storage {
            Storage::Cuda(storage) if storage.device.id() == self.device.id() => match &storage.slice {
                CudaStorageSlice::U8(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::U32(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::I64(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::F16(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::BF16(slice) => slice.device_ptr(&self.stream).0,
                CudaStorageSlice::F32(slice) => slice.device_ptr(&self.stream).0,
                _ => candle_core::bail!("no kernel takes {:?}", x.dtype()),
            },
            _ => candle_core::bail!("a GPU's kernel was given a tensor on another device"),
        };
        Ok(start + (layout.start_offset() * x.dtype().size_in_bytes()) as u64)
    }

    /// The kernel reads the low bytes of each argument.
    pub fn launch(&self, launch: &Launch, arguments: &[u64], cache: &dyn KernelCache) -> Result<()> {
        let function = compile::function(self.stream.context(), launch, cache)?;
        let mut builder = self.stream.launch_builder(&function);
        arguments.iter().for_each(|argument| _ = builder.arg(argument));
        let config = LaunchConfig {
            grid_dim: launch.grid.map(|count| count as u32).into(),
            block_dim: (launch.block as u32, 1, 1),
            shared_mem_bytes: launch.shared as u32,
        };
        // SAFETY: each kernel's own module sizes its tensors, and they are freed in the stream's order.
        unsafe { builder.launch(config) }.w().map(drop)
    }

    pub fn gemm(&self, problem: &Problem, typical: &Problem, addresses: &Addresses, alpha: f32) -> Result<()> {
        self.blas.multiply(self.stream()?, problem, typical, addresses, alpha)
    }

    /// Starts a copy of `len` bytes within the card.
    pub fn copy(&self, to: u64, from: u64, len: usize) -> Result<()> {
        // SAFETY: the driver checks both ranges.
        unsafe { result::memcpy_dtod_async(to, from, len, self.stream()?) }.w()
    }

    /// Starts a copy of `len` bytes from `at`. The host leaves them alone until it has waited for a later event.
    pub fn upload(&self, to: u64, from: &Pinned, at: usize, len: usize) -> Result<()> {
        // SAFETY: the range is pinned, and stays so until the stream has drained.
        unsafe { sys::cuMemcpyHtoDAsync_v2(to, from.range(at, len), len, self.stream()?) }.result().w()
    }

    /// The same, the other way.
    pub fn download(&self, to: &Pinned, at: usize, from: u64, len: usize) -> Result<()> {
        // SAFETY: as for `upload`.
        unsafe { sys::cuMemcpyDtoHAsync_v2(to.range(at, len), from, len, self.stream()?) }.result().w()
    }

    pub fn pin(&self, len: usize) -> Result<Pinned> {
        self.stream()?;
        // SAFETY: the memory is the new value's own.
        match unsafe { result::malloc_host(len, 0) } {
            Ok(start) => Ok(Pinned { start: start.cast(), len, stream: self.stream.clone() }),
            Err(_) => candle_core::bail!("the host cannot pin {len} more bytes; lower memory.host"),
        }
    }

    /// Marks the work so far.
    pub fn event(&self) -> Result<Event> {
        // A waiting thread sleeps, and leaves its core to the decoders.
        let flags = sys::CUevent_flags::CU_EVENT_BLOCKING_SYNC;
        self.stream.record_event(Some(flags)).w().map(Event)
    }

    /// Runs `work` so that the few bytes which candle uploads for its own kernels stay on the card.
    pub fn rehearse<T>(&self, work: impl FnOnce() -> T) -> T {
        let _keep = self.device.enable_cuda_graph_htod_cache();
        work()
    }

    /// Records what `work`, which has been rehearsed on this thread, would do. It must free all that it allocates.
    pub fn capture(&self, work: impl FnOnce() -> anyhow::Result<()>) -> anyhow::Result<Graph> {
        self.stream.begin_capture(sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)?;
        let outcome = self.rehearse(work);
        let flags = sys::CUgraphInstantiate_flags::CUDA_GRAPH_INSTANTIATE_FLAG_AUTO_FREE_ON_LAUNCH;
        let graph = self.stream.end_capture(flags);
        outcome?;
        graph?.map(Graph).ok_or_else(|| anyhow::anyhow!("the step launched nothing"))
    }
}

/// Host memory that the card can copy while the host goes on.
pub struct Pinned {
    start: *mut u8,
    len: usize,
    stream: Arc<CudaStream>,
}

// SAFETY: it owns its memory, and lends it only through `&mut self`.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    fn range(&self, at: usize, len: usize) -> *mut std::ffi::c_void {
        assert!(at + len <= self.len, "a copy overruns its pinned memory");
        self.start.wrapping_add(at).cast()
    }

    /// No copy may be in flight.
    pub fn bytes(&mut self) -> &mut [u8] {
        // SAFETY: the driver gave this many bytes.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.len) }
    }
}

impl Drop for Pinned {
    fn drop(&mut self) {
        // If the card has failed, that has been reported where it mattered.
        let _ = self.stream.synchronize();
        // SAFETY: no copy is in flight any more.
        let _ = unsafe { result::free_host(self.start.cast()) };
    }
}

pub struct Event(driver::CudaEvent);

impl Event {
    pub fn wait(&self) -> Result<()> {
        self.0.synchronize().w()
    }
}

pub struct Graph(driver::CudaGraph);

impl Graph {
    pub fn launch(&self) -> Result<()> {
        self.0.launch().w()
    }
}
