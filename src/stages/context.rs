//! What every stage may read. The truth is not part of it.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result, ensure};
use arrow_array::ArrayRef;
use candle_core::Device;

use super::device::{Hardware, on_device};
use super::{extract, plan};
use crate::cluster::Labels;
use crate::cluster::survey::Survey;
use crate::config::{Auto, DeviceChoice, MOST_CLASSES, Precision, Settings};
use crate::dataset::{Dataset, Kind, Provenance, Truth};
use crate::progress::Reporter;
use crate::store::{Cache, Digest, Ingredients, State, tables};
use crate::tokens::{Budget, Pace};
use crate::vit::{Architecture, Checkpoint, Vit};

pub struct Context {
    pub settings: Settings,
    pub dataset: Dataset,
    /// None when the source holds embeddings.
    pub checkpoint: Option<Checkpoint>,
    pub out: PathBuf,
    pub cache: Cache,
    pub reporter: Arc<dyn Reporter>,
    pub chosen: Option<(Digest, Vec<String>)>,
    pub views_computed: AtomicUsize,
    /// Of the ids, of the ids with the contents, and of the labelled ids with their labels and which are guesses.
    pub ids_digest: Digest,
    pub contents_digest: Digest,
    labels_digest: Digest,
    vit: OnceLock<Vit>,
    pub survey: OnceLock<Survey>,
    hardware: Hardware,
}

impl Context {
    pub fn open(
        mut settings: Settings,
        out: PathBuf,
        cache: Cache,
        reporter: Arc<dyn Reporter>,
    ) -> Result<(Self, Option<Truth>)> {
        settings.check()?;
        if Checkpoint::is_local(&settings.backbone.model) {
            settings.backbone.model = std::fs::canonicalize(&settings.backbone.model)?.to_string_lossy().into();
        }
        let state = State::read(&out)?;
        let hardware = Hardware::new(&cache);
        if settings.device != Auto::Auto && state.stages.is_empty() {
            hardware.open(&settings)?;
        }

        let (dataset, truth) = Dataset::open(&mut settings, &cache, &*reporter)?;
        let listed = Selection::new(&dataset, dataset.all_rows());
        listed.check(&settings, "")?;
        let find = || Checkpoint::find(&settings.backbone.model, &cache, &*reporter);
        let checkpoint = (dataset.kind == Kind::Images).then(find).transpose()?;
        let chosen =
            plan::settle(&mut settings, &listed, checkpoint.as_ref(), &cache, &state, (&hardware, &*reporter))?;

        let ids = tables::as_text(&dataset.ids)?;
        let ids_digest = Digest::of_value(&(dataset.ids.data_type().to_string(), ids.iter().collect::<Vec<_>>()));
        let contents: Vec<u8> = dataset.digests.iter().chain([&ids_digest]).flat_map(|digest| digest.0).collect();
        let labelled: Vec<_> = ids.iter().zip(&dataset.labels).filter(|(_, label)| label.is_some()).collect();
        let guesses: Vec<usize> =
            (0..dataset.provenance.len()).filter(|&row| dataset.provenance[row] == Provenance::Guess).collect();
        let (contents_digest, labels_digest) = (Digest::of(&contents), Digest::of_value(&(labelled, guesses)));
        let (views_computed, vit, survey) = Default::default();
        let context = Self {
            settings,
            dataset,
            checkpoint,
            out,
            cache,
            reporter,
            chosen,
            views_computed,
            ids_digest,
            contents_digest,
            labels_digest,
            vit,
            survey,
            hardware,
        };
        Ok((context, truth))
    }

    /// What a row is called in messages.
    pub fn noun(&self) -> &'static str {
        self.dataset.kind.noun()
    }

    /// Of the pretrained embeddings.
    pub fn width(&self) -> usize {
        self.checkpoint.as_ref().map_or_else(|| self.dataset.first_width(), |checkpoint| checkpoint.architecture.width)
    }

    pub fn on_cpu(&self) -> bool {
        self.settings.device.settled() == DeviceChoice::Cpu
    }

    pub fn architecture(&self) -> Result<&Architecture> {
        Ok(&self.checkpoint.as_ref().context("embeddings have no backbone")?.architecture)
    }

    pub fn device(&self) -> Result<&Device> {
        Ok(&self.hardware.open(&self.settings)?.0.device)
    }

    /// Both devices cluster in f32, so a GPU's run can be clustered again where there is none.
    pub fn clustering_device(&self) -> &Device {
        self.device().unwrap_or(&Device::Cpu)
    }

    /// None on a CPU.
    pub fn budget(&self) -> Result<Option<Budget>> {
        Ok(self.hardware.open(&self.settings)?.1)
    }

    pub fn pace(&self) -> Result<Pace> {
        Ok(Pace::new(self.budget()?, self.architecture()?, self.settings.extract.precision.settled()))
    }

    pub fn has_eight_bit_bank(&self) -> bool {
        if self.on_cpu() {
            self.settings.extract.precision == Auto::Is(Precision::Int8)
        } else {
            self.settings.memory.bits == Auto::Is(8)
        }
    }

    /// A step that reads the bank. A CPU's bits follow from the precision.
    pub fn with_bits(&self, ingredients: Ingredients) -> Ingredients {
        if self.on_cpu() || self.checkpoint.is_none() {
            ingredients
        } else {
            ingredients.settings(&self.settings, &["memory.bits"])
        }
    }

    /// A step that depends on how the model is run.
    pub fn with_model(&self, step: &str) -> Ingredients {
        let ingredients = on_device(Ingredients::of(step), self.settings.device.settled());
        match &self.checkpoint {
            Some(checkpoint) => ingredients
                .input("backbone.model", checkpoint.digest)
                .settings(&self.settings, &["extract.fit", "extract.precision"]),
            None => ingredients,
        }
    }

    /// A step that depends on the whole source too.
    pub fn with_source(&self, step: &str) -> Ingredients {
        (self.with_model(step).settings(&self.settings, &["split."]))
            .value(&format!("the number of {}", self.noun()), self.dataset.labels.len())
            .input(&format!("the {}", self.noun()), self.contents_digest)
            .input("the labels", self.labels_digest)
    }

    /// The pretrained model, loaded at its first use.
    pub fn vit(&self) -> Result<&Vit> {
        if let Some(vit) = self.vit.get() {
            return Ok(vit);
        }
        let checkpoint = self.checkpoint.as_ref().context("embeddings have no backbone")?;
        let vit = checkpoint.load(self.device()?)?;
        Ok(self.vit.get_or_init(|| vit))
    }

    /// Puts the pretrained model, if there is one, in a stage's `folder`.
    pub fn save_pretrained(&self, folder: &Path) -> Result<()> {
        self.checkpoint.iter().try_for_each(|_| self.vit()?.save(&folder.join("model")))
    }

    pub fn listed(&self) -> Selection {
        Selection::new(&self.dataset, self.dataset.all_rows())
    }

    /// The rows that `extract` could read. They are the rows of every later table.
    pub fn readable(&self) -> Result<Selection> {
        let (skipped, ids) = (extract::skipped_ids(&self.out)?, tables::as_text(&self.dataset.ids)?);
        let selection = Selection::new(
            &self.dataset,
            (0..self.dataset.labels.len()).filter(|&row| !skipped.contains(ids.value(row))).collect(),
        );
        selection.check(
            &self.settings,
            &format!(" once the {} in {} are left out", skipped.len(), self.out.join(extract::SKIPPED).display()),
        )?;
        Ok(selection)
    }

    /// The `id` and `label` columns of some rows.
    pub fn id_and_label(&self, rows: &[usize]) -> Result<Vec<(&'static str, ArrayRef)>> {
        let labels = tables::texts(rows.iter().map(|&row| self.dataset.labels[row].as_ref()));
        Ok(vec![("id", tables::take(&self.dataset.ids, rows)?), ("label", labels)])
    }
}

/// Some of a dataset's rows, with their labels numbered.
pub struct Selection {
    pub rows: Vec<usize>,
    /// The known classes, sorted.
    pub names: Vec<String>,
    pub labels: Labels,
}

impl Selection {
    pub fn new(dataset: &Dataset, rows: Vec<usize>) -> Self {
        let of_rows = || rows.iter().map(|&row| dataset.labels[row].as_ref());
        let names: Vec<String> = of_rows().flatten().collect::<BTreeSet<_>>().into_iter().cloned().collect();
        let of_row = of_rows().map(|label| names.binary_search(label?).ok()).collect();
        Self { labels: Labels::new(of_row, names.len()), names, rows }
    }

    /// Whether there is anything to discover. `when` ends a message's first clause.
    fn check(&self, settings: &Settings, when: &str) -> Result<()> {
        let (rows, known) = (self.rows.len(), self.names.len());
        ensure!(rows >= 2, "the source has {rows} rows{when}; at least 2 are needed");
        ensure!(
            self.labels.labelled().count() < rows,
            "nothing is unlabelled{when}, so there is nothing to discover; put the images to sort in _unlabeled/ (in a \
             table, leave their label empty), or hide labels as a benchmark does with --set split.protocol=gcd"
        );
        ensure!(
            known < MOST_CLASSES,
            "{known} classes are labelled, over the limit of {MOST_CLASSES}; is the label column an id?"
        );
        for classes in [settings.classes, settings.cluster.classes].iter().filter_map(|classes| classes.given()) {
            ensure!(
                classes <= rows,
                "classes is {classes}, but the source has {rows} rows{when}; lower it, or leave it \"auto\""
            );
            ensure!(
                classes >= known,
                "classes is {classes}, but {known} classes are labelled; it counts known and new classes together, \
                 so raise it"
            );
        }
        Ok(())
    }
}
