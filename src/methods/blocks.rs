//! What trains when the source holds images: a ViT's last blocks, over banks of tokens.

use std::cell::RefCell;
use std::sync::Arc;

use anyhow::Result;

use super::{Backbone, Encoder, Training, Tuned, TunedBlocks, Unfrozen};
use crate::config::{Precision, Views};
use crate::store::{Digest, Ingredients};
use crate::tokens::{Bank, Budget, Features, Images, TokenSource, Workload};
use crate::vit::Architecture;

pub struct Blocks<'a> {
    images: Images<'a>,
    training: &'a Training,
    /// Of the bank.
    eight_bit: bool,
    /// The dataset's row for each of these.
    rows: Vec<usize>,
    /// A CPU's, which are safe from eviction while they are open.
    banks: RefCell<Vec<Bank<'a>>>,
    /// A GPU's latest, with the key of its tokens. It holds one at a time.
    resident: RefCell<Option<(Digest, Arc<TokenSource<'a>>)>>,
}

impl Training {
    /// Of a phase that trains `part` of the model on some `rows`.
    pub fn workload<'a>(
        &self,
        model: &'a Architecture,
        precision: Precision,
        part: Unfrozen,
        rows: usize,
        views: Views,
    ) -> Workload<'a> {
        let (first, views_per_step) = match part {
            Unfrozen::FromFirstBlock => (self.shared.first_block, 1),
            Unfrozen::LastBlock => (model.last_block(), 2),
        };
        let batch = self.shared.schedule.batch_size.min(rows);
        let (samples, whole) = (views_per_step * batch, self.recipe.whole_images().min(batch));
        Workload { model, precision, first, samples, whole, rows, views: views.stored() }
    }
}

impl<'a> Blocks<'a> {
    pub fn new(images: Images<'a>, training: &'a Training, eight_bit: bool, rows: Vec<usize>) -> Self {
        Self { images, training, eight_bit, rows, banks: RefCell::default(), resident: RefCell::default() }
    }

    /// Some of the rows, with banks of their own.
    pub fn select(&self, rows: &[usize]) -> Self {
        Self::new(self.images, self.training, self.eight_bit, self.dataset_rows(rows))
    }

    /// Gives up the banks, but for what will spare work on the features under `tuned`.
    pub fn into_features(self, tuned: &Tuned) -> Result<Features<'a>> {
        let held = self.take_resident(self.key(tuned, self.images.architecture().last_block())?);
        Features::trained(self.images, tuned, self.eight_bit, held)
    }

    fn dataset_rows(&self, rows: &[usize]) -> Vec<usize> {
        rows.iter().map(|&row| self.rows[row]).collect()
    }

    fn key(&self, tuned: &Tuned, first: usize) -> Result<Digest> {
        Ok(self.images.of_tokens(tuned, self.images.view(0, 0), first)?.key())
    }

    /// Gives up the GPU's bank, and returns it if it is of the tokens with this `key`.
    fn take_resident(&self, key: Digest) -> Option<Arc<TokenSource<'a>>> {
        self.resident.take().filter(|resident| resident.0 == key).map(|resident| resident.1)
    }

    fn on_disk(&self, tuned: &Tuned, first: usize, rows: Vec<usize>, views: Views) -> Result<TokenSource<'a>> {
        let (images, seed) = (self.images, self.training.shared.seed);
        let open = |view| Bank::open(images, tuned, images.view(view, seed), (first, self.eight_bit), &rows, false);
        let mut banks = self.banks.borrow_mut();
        *banks = (0..views.stored()).map(open).collect::<Result<_>>()?;
        let bank = banks.iter_mut().map(Bank::load).collect::<Result<_>>()?;
        let maker = (views == Views::Fresh).then(|| images.maker(tuned, first, self.eight_bit, seed));
        Ok(TokenSource { views: views.drawn(), rows, bank, maker: maker.transpose()? })
    }

    fn on_gpu(
        &self,
        tuned: &Tuned,
        work: &Workload,
        budget: Budget,
        rows: Vec<usize>,
        views: Views,
    ) -> Result<Arc<TokenSource<'a>>> {
        let (tools, key) = (self.images.tools, self.key(tuned, work.first)?);
        // The centre views are all that an encoder of one view is asked for.
        let serves = |source: &Arc<TokenSource>| source.rows == rows && [1, source.views].contains(&views.drawn());
        let source = match self.take_resident(key).filter(serves) {
            Some(source) => source,
            None => {
                let maker = self.images.maker(tuned, work.first, self.eight_bit, self.training.shared.seed)?;
                let placement = budget.place(work, maker.prefix.format);
                let bank = maker.bank(&rows, placement, tools.machine.device()?, &*tools.reporter)?;
                Arc::new(TokenSource { views: views.drawn(), rows, bank, maker: Some(maker) })
            }
        };
        self.resident.replace(Some((key, source.clone())));
        Ok(source)
    }
}

impl Backbone for Blocks<'_> {
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let (images, rows) = (self.images, self.dataset_rows(rows));
        let work = self.training.workload(images.architecture(), images.model.precision, part, rows.len(), views);
        let (source, chunk) = match images.tools.machine.budget()? {
            Some(budget) => (self.on_gpu(tuned, &work, budget, rows, views)?, budget.chunk(&work)),
            None => (Arc::new(self.on_disk(tuned, work.first, rows, views)?), work.chunk_on_cpu()),
        };
        Ok(Box::new(TunedBlocks::new(&images.vit()?.with(tuned.clone()), work.first, source, chunk)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        let contents = Digest::of_value(&self.images.digests(&self.dataset_rows(rows)));
        self.images.ingredients(step).value("8 bits", self.eight_bit).input("rows", contents)
    }
}
