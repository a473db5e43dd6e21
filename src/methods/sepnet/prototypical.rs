//! The second phase: features are drawn to prototypes, which each epoch takes from a memory of the features.

use std::sync::{Mutex, MutexGuard};

use anyhow::Result;
use candle_core::{DType, Tensor, Var};

use super::alignment::Aligned;
use super::losses::{cross_entropy, log_distribution, patch_entropy_balance, prototypical_contrast, remembered};
use super::settings::{Balanced, PrototypeUpdate, Sepnet};
use crate::cluster::{Labels, Rows, centroids};
use crate::kernels::{Linear, NOBODY, dots, replace_rows, select_rows, values};
use crate::methods::losses::keys;
use crate::methods::optimiser::Parameter;
use crate::methods::{Batch, Encoder, Objective, Shared, Terms};

pub struct Prototypical<'a> {
    sepnet: &'a Sepnet,
    shared: &'a Shared,
    labels: &'a Labels,
    /// Eq. 8's linear head: its weight and its bias.
    head: [Parameter; 2],
    /// A feature for each row.
    memory: Var,
    /// An [`Aligned`]: its prototypes, and 1 for each absent class.
    prototypes: Var,
    absent: Var,
    /// The means of the known classes' labelled rows.
    labelled: Var,
    /// The classes that `absent` leaves, for a step, which cannot read that back.
    present: Mutex<Vec<usize>>,
}

impl<'a> Prototypical<'a> {
    pub fn new(
        sepnet: &'a Sepnet,
        shared: &'a Shared,
        labels: &'a Labels,
        classes: usize,
        encoder: &dyn Encoder,
    ) -> Result<Self> {
        let (width, lr) = (encoder.width(), shared.schedule.lr);
        let zeros = |shape: &[usize]| Var::zeros(shape, DType::F32, encoder.device());
        let head = [
            Parameter::new("head.weight", &zeros(&[classes, width])?, lr)?,
            Parameter::new("head.bias", &zeros(&[classes])?, lr)?,
        ];
        Ok(Self {
            sepnet,
            shared,
            labels,
            head,
            memory: zeros(&[labels.of_row.len(), width])?,
            prototypes: zeros(&[classes, width])?,
            absent: zeros(&[labels.known])?,
            labelled: zeros(&[labels.known, width])?,
            present: Mutex::default(),
        })
    }

    pub fn aligned(&self) -> Result<Aligned> {
        let absent =
            values(&self.absent)?.into_iter().zip(0..).filter(|flag| flag.0 > 0.0).map(|flag| flag.1).collect();
        Ok(Aligned { prototypes: Rows::from_tensor(&self.prototypes)?, absent })
    }

    fn refined(&self, epoch: usize, memory: &Rows) -> Result<Aligned> {
        let (sepnet, shared) =
            (self.sepnet, Shared { seed: self.shared.seed.wrapping_add(epoch as u32), ..*self.shared });
        let afresh = || {
            Aligned::find(memory, self.labels, self.prototypes.dim(0)?, sepnet.quantile, shared, self.memory.device())
        };
        if epoch == 0 {
            return afresh();
        }
        let kept = self.aligned()?.moved_to(memory, self.labels);
        if epoch >= sepnet.refine_epochs || sepnet.update == PrototypeUpdate::Never {
            return Ok(kept);
        }
        let (fresh, unlabelled) = (afresh()?, memory.select(&self.labels.unlabelled()));
        let is_taken =
            sepnet.update == PrototypeUpdate::Always || fresh.rank_spread(&unlabelled) < kept.rank_spread(&unlabelled);
        Ok(if is_taken { fresh } else { kept })
    }

    fn present(&self) -> MutexGuard<'_, Vec<usize>> {
        self.present.lock().expect("no thread panics while it holds the list")
    }

    fn remember(&self, batch: &Batch) -> Result<()> {
        let (memory, rows) = (self.memory.as_detached_tensor(), &batch.labels.rows);
        let updated = remembered(&select_rows(&memory, rows)?, batch.features, self.sepnet.memory_momentum)?;
        Ok(replace_rows(&memory, rows, &updated)?)
    }

    /// What Eq. 7 is taken over, a row each. Embeddings have no patches.
    fn balanced(&self, batch: &Batch) -> Result<Option<Tensor>> {
        let sepnet = self.sepnet;
        if sepnet.peb_weight == 0.0 {
            return Ok(None);
        }
        if sepnet.peb_on == Balanced::Cls {
            return Ok(Some(batch.features.clone()));
        }
        let patches = batch.encoder.patches(batch.input, sepnet.peb_images)?;
        Ok(patches.map(|patches| patches.flatten_to(1)).transpose()?)
    }
}

impl Objective for Prototypical<'_> {
    fn parameters(&self) -> Vec<&Parameter> {
        self.head.iter().collect()
    }

    fn state(&self) -> Vec<(String, Var)> {
        [
            ("memory", &self.memory),
            ("prototypes", &self.prototypes),
            ("absent", &self.absent),
            ("labelled", &self.labelled),
        ]
        .map(|(name, variable)| (name.into(), variable.clone()))
        .into()
    }

    fn begin_epoch(&self, epoch: usize, encoder: &dyn Encoder) -> Result<()> {
        let (device, labels) = (encoder.device(), self.labels);
        if epoch == 0 {
            self.memory
                .set(&encoder.centre_features(&(0..labels.of_row.len()).collect::<Vec<_>>())?.to_tensor(device)?)?;
        }
        let memory = Rows::from_tensor(&self.memory)?.into_unit();
        let Aligned { prototypes, absent } = self.refined(epoch, &memory)?;
        self.prototypes.set(&prototypes.to_tensor(device)?)?;
        self.absent
            .set(&Tensor::from_iter((0..labels.known).map(|class| f32::from(absent.contains(&class))), device)?)?;
        Ok(self.labelled.set(&centroids(&memory, labels.labelled(), labels.known).to_tensor(device)?)?)
    }

    fn before_steps(&self) -> Result<()> {
        *self.present() = self.aligned()?.present();
        Ok(())
    }

    /// Eq. 9, with Eq. 6c.
    fn loss(&self, batch: &Batch) -> Result<Terms> {
        let (sepnet, features, classes) = (self.sepnet, batch.features, &batch.labels.classes);
        let (device, present) = (features.device(), self.present().clone());
        let (known, present) =
            (keys(self.labels.known, device, Some)?, keys(present.len(), device, |i| Some(present[i]))?);
        let unlabelled = select_rows(&self.prototypes.as_detached_tensor(), &present)?;
        // A row without a label takes that of its nearest unlabelled prototype.
        let nearest = present.index_select(&dots(&features.detach(), &unlabelled)?.argmax(1)?, 0)?;
        let targets = classes.eq(NOBODY)?.where_cond(&nearest, classes)?;
        // Rows of common classes are drawn to both kinds of prototype, and the others to their own kind.
        let to_labelled = prototypical_contrast(features, &self.labelled.as_detached_tensor(), &known, &targets)?;
        let contrast = ((to_labelled * sepnet.labelled_weight)?
            + prototypical_contrast(features, &unlabelled, &present, &targets)?)?;

        let head = Linear::new(self.head[0].variable.as_tensor().clone(), self.head[1].variable.as_tensor().clone());
        let logits = head.forward(&(features * (features.dim(1)? as f64).sqrt())?)?;
        let mut terms =
            vec![("pcl", sepnet.pcl_weight, contrast), ("ce", sepnet.ce_weight, cross_entropy(&logits, &targets)?)];
        if let Some(rows) = self.balanced(batch)? {
            let balance = patch_entropy_balance(&log_distribution(&rows, &unlabelled)?, sepnet.uniformity_weight)?;
            terms.push(("peb", sepnet.peb_weight, balance));
        }
        self.remember(batch)?;
        Ok(terms)
    }
}
