//! A dataset's images together with the pretrained model that they go through.

use std::sync::OnceLock;
use std::sync::atomic::AtomicUsize;

use anyhow::Result;
use serde::Serialize;

use super::{Machine, Maker, Pace, Tools};
use crate::config::{Fit, Precision};
use crate::dataset::{Dataset, View};
use crate::store::{Digest, Ingredients};
use crate::vit::{Architecture, Checkpoint, Tuned, Vit, before, digest_of};

/// A model and how it is run. It serialises as its part of a key.
#[derive(Serialize)]
pub struct Pretrained {
    #[serde(flatten)]
    pub checkpoint: Checkpoint,
    #[serde(rename = "extract.fit")]
    pub fit: Fit,
    #[serde(rename = "extract.precision")]
    pub precision: Precision,
    #[serde(rename = "the processor's arithmetic")]
    arithmetic: Option<String>,
    /// Counts the views that go through the frozen blocks.
    #[serde(skip)]
    pub computed: AtomicUsize,
    #[serde(skip)]
    vit: OnceLock<Vit>,
}

impl Pretrained {
    pub fn new(checkpoint: Checkpoint, fit: Fit, precision: Precision, machine: &Machine) -> Self {
        let arithmetic = machine.arithmetic(precision);
        Self { checkpoint, fit, precision, arithmetic, computed: AtomicUsize::default(), vit: OnceLock::new() }
    }
}

#[derive(Clone, Copy)]
pub struct Images<'a> {
    pub dataset: &'a Dataset,
    pub model: &'a Pretrained,
    pub tools: &'a Tools,
}

impl<'a> Images<'a> {
    pub fn architecture(self) -> &'a Architecture {
        &self.model.checkpoint.architecture
    }

    /// Loaded at its first use.
    pub fn vit(self) -> Result<&'a Vit> {
        if let Some(vit) = self.model.vit.get() {
            return Ok(vit);
        }
        self.tools.machine.check(self.architecture())?;
        let vit = self.model.checkpoint.load(self.tools.machine.device()?)?;
        Ok(self.model.vit.get_or_init(|| vit))
    }

    pub fn pace(self) -> Result<Pace> {
        Ok(Pace::new(self.tools.machine.budget()?, self.architecture(), self.model.precision))
    }

    pub fn view(self, number: usize, seed: u32) -> View {
        View { size: self.architecture().image_size, fit: self.model.fit, number, seed }
    }

    pub fn digests(self, rows: &[usize]) -> Vec<Digest> {
        rows.iter().map(|&row| self.dataset.digests[row]).collect()
    }

    /// A step that depends on how the model is run.
    pub fn ingredients(self, step: &str) -> Ingredients {
        Ingredients::of(step).with(self.model).with(&self.tools.machine.key())
    }

    /// What the input of block `depth` depends on, but for the image.
    pub fn of_tokens(self, tuned: &Tuned, view: View, depth: usize) -> Result<Ingredients> {
        let tokens = self.ingredients("tokens").value("view", (view.number, (view.number > 0).then_some(view.seed)));
        Ok(tokens
            .value("depth", depth)
            .input("tuned", digest_of(&before(tuned, depth))?)
            .code(env!("NEWKIND_TOKENS_CODE")))
    }

    /// The blocks before `depth`.
    pub fn maker(self, tuned: &Tuned, depth: usize, eight_bit: bool, seed: u32) -> Result<Maker<'a>> {
        let mut prefix = self.vit()?.with(tuned.clone()).prefix(depth, self.model.precision)?;
        prefix.format.eight_bit = eight_bit;
        Ok(Maker {
            dataset: self.dataset,
            prefix,
            view: self.view(0, seed),
            pace: self.pace()?,
            computed: &self.model.computed,
        })
    }
}
