//! What a method trains: a ViT over banks of tokens, or an adapter over embeddings.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::path::Path;

use anyhow::Result;

use super::context::Context;
use super::model::ADAPTER;
use super::tokens::Bank;
use crate::cluster::Rows;
use crate::kernels::open_device;
use crate::methods::{Adapter, Backbone, Encoder, Tuned, TunedBlocks, Unfrozen};
use crate::store::{Digest, Ingredients};

/// A backbone that can also be applied and stored once it is trained.
pub trait Model: Backbone {
    /// The embeddings of all readable rows.
    fn embed(&self, tuned: &Tuned) -> Result<Rows>;
    /// `folder` is the stage's.
    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()>;
}

/// The rows that a model is trained on and applied to.
pub struct Data<'a> {
    pub context: &'a Context,
    /// The dataset's readable rows.
    pub readable: &'a [usize],
    /// Which of those train.
    pub training: &'a [usize],
}

impl Data<'_> {
    /// Places among the readable rows, for places among the training rows.
    fn places(&self, rows: &[usize]) -> Vec<usize> {
        rows.iter().map(|&row| self.training[row]).collect()
    }

    fn dataset_rows(&self, rows: &[usize]) -> Vec<usize> {
        self.places(rows).into_iter().map(|place| self.readable[place]).collect()
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        let contents: Vec<u8> =
            self.dataset_rows(rows).into_iter().flat_map(|row| self.context.dataset.digests[row].0).collect();
        self.context.with_model(step).code(env!("NEWKIND_FINETUNE_CODE")).input("rows", Digest::of(&contents))
    }
}

pub struct Images<'a> {
    data: Data<'a>,
    /// Open banks are safe from eviction.
    banks: RefCell<Vec<Bank<'a>>>,
}

impl<'a> Images<'a> {
    pub fn new(data: Data<'a>) -> Self {
        Self { data, banks: RefCell::default() }
    }
}

impl Backbone for Images<'_> {
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: usize) -> Result<Box<dyn Encoder>> {
        let (context, vit) = (self.data.context, self.data.context.vit()?);
        let first = match part {
            Unfrozen::FromFirstBlock => context.settings.finetune.first_block.settled(),
            Unfrozen::LastBlock => vit.architecture.last_block(),
        };
        let open = |view| Bank::open(context, tuned, view, first, self.data.dataset_rows(rows), false);
        let mut banks = self.banks.borrow_mut();
        *banks = (0..views).map(open).collect::<Result<_>>()?;
        let tokens = banks.iter_mut().map(Bank::load).collect::<Result<_>>()?;
        Ok(Box::new(TunedBlocks::new(&vit.with(tuned.clone()), first, tokens)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        self.data.ingredients(step, rows)
    }
}

impl Model for Images<'_> {
    fn embed(&self, tuned: &Tuned) -> Result<Rows> {
        let Data { context, readable, .. } = self.data;
        let (vit, mut features) = (context.vit()?.with(tuned.clone()), HashMap::new());
        let last = vit.architecture.last_block();
        let mut bank = Bank::open(context, tuned, 0, last, readable.to_vec(), false)?;
        self.banks.borrow_mut().clear();
        let failed = bank.stream(
            "embed",
            readable,
            |_| false,
            |images, tokens| {
                features.extend(images.iter().copied().zip(vit.features(tokens, last)?.to_vec2::<f32>()?));
                Ok(())
            },
        )?;
        bank.expect_none(&failed)?;
        let values = readable.iter().flat_map(|&row| &features[&context.dataset.digests[row]]).copied().collect();
        Ok(Rows { values, width: vit.architecture.width })
    }

    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()> {
        self.data.context.vit()?.with(tuned.clone()).save(&folder.join("model"))
    }
}

pub struct Embeddings<'a> {
    data: Data<'a>,
    points: Rows,
    untrained: OnceCell<Tuned>,
}

impl<'a> Embeddings<'a> {
    pub fn new(data: Data<'a>, points: Rows) -> Self {
        Self { data, points, untrained: OnceCell::new() }
    }

    fn tensors(&self, tuned: &Tuned) -> Result<Tuned> {
        let untrained = match self.untrained.get() {
            Some(tensors) => tensors.clone(),
            None => Adapter::untrained(&self.points, &open_device(self.data.context.settings.device.settled())?)?,
        };
        Ok(self.untrained.get_or_init(|| untrained).clone().into_iter().chain(tuned.clone()).collect())
    }
}

impl Backbone for Embeddings<'_> {
    fn encoder(&self, tuned: &Tuned, _: Unfrozen, rows: &[usize], views: usize) -> Result<Box<dyn Encoder>> {
        Ok(Box::new(Adapter::new(self.points.select(&self.data.places(rows)), &self.tensors(tuned)?, views)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        self.data.ingredients(step, rows).value("mean", self.points.mean())
    }
}

impl Model for Embeddings<'_> {
    fn embed(&self, tuned: &Tuned) -> Result<Rows> {
        Adapter::new(self.points.clone(), &self.tensors(tuned)?, 1)?
            .centre_features(&(0..self.points.len()).collect::<Vec<_>>())
    }

    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()> {
        if !tuned.is_empty() {
            candle_core::safetensors::save(&self.tensors(tuned)?.into_iter().collect(), folder.join(ADAPTER))?;
        }
        Ok(())
    }
}
