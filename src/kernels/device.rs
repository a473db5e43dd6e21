//! Opening a device.

use anyhow::{Context, Result, ensure};
use candle_core::Device;

use crate::config::DeviceChoice;

pub fn open_device(choice: DeviceChoice) -> Result<Device> {
    let DeviceChoice::Cuda(ordinal) = choice else { return Ok(Device::Cpu) };
    ensure!(
        cfg!(feature = "cuda"),
        "this newkind was built without CUDA; rebuild it with `make CUDA=1` or `--features cuda`, or set device=cpu"
    );
    Device::new_cuda(ordinal)
        .with_context(|| format!("cannot open GPU {ordinal}; check that nvidia-smi lists it, or set device=cpu"))
}

/// Has the allocator keep freed activations for the next layer. glibc otherwise returns each to the system, and
/// faulting it in again costs a fifth of a forward pass.
pub fn reuse_freed_buffers() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: mallopt only sets the allocator's thresholds, under the allocator's own lock.
    unsafe {
        libc::mallopt(libc::M_MMAP_THRESHOLD, 32 << 20);
        libc::mallopt(libc::M_TRIM_THRESHOLD, 512 << 20);
        libc::mallopt(libc::M_TOP_PAD, 64 << 20);
    }
}

/// The machine's memory in bytes, where that can be asked.
pub fn physical_memory() -> Option<u64> {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: sysconf only reads.
    return unsafe { u64::try_from(libc::sysconf(libc::_SC_PHYS_PAGES) * libc::sysconf(libc::_SC_PAGESIZE)).ok() };
    #[cfg(not(all(target_os = "linux", target_env = "gnu")))]
    None
}
