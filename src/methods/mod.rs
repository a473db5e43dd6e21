//! Training methods. Each is a folder of settings, losses and epoch hooks over one trainer.

mod adapter;
mod batch;
mod blocks;
mod checkpoint;
mod cure;
mod encoder;
mod layers;
mod losses;
mod method;
mod objective;
mod optimiser;
mod registry;
mod sepnet;
mod shared;
mod simgcd;
mod step;
#[cfg(test)]
mod testing;
mod trainer;

pub use adapter::Adapted;
use batch::{Batch, BatchLabels};
pub use blocks::Blocks;
pub use checkpoint::{Checkpoints, Epoch};
use encoder::{Encoder, Input, TunedBlocks};
use method::Method;
pub use method::{Backbone, Job, Trained, Unfrozen};
use objective::{Objective, Terms};
pub use registry::{MethodName, Sections, Training};
pub use shared::{AskedSchedule, Facts, Shared};
pub use trainer::Trainer;

use crate::tokens::Sample;
use crate::vit::Tuned;
