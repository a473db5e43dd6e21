//! What a method trains: a ViT over banks of tokens, or an adapter over pretrained embeddings.

use std::cell::RefCell;
use std::path::Path;

use anyhow::Result;
use bytemuck::cast_slice;

use super::context::Context;
use super::extract::CLS;
use super::fresh::FreshViews;
use super::model::{ADAPTER, save_metric};
use super::tokens::{self, Bank};
use crate::cluster::{Clustering, Labels, Metric, Rows, ordered_centroids};
use crate::config::{Clusterer, Views};
use crate::kernels::open_device;
use crate::methods::{Adapter, Backbone, Encoder, Trained, Tuned, TunedBlocks, Unfrozen};
use crate::store::tables;
use crate::store::{Area, Digest, Ingredients, Series};

/// Takes some of a dataset's rows with their embeddings.
pub type Sink<'a> = &'a mut dyn FnMut(&[usize], Rows) -> Result<()>;

/// A backbone that can also be applied and stored once it is trained.
pub trait Model: Backbone {
    /// Hands on all readable rows, in order.
    fn embed(&self, tuned: &Tuned, sink: Sink) -> Result<()>;
    /// `folder` is the stage's.
    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()>;
}

/// The rows that a model is trained on and applied to.
#[derive(Clone, Copy)]
pub struct Data<'a> {
    pub context: &'a Context,
    /// The dataset's readable rows.
    pub readable: &'a [usize],
    /// Which of those train.
    pub training: &'a [usize],
}

impl Data<'_> {
    /// The dataset's rows, for places among the training rows.
    fn dataset_rows(&self, rows: &[usize]) -> Vec<usize> {
        rows.iter().map(|&row| self.readable[self.training[row]]).collect()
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
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let (context, vit) = (self.data.context, self.data.context.vit()?);
        let first = match part {
            Unfrozen::FromFirstBlock => context.settings.finetune.first_block.settled(),
            Unfrozen::LastBlock => vit.architecture.last_block(),
        };
        let open = |view| Bank::open(context, tuned, view, first, self.data.dataset_rows(rows), false);
        let mut banks = self.banks.borrow_mut();
        *banks = (0..views.stored()).map(open).collect::<Result<_>>()?;
        let (mut tokens, vit) =
            (banks.iter_mut().map(Bank::load).collect::<Result<Vec<_>>>()?, vit.with(tuned.clone()));
        if views != Views::Fresh {
            return Ok(Box::new(TunedBlocks::new(&vit, first, tokens)?));
        }
        let prefix = vit.prefix(first, context.settings.extract.precision.settled())?;
        let source = FreshViews { context, prefix, rows: self.data.dataset_rows(rows), centres: tokens.remove(0) };
        Ok(Box::new(TunedBlocks::new(&vit, first, source)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        self.data.ingredients(step, rows)
    }
}

impl Model for Images<'_> {
    fn embed(&self, tuned: &Tuned, sink: Sink) -> Result<()> {
        let Data { context, readable, .. } = self.data;
        let (vit, digests) = (context.vit()?.with(tuned.clone()), &context.dataset.digests);
        let (last, width) = (vit.architecture.last_block(), vit.architecture.width);
        let key =
            tokens::ingredients(context, tuned, 0, last)?.value("pool", "trained").code(env!("NEWKIND_FINETUNE_CODE"));
        let mut features = Series::open(&context.cache, Area::Features, key.key(), 4 * width, digests, false)?;
        let missing = features.missing(readable, digests);
        let mut bank = Bank::open(context, tuned, 0, last, readable.to_vec(), false)?;
        self.banks.borrow_mut().clear();
        let store = |images: &[Digest], tokens: &[_]| {
            features.append_rows(images.iter().copied(), &Rows::from_tensor(&vit.features(tokens, last)?)?)
        };
        let failed = bank.stream("embed", &missing, |_| false, store)?;
        bank.expect_none(&failed)?;
        features.save()?;
        features.scan(readable, digests, sink)
    }

    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()> {
        self.data.context.vit()?.with(tuned.clone()).save(&folder.join("model"))
    }
}

pub struct Embeddings<'a> {
    data: Data<'a>,
    labels: &'a Labels,
    metric: Metric,
    /// The training rows, under the metric.
    pub points: Rows,
}

impl<'a> Embeddings<'a> {
    /// `labels` are of the training rows.
    pub fn new(data: Data<'a>, labels: &'a Labels) -> Result<Self> {
        let points = tables::read_embeddings(&data.context.out.join(CLS), data.training)?;
        let metric = Metric::fit(&points, labels);
        Ok(Self { data, labels, points: metric.apply(&points), metric })
    }

    /// The metric alone, with the guided clustering's centroids as prototypes.
    pub fn untrained(&self, classes: usize) -> Result<Trained> {
        let clustering =
            Clustering { clusterer: Clusterer::Guided, count: classes, seed: self.data.context.settings.seed };
        let prototypes =
            ordered_centroids(&self.points, self.labels, &clustering.partition(&self.points, self.labels)?, classes)?;
        Ok(Trained { tuned: Tuned::new(), prototypes, absent: self.labels.absent.clone(), history: Vec::new() })
    }
}

impl Backbone for Embeddings<'_> {
    fn encoder(&self, tuned: &Tuned, _: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let device = open_device(self.data.context.settings.device.settled())?;
        Ok(Box::new(Adapter::new(self.points.select(rows), &self.labels.select(rows), views.stored(), tuned, &device)?))
    }

    fn ingredients(&self, step: &str, rows: &[usize]) -> Ingredients {
        let metric = [&self.metric.mean, &self.metric.map.values].map(|values| Digest::of(cast_slice(values)));
        self.data.ingredients(step, rows).value("metric", metric)
    }
}

impl Model for Embeddings<'_> {
    fn embed(&self, tuned: &Tuned, sink: Sink) -> Result<()> {
        let (adapter, readable) = (Adapter::fold_into(&self.metric, tuned)?, self.data.readable);
        tables::scan_embeddings(
            &self.data.context.out.join(CLS),
            &(0..readable.len()).collect::<Vec<_>>(),
            |first, points| sink(&readable[first..][..points.len()], adapter.apply(&points)),
        )
    }

    fn save(&self, tuned: &Tuned, folder: &Path) -> Result<()> {
        self.data.context.save_pretrained(folder)?;
        save_metric(&folder.join(ADAPTER), &Adapter::fold_into(&self.metric, tuned)?)
    }
}
