//! Opening a device.

use std::sync::Arc;

use anyhow::{Context, Result};
use candle_core::Device;
use sysinfo::{MemoryRefreshKind, ProcessRefreshKind, ProcessesToUpdate, RefreshKind, System};

use super::{Gpu, KernelCache};
use crate::config::{DeviceChoice, Precision};
use crate::error::ErrorKind;

/// An open device. A GPU's tensors can be used only while it lives.
pub struct Engine {
    pub device: Device,
    gpu: Option<Arc<Gpu>>,
}

impl Engine {
    /// Under any `precision` but f32, a GPU also trains in mixed precision.
    pub fn open(choice: DeviceChoice, precision: Precision, kernels: impl KernelCache + 'static) -> Result<Self> {
        let DeviceChoice::Cuda(ordinal) = choice else { return Ok(Self { device: Device::Cpu, gpu: None }) };
        let gpu = Gpu::open(ordinal, precision != Precision::F32, Box::new(kernels))
            .with_context(|| format!("cannot use GPU {ordinal}"))?;
        Ok(Self { device: gpu.device.clone(), gpu: Some(gpu) })
    }

    /// Of a GPU, in bytes.
    pub fn free_memory(&self) -> Result<Option<usize>> {
        Ok(self.gpu.as_ref().map(|gpu| gpu.free_memory()).transpose()?)
    }

    /// `error` with what to do about it, if it is that a GPU's memory ran out.
    pub fn advise(error: anyhow::Error) -> anyhow::Error {
        if !["OUT_OF_MEMORY", "ALLOC_FAILED"].iter().any(|sign| format!("{error:#}").contains(sign)) {
            return error;
        }
        ErrorKind::OutOfMemory.of(error.context(
            "the GPU ran out of memory; stop whatever else is using it, or lower memory.gpu (as in --set \
             memory.gpu=6GB), finetune.batch_size or cluster.rows. The work so far is saved",
        ))
    }
}

/// The arithmetic of whole blocks that train.
pub fn training_precision(device: &Device) -> Precision {
    if Gpu::on(device).is_some_and(|gpu| gpu.is_mixed) { Precision::Bf16 } else { Precision::F32 }
}

/// In bytes. Neither is over the limit of this process's control group, which is how Slurm and containers set one.
pub struct HostMemory {
    pub total: u64,
    pub available: u64,
}

/// None where that cannot be asked.
pub fn host_memory() -> Option<HostMemory> {
    let memory = RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram());
    let mut system = System::new_with_specifics(memory).ok()?;
    let installed = Some(system.total_memory()).filter(|&bytes| bytes > 0)?;
    let own = sysinfo::get_current_pid().ok()?;
    system.refresh_processes_specifics(ProcessesToUpdate::Some(&[own]), false, ProcessRefreshKind::nothing());
    let limits = system.process(own).and_then(|process| process.cgroup_limits());
    let total = limits.map_or(installed, |limits| limits.total_memory.min(installed));
    Some(HostMemory { total, available: system.available_memory().min(total) })
}
