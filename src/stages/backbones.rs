//! What a method trains: a ViT over banks of tokens, or an adapter over pretrained embeddings.

use std::cell::RefCell;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use bytemuck::cast_slice;

use super::context::Context;
use super::device::workload;
use super::extract::CLS;
use super::model::{ADAPTER, save_metric};
use super::recorder::record;
use super::tokens::{self, Bank};
use crate::cluster::{Clustering, Labels, Metric, Rows, ordered_centroids};
use crate::config::{Clusterer, Views};
use crate::kernels::Gathered;
use crate::methods::{Adapter, Backbone, Encoder, Trained, Tuned, TunedBlocks, Unfrozen};
use crate::store::tables;
use crate::store::{Area, Digest, Ingredients, Series};
use crate::tokens::{Budget, TokenSource, Workload};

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
        self.context
            .with_bits(self.context.with_model(step))
            .code(env!("NEWKIND_FINETUNE_CODE"))
            .input("rows", Digest::of(&contents))
    }
}

pub struct Images<'a> {
    data: Data<'a>,
    /// A CPU's, which are safe from eviction while they are open.
    banks: RefCell<Vec<Bank<'a>>>,
    /// A GPU's latest, with the key of its tokens. It holds one at a time.
    resident: RefCell<Option<(Digest, Arc<TokenSource<'a>>)>>,
}

impl<'a> Images<'a> {
    pub fn new(data: Data<'a>) -> Self {
        Self { data, banks: RefCell::default(), resident: RefCell::default() }
    }

    fn key(&self, tuned: &Tuned, first: usize) -> Result<Digest> {
        Ok(tokens::ingredients(self.data.context, &tokens::before(tuned, first), 0, first)?.key())
    }

    /// Gives up the GPU's bank, and returns it if it is of the tokens with this `key`.
    fn take_resident(&self, key: Digest) -> Option<Arc<TokenSource<'a>>> {
        self.resident.take().filter(|resident| resident.0 == key).map(|resident| resident.1)
    }

    fn on_disk(&self, tuned: &Tuned, first: usize, rows: Vec<usize>, views: Views) -> Result<TokenSource<'a>> {
        let context = self.data.context;
        let open = |view| Bank::open(context, tuned, view, first, rows.clone(), false);
        let mut banks = self.banks.borrow_mut();
        *banks = (0..views.stored()).map(open).collect::<Result<_>>()?;
        let bank = banks.iter_mut().map(Bank::load).collect::<Result<_>>()?;
        let maker = (views == Views::Fresh).then(|| tokens::maker(context, tuned, first, context.has_eight_bit_bank()));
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
        let (context, key) = (self.data.context, self.key(tuned, work.first)?);
        // The centre views are all that an encoder of one view is asked for.
        let serves = |source: &Arc<TokenSource>| source.rows == rows && [1, source.views].contains(&views.drawn());
        let source = match self.take_resident(key).filter(serves) {
            Some(source) => source,
            None => {
                let maker = tokens::maker(context, tuned, work.first, context.has_eight_bit_bank())?;
                let placement = budget.place(work, maker.prefix.format);
                let bank = maker.bank(&rows, placement, context.device()?, &*context.reporter)?;
                Arc::new(TokenSource { views: views.drawn(), rows, bank, maker: Some(maker) })
            }
        };
        self.resident.replace(Some((key, source.clone())));
        Ok(source)
    }
}

impl Backbone for Images<'_> {
    fn encoder(&self, tuned: &Tuned, part: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let (context, rows) = (self.data.context, self.data.dataset_rows(rows));
        let work = workload(&context.settings, context.architecture()?, part, rows.len(), views);
        let (source, chunk) = match context.budget()? {
            Some(budget) => (self.on_gpu(tuned, &work, budget, rows, views)?, budget.chunk(&work)),
            None => (Arc::new(self.on_disk(tuned, work.first, rows, views)?), work.chunk_on_cpu()),
        };
        Ok(Box::new(TunedBlocks::new(&context.vit()?.with(tuned.clone()), work.first, source, chunk)?))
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
        let key = context.with_bits(tokens::ingredients(context, tuned, 0, last)?).value("pool", "trained");
        let key = key.code(env!("NEWKIND_FINETUNE_CODE")).key();
        let mut features = Series::open(&context.cache, Area::Features, key, 4 * width, digests, false)?;
        let missing = features.missing(readable, digests);
        let resident = if context.on_cpu() { None } else { self.take_resident(self.key(tuned, last)?) };
        let mut bank = Bank::open(context, tuned, 0, last, readable.to_vec(), false)?.for_trained(resident.as_deref());
        self.banks.borrow_mut().clear();
        let failed = record(
            &mut features,
            "lower finetune.lr",
            |_| Ok(()),
            |recorder| {
                let store = |images: &[Digest], tokens: &[_]| {
                    recorder(images, &vit.features(&Gathered::new(tokens, &vit.device)?, last)?)
                };
                bank.stream("embed", &missing, |_| false, store)
            },
        )?;
        context.dataset.expect_none(&failed)?;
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
        let (seed, device) = (self.data.context.settings.seed, self.data.context.device()?);
        let clustering = Clustering { clusterer: Clusterer::Guided, count: classes, seed, device };
        let prototypes =
            ordered_centroids(&self.points, self.labels, &clustering.partition(&self.points, self.labels)?, classes)?;
        Ok(Trained { tuned: Tuned::new(), prototypes, absent: self.labels.absent.clone(), history: Vec::new() })
    }
}

impl Backbone for Embeddings<'_> {
    fn encoder(&self, tuned: &Tuned, _: Unfrozen, rows: &[usize], views: Views) -> Result<Box<dyn Encoder + '_>> {
        let device = self.data.context.device()?;
        Ok(Box::new(Adapter::new(self.points.select(rows), &self.labels.select(rows), views.stored(), tuned, device)?))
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
