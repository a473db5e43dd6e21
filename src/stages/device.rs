//! Choosing a device, opening it at its first use, and what a run will ask of a GPU's memory.

use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;

use crate::config::{Auto, DeviceChoice, Method, Precision, Settings, Views};
use crate::kernels::Engine;
use crate::methods::Unfrozen;
use crate::progress::Reporter;
use crate::store::{Cache, Digest, Ingredients};
use crate::tokens::{Budget, Workload};
use crate::vit::Architecture;

/// A run's device, and what was free on it before the run put anything there.
pub struct Hardware {
    open: OnceLock<(Engine, Option<Budget>)>,
    cache: Cache,
}

impl Hardware {
    pub fn new(cache: &Cache) -> Self {
        Self { open: OnceLock::new(), cache: cache.clone() }
    }

    fn open_as(&self, device: DeviceChoice, settings: &Settings) -> Result<&(Engine, Option<Budget>)> {
        if let Some(open) = self.open.get() {
            return Ok(open);
        }
        let engine =
            Engine::open(device, settings.extract.precision.given().unwrap_or(Precision::F16), self.cache.clone())?;
        let budget = Budget::of(&engine, &settings.memory)?;
        Ok(self.open.get_or_init(|| (engine, budget)))
    }

    /// `device` is settled.
    pub fn open(&self, settings: &Settings) -> Result<&(Engine, Option<Budget>)> {
        self.open_as(settings.device.settled(), settings)
    }

    /// What `device = "auto"` means here. If a GPU is passed over, the reporter is told why.
    pub fn choose(&self, settings: &Settings, model: Option<&Architecture>, reporter: &dyn Reporter) -> DeviceChoice {
        let gpu = DeviceChoice::Cuda(0);
        let Err(error) = check_model(gpu, model).and_then(|()| self.open_as(gpu, settings)) else { return gpu };
        if is_gpu_in_sight() {
            reporter.note(&format!("running on the CPU: {error:#}"));
        }
        DeviceChoice::Cpu
    }
}

/// A CUDA build starts only where there is a driver, so there a GPU is to be expected.
pub fn is_gpu_in_sight() -> bool {
    cfg!(feature = "cuda") || Command::new("nvidia-smi").arg("-L").output().is_ok_and(|list| list.status.success())
}

/// A step that runs the model or trains.
pub fn on_device(ingredients: Ingredients, device: DeviceChoice) -> Ingredients {
    if device == DeviceChoice::Cpu {
        return ingredients.value("device", "cpu");
    }
    ingredients.value("device", "cuda").input("the GPU's kernels", Digest::of(env!("NEWKIND_CUDA_CODE").as_bytes()))
}

pub fn check_model(device: DeviceChoice, model: Option<&Architecture>) -> Result<()> {
    anyhow::ensure!(
        device == DeviceChoice::Cpu || model.is_none_or(Architecture::suits_a_gpu),
        "on a GPU a model's heads must be a multiple of 8 wide, up to 128, and this one's are not; set device=cpu"
    );
    Ok(())
}

/// Of a phase that trains `part` of the model. The method's settings are settled.
pub fn workload<'a>(
    settings: &Settings,
    model: &'a Architecture,
    part: Unfrozen,
    rows: usize,
    views: Views,
) -> Workload<'a> {
    let (finetune, sepnet) = (&settings.finetune, &settings.sepnet);
    let (first, views_per_step) = match part {
        Unfrozen::FromFirstBlock => (finetune.first_block.settled(), 1),
        Unfrozen::LastBlock => (model.last_block(), 2),
    };
    let batch = finetune.batch_size.settled().min(rows);
    let balances = finetune.method == Method::Sepnet && sepnet.peb_weight != Auto::Is(0.0);
    Workload {
        model,
        precision: settings.extract.precision.settled(),
        first,
        samples: views_per_step * batch,
        whole: if balances { sepnet.peb_images.settled().min(batch) } else { 0 },
        rows,
        views: views.stored(),
    }
}

/// Of the method's last phase, which has the largest bank.
pub fn main_workload<'a>(settings: &Settings, model: &'a Architecture, all: usize) -> Workload<'a> {
    let finetune = &settings.finetune;
    workload(settings, model, Unfrozen::LastBlock, finetune.images.settled().min(all), finetune.views.settled())
}
