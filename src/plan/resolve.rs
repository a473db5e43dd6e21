//! Settling each `"auto"` from the machine and the size of the data.

use anyhow::{Result, ensure};
use serde::Serialize;

use super::Settings;
use crate::cluster::Labels;
use crate::config::{AbsentRule, Auto, ByteSize, ClusterMethod, Clusterer, DeviceChoice, Estimator, Precision, Views};
use crate::error::require;
use crate::methods::{Facts, MethodName, Shared, Training};
use crate::progress::Reporter;
use crate::store::Cache;
use crate::tokens::Machine;
use crate::vit::Architecture;

/// The share of the cache that one run's banks may take. The rest is for features, checkpoints and results.
const BANK_SHARE: f64 = 0.8;
/// The most images that a GPU trains on by default. Every C2P compares each pair of them.
const MOST_ON_GPU: usize = 50_000;
/// Classes with several labels. With fewer, training loses as often as it gains, and no trial can tell which it will.
const FEWEST_TO_TRAIN: usize = 20;

/// What the rows are.
#[derive(Clone, Copy)]
pub enum Shape<'a> {
    Embeddings,
    Images { model: &'a Architecture, precision: Precision, cache_size: ByteSize },
}

/// What is to be done with some rows. Only the class count is still open, since it may take their features to tell.
pub struct Plan {
    pub classes: Option<usize>,
    pub estimator: Estimator,
    pub absent: AbsentRule,
    /// The rows that are drawn to train, ascending. Once there are features, a few give way to rarer ones.
    pub drawn: Vec<usize>,
    pub training: Option<Training>,
    /// Whether training is left out because the labels are too few.
    pub lacks_labels: bool,
    pub grouping: Grouping,
}

/// How rows get their categories.
#[derive(Serialize)]
pub struct Grouping {
    pub seed: u32,
    #[serde(rename = "cluster.method")]
    pub method: ClusterMethod,
    /// A coarser or finer count than the one that was trained.
    #[serde(rename = "cluster.classes")]
    pub classes: Option<usize>,
    #[serde(rename = "cluster.rows")]
    pub rows: usize,
    /// The rehearsals speak for the guided clustering, and for training that builds on it.
    #[serde(rename = "whether confidence is calibrated")]
    pub is_rehearsed: bool,
    /// The papers' pipelines, which have no trial, keep one prototype to a class.
    #[serde(rename = "whether clusters are regrouped")]
    pub is_regrouped: bool,
}

/// How many rows exact Ward is given by default: ten seconds' work on two cores, unless classes are very many.
pub fn usual_sample(classes: usize) -> usize {
    50_000.max(20 * classes)
}

impl Settings {
    /// Settles the device, which is opened at its first use. `model` is None for embeddings.
    pub(crate) fn machine(
        &mut self,
        model: Option<&Architecture>,
        kernels: Option<&Cache>,
        reporter: &dyn Reporter,
    ) -> Machine {
        let precision = self.extract.precision.given().unwrap_or(Precision::F16);
        let on = |device| Machine::new(device, precision, self.memory.clone(), kernels.cloned());
        let machine = self.device.given().map_or_else(|| on(DeviceChoice::Cuda(0)).or_cpu(model, reporter), on);
        self.device = Auto::Is(machine.choice);
        machine
    }

    /// Settles the arithmetic of the frozen blocks.
    pub(crate) fn precision(&mut self, machine: &Machine) -> Result<Precision> {
        if machine.on_cpu() && self.extract.precision == Auto::Is(Precision::F16) {
            // A CPU has no f16, and f32 gives the same features but for rounding.
            self.extract.precision = Auto::Is(Precision::F32);
        }
        let (precision, on_cpu) =
            (self.extract.precision.settle(machine.usual_precision(&self.backbone.model)), machine.on_cpu());
        require!(
            precision != Precision::Int8 || on_cpu,
            Settings,
            "extract.precision = \"int8\" is for CPUs; on a GPU use \"f16\", \"bf16\" or \"f32\""
        );
        Ok(precision)
    }

    /// Settles the rest, but for the class count and the bits of a GPU's bank.
    /// The rows among `guesses` have their label from a model.
    pub(crate) fn resolve(&mut self, labels: &Labels, guesses: &[usize], shape: Shape, on_cpu: bool) -> Result<Plan> {
        let trusted = &labels.without(guesses);
        let lacks_labels = labels.known == 0 || self.is_training_idle(trusted);
        if lacks_labels {
            self.finetune.method = MethodName::None;
        }
        let (trains, guided) = (self.finetune.method != MethodName::None, ClusterMethod::By(Clusterer::Guided));
        let method = self.cluster.method.settle(if trains && self.cluster.classes == Auto::Auto {
            ClusterMethod::Prototypes
        } else {
            guided
        });
        // A plain clustering of the pretrained features stays the textbook algorithm.
        let absent = self.survey.absent.settle(if trains || method == guided {
            AbsentRule::Neighbours
        } else {
            AbsentRule::None
        });
        let (classes, recut) = (self.classes.given(), self.cluster.classes.given());
        let most = [classes, recut].into_iter().flatten().fold(labels.known, usize::max);
        let rows = self.cluster.rows.settle(usual_sample(most));
        require!(rows > most, Settings, "cluster.rows is {rows}, too few for {most} classes; raise it");
        self.check()?;

        let (drawn, training) = self.training(labels, trusted, shape, absent, on_cpu)?;
        let is_guided = training.as_ref().is_some_and(|training| training.recipe.is_guided());
        let is_rehearsed = method == guided || (method == ClusterMethod::Prototypes && is_guided);
        let is_regrouped =
            is_rehearsed && (method == guided || training.as_ref().is_some_and(|training| training.trial));
        let grouping = Grouping { seed: self.seed, method, classes: recut, rows, is_rehearsed, is_regrouped };
        Ok(Plan { classes, estimator: self.survey.count, absent, drawn, training, lacks_labels, grouping })
    }

    /// Whether training was left to newkind, and the labels are too few for it to gain.
    fn is_training_idle(&self, labels: &Labels) -> bool {
        let (finetune, schedule) = (&self.finetune, &self.finetune.schedule);
        let is_left = finetune.method == MethodName::default()
            && (finetune.trial, schedule.epochs, schedule.lr) == Default::default()
            && self.cluster.method != Auto::Is(ClusterMethod::Prototypes);
        is_left && labels.by_class().iter().filter(|rows| rows.len() > 1).count() < FEWEST_TO_TRAIN
    }

    fn training(
        &mut self,
        labels: &Labels,
        trusted: &Labels,
        shape: Shape,
        absent: AbsentRule,
        on_cpu: bool,
    ) -> Result<(Vec<usize>, Option<Training>)> {
        let (finetune, all) = (&mut self.finetune, labels.of_row.len());
        let (first_block, views, room, enough) = match shape {
            Shape::Images { model, precision, cache_size } => {
                let last = model.last_block();
                let first = finetune.first_block.settle(if on_cpu { last } else { model.depth / 3 });
                require!(
                    first <= last,
                    Settings,
                    "finetune.first_block is {first}, but the model's blocks are 0 to {last}"
                );
                let views = finetune.views.settle(Views::Stored(if on_cpu { 2 } else { 3 }));
                let each = views.stored().saturating_mul(model.token_format(precision == Precision::Int8).bytes());
                let room = if on_cpu { (BANK_SHARE * cache_size.0 as f64) as usize / each } else { all };
                (first, views, room, if on_cpu { all } else { MOST_ON_GPU })
            }
            Shape::Embeddings => {
                // The row itself and its ten nearest neighbours.
                let views = finetune.views.given().filter(|&views| views != Views::Fresh).unwrap_or(Views::Stored(11));
                finetune.views = Auto::Is(views);
                (0, views, all, 24_000)
            }
        };
        let rows = finetune.images.settle(room.min(enough.max(40 * labels.known)).min(all));
        let mut drawn = labels.drawn(rows.min(all), self.seed);
        drawn.truncate(rows);
        drawn.sort_unstable();
        let facts = Facts {
            rows: drawn.len(),
            labelled: trusted.select(&drawn).labelled().count(),
            has_images: matches!(shape, Shape::Images { .. }),
            tunes_one_block: matches!(shape, Shape::Images { model, .. } if first_block == model.last_block()),
            on_cpu,
        };
        let Some((recipe, schedule)) = self.methods.settle(finetune.method, &mut finetune.schedule, &facts)? else {
            return Ok((drawn, None));
        };
        ensure!(
            (self.classes.given().unwrap_or(0).max(labels.known + 1)..=room).contains(&facts.rows),
            "cannot train on {} rows (finetune.images): it takes one for each class, and cache.max_size has room for \
             {room}; raise those, move the cache with NEWKIND_CACHE, or set finetune.method=none",
            facts.rows
        );
        // Whoever names another method means to see that method's result.
        let trial = finetune.trial.settle(finetune.method == MethodName::default());
        let shared = Shared { seed: self.seed, schedule, first_block, views, absent };
        Ok((drawn, Some(Training { method: finetune.method, recipe, shared, rows, trial })))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn training_is_left_out_unless_a_person_labelled_many_classes() {
        let labels = Labels::new((0..400).map(|row| (row < 100).then_some(row % 20)).collect(), 20);
        let trains = |guesses: &[usize]| {
            Settings::for_source("rows").resolve(&labels, guesses, Shape::Embeddings, true).unwrap().training.is_some()
        };
        assert!(trains(&[]) && trains(&[0, 20, 40]) && !trains(&[0, 20, 40, 60]));
    }

    #[test]
    fn a_benchmarks_pipeline_leaves_nothing_to_the_machine() {
        let model = crate::vit::tests::base();
        let shape = Shape::Images { model: &model, precision: Precision::F32, cache_size: ByteSize(1 << 60) };
        let labels = Labels::new((0..200_000).map(|row| (row % 4 == 0).then_some(row / 4 % 5)).collect(), 5);
        let folders =
            ["cure", "sepnet", "simgcd"].map(|name| format!("{}/pipelines/{name}", env!("CARGO_MANIFEST_DIR")));
        for file in folders.iter().flat_map(|folder| std::fs::read_dir(folder).unwrap()).flatten() {
            let [on_cpu, on_gpu] = [true, false].map(|on_cpu| {
                let mut settings = Settings::from_file(file.path()).unwrap();
                if settings.finetune.method != MethodName::Cure {
                    // No other method reads it.
                    settings.finetune.first_block = Auto::Is(0);
                }
                settings.resolve(&labels, &[], shape, on_cpu).unwrap();
                settings
            });
            assert_eq!(on_cpu, on_gpu, "{file:?}");
            assert_ne!(on_cpu.extract.precision, Auto::Auto, "{file:?}");
        }
    }
}
