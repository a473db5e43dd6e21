//! Choosing a device, and opening it at its first use.

use std::process::Command;
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use candle_core::Device;
use serde_json::{Value, json};

use super::Budget;
use crate::config::{ByteSize, DeviceChoice, Memory, Precision};
use crate::error::require;
use crate::kernels::{Engine, has_bf16_dot_product, int8_weight_bits, is_int8_quick};
use crate::progress::Reporter;
use crate::store::{Cache, Digest};
use crate::vit::{Architecture, is_verified_in_int8};

/// What cached work is done with. Only the kind of device bears on a result.
pub struct Tools {
    pub machine: Machine,
    pub cache: Cache,
    pub cache_size: ByteSize,
    pub reporter: Arc<dyn Reporter>,
}

/// A device, and what was free on it before anything was put there.
pub struct Machine {
    pub choice: DeviceChoice,
    precision: Precision,
    memory: Memory,
    kernels: Option<Cache>,
    open: OnceLock<(Engine, Option<Budget>)>,
}

/// A CUDA build starts only where there is a driver, so there a GPU is to be expected.
pub fn is_gpu_in_sight() -> bool {
    cfg!(feature = "cuda") || Command::new("nvidia-smi").arg("-L").output().is_ok_and(|list| list.status.success())
}

impl Machine {
    /// Under any `precision` but f32, a GPU trains in mixed precision.
    pub fn new(choice: DeviceChoice, precision: Precision, memory: Memory, kernels: Option<Cache>) -> Self {
        Self { choice, precision, memory, kernels, open: OnceLock::new() }
    }

    /// This GPU if it will do. If one is passed over, the reporter is told why.
    pub fn or_cpu(self, model: Option<&Architecture>, reporter: &dyn Reporter) -> Self {
        let Err(error) = model.map_or(Ok(()), |model| self.check(model)).and_then(|()| self.device()) else {
            return self;
        };
        if is_gpu_in_sight() {
            reporter.note(&format!("running on the CPU: {error:#}"));
        }
        Self { choice: DeviceChoice::Cpu, ..self }
    }

    pub fn check(&self, model: &Architecture) -> Result<()> {
        require!(
            self.on_cpu() || model.suits_a_gpu(),
            Device,
            "on a GPU a model's heads must be a multiple of 8 wide, up to 128, and this one's are not; set device=cpu"
        );
        Ok(())
    }

    fn open(&self) -> Result<&(Engine, Option<Budget>)> {
        if let Some(open) = self.open.get() {
            return Ok(open);
        }
        let engine = Engine::open(self.choice, self.precision, self.kernels.clone())?;
        let budget = Budget::of(&engine, &self.memory)?;
        Ok(self.open.get_or_init(|| (engine, budget)))
    }

    pub fn on_cpu(&self) -> bool {
        self.choice == DeviceChoice::Cpu
    }

    pub fn is_mixed(&self) -> bool {
        !self.on_cpu() && self.precision != Precision::F32
    }

    pub fn device(&self) -> Result<&Device> {
        Ok(&self.open()?.0.device)
    }

    /// Both devices cluster in f32, so a GPU's run can be clustered again where there is none.
    pub fn clustering_device(&self) -> &Device {
        self.device().unwrap_or(&Device::Cpu)
    }

    /// None on a CPU.
    pub fn budget(&self) -> Result<Option<Budget>> {
        Ok(self.open()?.1)
    }

    /// For the model of this name.
    pub fn usual_precision(&self, model: &str) -> Precision {
        match self.choice {
            DeviceChoice::Cpu if is_int8_quick() && is_verified_in_int8(model) => Precision::Int8,
            DeviceChoice::Cpu if has_bf16_dot_product() => Precision::Bf16,
            DeviceChoice::Cpu => Precision::F32,
            DeviceChoice::Cuda(_) => Precision::F16,
        }
    }

    /// `wanted`, if this device has it.
    pub fn nearest_precision(&self, wanted: Precision) -> Precision {
        match (wanted, self.on_cpu()) {
            (Precision::Int8, false) => Precision::F16,
            (Precision::F16, true) => Precision::F32,
            (Precision::Bf16, true) if !has_bf16_dot_product() => Precision::F32,
            _ => wanted,
        }
    }

    /// How this processor rounds under `precision`, where processors differ by more than the order of their sums.
    pub fn arithmetic(&self, precision: Precision) -> Option<String> {
        let floats = if has_bf16_dot_product() { "bf16" } else { "f32" };
        match precision {
            Precision::Int8 => Some(format!("{}-bit weights and {floats}", int8_weight_bits())),
            Precision::Bf16 if self.on_cpu() => Some(floats.into()),
            _ => None,
        }
    }

    /// What it adds to the key of work that runs a model or trains.
    pub fn key(&self) -> Value {
        let kernels = (!self.on_cpu()).then(|| Digest::of(env!("NEWKIND_CUDA_CODE").as_bytes()));
        json!({ "device": if self.on_cpu() { "cpu" } else { "cuda" }, "the GPU's kernels": kernels })
    }
}
