//! A finished run's model, applied to another source.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::device::{check_model, on_device};
use super::model::{ADAPTER, Categories, INPUT, Input, METRIC, PROTOTYPES, load_metric, load_prototypes, under};
use super::recorder::record;
use crate::cluster::{Choice, Rows, nearest_prototypes};
use crate::config::{DeviceChoice, Fit, Memory, Precision};
use crate::dataset::{Dataset, Failures, Kind, View};
use crate::kernels::{Engine, Gathered, has_bf16_dot_product};
use crate::progress::Reporter;
use crate::store::{Area, Cache, Ingredients, Series, read_json};
use crate::tokens::{Budget, Feed, Maker, Pace};
use crate::vit::Vit;

pub struct Classifier<'a> {
    /// The run's output folder.
    pub run: &'a Path,
    pub device: DeviceChoice,
    pub memory: &'a Memory,
    pub cache: &'a Cache,
    pub reporter: &'a dyn Reporter,
}

pub struct Classified {
    /// The rows that could be read, and each one's nearest category.
    pub rows: Vec<usize>,
    pub choices: Vec<Choice>,
    pub failed: Failures,
    pub model: Categories,
}

impl Classifier<'_> {
    /// `rows` ascend.
    pub fn classify(&self, dataset: &Dataset, rows: &[usize]) -> Result<Classified> {
        let run = self.run;
        let (prototypes, adapter, metric) = (
            load_prototypes(&run.join(PROTOTYPES))?,
            load_metric(&run.join(ADAPTER))?,
            load_metric(&run.join(METRIC))?,
        );
        let width = adapter.as_ref().or(metric.as_ref()).map_or(prototypes.width, |first| first.mean.len());
        let (mut readable, mut choices) = (Vec::new(), Vec::new());
        let choose = |rows: &[usize], points: Rows| {
            ensure!(
                points.width == width,
                "these embeddings have {} values, and the run's had {width}; embed with the same model",
                points.width
            );
            readable.extend(rows);
            choices.extend(nearest_prototypes(&under(metric.as_ref(), under(adapter.as_ref(), points)), &prototypes));
            Ok(())
        };
        let failed = match (read_json(&run.join(INPUT))?, dataset.kind) {
            (Input::Images { fit, precision }, Kind::Images) => {
                self.embed(dataset, rows, (fit, precision), width, choose).map_err(Engine::advise)?
            }
            (Input::Embeddings, Kind::Embeddings) => dataset.embeddings(rows, choose)?,
            (_, given) => {
                bail!("the source holds {}, and the run in {} was not made from those", given.noun(), run.display())
            }
        };
        Ok(Classified { rows: readable, choices, failed, model: Categories::read(run)? })
    }

    /// Features go through the cache, so that a killed run goes on and a changed clustering embeds nothing again.
    fn embed(
        &self,
        dataset: &Dataset,
        rows: &[usize],
        (fit, precision): (Fit, Precision),
        width: usize,
        visit: impl FnMut(&[usize], Rows) -> Result<()>,
    ) -> Result<Failures> {
        let (on_cpu, reporter, digests) = (self.device == DeviceChoice::Cpu, self.reporter, &dataset.digests);
        let is_at_hand = match precision {
            Precision::F32 => true,
            Precision::F16 => !on_cpu,
            Precision::Bf16 => !on_cpu || has_bf16_dot_product(),
            Precision::Int8 => on_cpu,
        };
        let otherwise = if on_cpu { Precision::F32 } else { Precision::F16 };
        let (precision, folder) = (if is_at_hand { precision } else { otherwise }, self.run.join("model"));
        let model = ["model.safetensors", "config.json"].map(|name| self.cache.digest(&folder.join(name)));
        let key = on_device(Ingredients::of("predict"), self.device)
            .code(env!("NEWKIND_FINETUNE_CODE"))
            .value("run as", (fit, precision));
        let key = key.value("model", model.into_iter().collect::<Result<Vec<_>>>()?).key();
        let mut features = Series::open(self.cache, Area::Features, key, 4 * width, digests, false)?;

        let missing = features.missing(rows, digests);
        let mut failed = Failures::new();
        if !missing.is_empty() {
            let engine = Engine::open(self.device, precision, self.cache.clone())?;
            let (budget, vit) = (Budget::of(&engine, self.memory)?, Vit::from_folder(&folder, &engine.device)?);
            check_model(self.device, Some(&vit.architecture))?;
            let (last, pace) = (vit.architecture.last_block(), Pace::new(budget, &vit.architecture, precision));
            let view = View { size: vit.architecture.image_size, fit, number: 0, seed: 0 };
            let maker =
                Maker { dataset, prefix: vit.prefix(last, precision)?, view, pace, computed: &Default::default() };
            reporter.begin("predict", rows.len() - missing.len(), rows.len());
            let advice = "predict with --set device=cpu, or train again with extract.precision=f32";
            failed = record(
                &mut features,
                advice,
                |_| Ok(()),
                |recorder| {
                    Feed { dataset, view, pace, reporter }.run(&missing, |rows, pictures| {
                        let (images, tokens) =
                            (Vec::from_iter(rows.iter().map(|&row| digests[row])), maker.forward(pictures)?);
                        recorder(&images, &vit.features(&Gathered::new(&tokens, &vit.device)?, last)?)
                    })
                },
            )?;
            reporter.end();
        }
        let readable: Vec<usize> = rows.iter().copied().filter(|row| !failed.contains_key(row)).collect();
        features.scan(&readable, digests, visit)?;
        Ok(failed)
    }
}
