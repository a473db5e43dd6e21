//! Training methods. Each is a module of losses and epoch hooks over one trainer, and one line in [`registered`].

mod adapter;
mod batch;
mod checkpoint;
pub mod cure;
mod encoder;
mod layers;
mod losses;
mod objective;
mod optimiser;
mod sepnet;
mod simgcd;
mod step;
#[cfg(test)]
mod testing;
mod trainer;

use std::collections::BTreeMap;

use anyhow::Result;
use candle_core::Tensor;
use rayon::prelude::*;

pub use adapter::Adapter;
use batch::{Batch, BatchLabels};
pub use encoder::{Encoder, Input, TunedBlocks};
use objective::{Objective, Terms};
pub use trainer::{Epoch, Trainer};

use crate::cluster::{Labels, Rows};
use crate::config::{self, Settings, Views};
use crate::store::{Digest, Ingredients};
use crate::tokens::Sample;

/// The code for a value of `finetune.method`, unless that trains nothing.
pub fn registered(method: config::Method) -> Option<&'static dyn Method> {
    match method {
        config::Method::Cure => Some(&cure::Cure),
        config::Method::Sepnet => Some(&sepnet::Sepnet),
        config::Method::Simgcd => Some(&simgcd::Simgcd),
        config::Method::None => None,
    }
}

pub trait Method: Sync {
    /// The section of the settings that this method reads besides `finetune`.
    fn section(&self) -> &'static str;
    /// Replaces each `"auto"` that this method reads.
    fn settle(&self, settings: &mut Settings, facts: &Facts);
    fn train(&self, job: &Job) -> Result<Trained>;
}

/// What `"auto"` may depend on.
pub struct Facts {
    /// Rows to train on, and how many of them are labelled.
    pub rows: usize,
    pub labelled: usize,
    /// False for embeddings.
    pub has_images: bool,
    pub tunes_one_block: bool,
    pub on_cpu: bool,
}

/// The tensors that training has changed so far, by name.
pub type Tuned = BTreeMap<String, Tensor>;

pub fn digest_of<'a>(tensors: impl IntoIterator<Item = (&'a String, &'a Tensor)>) -> Result<Digest> {
    let digest = |(name, tensor)| Ok((name, Digest::of(bytemuck::cast_slice(&crate::kernels::values(tensor)?))));
    Ok(Digest::of_value(&Vec::from_iter(tensors).into_par_iter().map(digest).collect::<Result<Vec<_>>>()?))
}

/// Which part of a backbone trains.
#[derive(Clone, Copy)]
pub enum Unfrozen {
    FromFirstBlock,
    LastBlock,
}

/// The model and the data together, as a method sees them.
pub trait Backbone {
    /// An encoder that starts from `tuned`, over `views` views of some of the job's rows.
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>>;
    /// Everything that such an encoder depends on, but for `tuned`, `part` and `views`.
    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients;
}

/// All that a method is given. No truth is part of it.
pub struct Job<'a> {
    pub settings: &'a Settings,
    pub labels: &'a Labels,
    pub classes: usize,
    pub backbone: &'a dyn Backbone,
    pub trainer: Trainer<'a>,
}

pub struct Trained {
    pub tuned: Tuned,
    /// One unit-length row for each class.
    pub prototypes: Rows,
    /// The known classes that no unlabelled row is to be given.
    pub absent: Vec<usize>,
    pub history: Vec<Epoch>,
}
