//! The second stage: training, and every row's embedding under the trained model.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::{ArrayRef, Float64Array, Int64Array};
use serde::Serialize;

use super::files::{
    ADAPTER, CLS, EMBEDDINGS, HISTORY, INPUT, Input, TRAINED_ABSENT, TRAINED_PROTOTYPES, TRIAL, save_metric,
    save_prototypes,
};
use super::source::{Content, Source};
use super::stage::{Earlier, Inputs};
use super::survey::Surveyed;
use crate::cluster::Rows;
use crate::config::Precision;
use crate::discover::{Learning, Learnt, Points, Subject};
use crate::error::require;
use crate::methods::{Blocks, Checkpoints, Epoch, MethodName, Training};
use crate::store::{tables, write_json};
use crate::tokens::{Images, Tools};
use crate::vit::Tuned;

#[derive(Serialize)]
pub struct Finetune<'a> {
    #[serde(flatten)]
    pub surveyed: Surveyed<'a>,
    #[serde(flatten)]
    pub training: &'a Training,
    pub classes: usize,
    /// Of a GPU's bank. A CPU's follow from the precision.
    #[serde(rename = "memory.bits")]
    pub bits: Option<usize>,
}

/// The same stage where nothing trains.
#[derive(Serialize)]
pub struct Untrained<'a> {
    #[serde(flatten)]
    pub source: &'a Source,
    #[serde(flatten)]
    pub extracted: Earlier<'a>,
    #[serde(rename = "finetune.method")]
    pub method: MethodName,
}

impl Inputs for Untrained<'_> {
    const CODE: &'static str = Finetune::CODE;

    fn compute(&self, tools: &Tools, _: bool, folder: &Path) -> Result<()> {
        fs::copy(self.extracted.file(CLS), folder.join(EMBEDDINGS))?;
        write_model(self.source, Tuned::new(), tools, folder)?;
        write_history(folder, &[])
    }
}

impl Inputs for Finetune<'_> {
    const CODE: &'static str = env!("NEWKIND_FINETUNE_CODE");

    fn compute(&self, tools: &Tools, force: bool, folder: &Path) -> Result<()> {
        let (source, points) = (self.surveyed.source, &self.surveyed.points());
        let readable = source.readable(&self.surveyed.extracted)?;
        let eight_bit = |images: Images| self.bits == Some(8) || images.model.precision == Precision::Int8;
        let blocks =
            |images| Subject::Images(Blocks::new(images, self.training, eight_bit(images), readable.rows.clone()));
        let learning = Learning {
            points,
            labels: &self.surveyed.labels(&readable, tools)?,
            guesses: &readable.guesses,
            classes: self.classes,
            plan: self.training,
            subject: source.images(tools).map_or(Subject::Embeddings, blocks),
            machine: &tools.machine,
            checkpoints: Some(Checkpoints { cache: &tools.cache, discard: force }),
            reporter: &*tools.reporter,
        };
        let ((learnt, trained, trial), path) = (learning.run()?, folder.join(EMBEDDINGS));

        let mut table = tables::Writer::on_all_cores(&path);
        let mut write = |rows: &[usize], points: Rows| {
            require!(points.is_finite(), NotFinite, "the trained model's output is not finite; lower finetune.lr");
            source.write_embeddings(&mut table, rows, points)
        };
        write_model(source, trained.tuned.clone(), tools, folder)?;
        match learnt {
            Learnt::Blocks(blocks) => source.dataset.expect_none(&blocks.into_features(&trained.tuned)?.embed(
                "embed",
                &readable.rows,
                write,
            )?)?,
            Learnt::Adapter(adapter) => {
                let places = Vec::from_iter(0..readable.rows.len());
                points.scan(&places, &mut |first, points| {
                    write(&readable.rows[first..][..points.len()], adapter.apply(&points))
                })?;
                save_metric(&folder.join(ADAPTER), &adapter)?;
            }
        }
        table.finish()?;
        trial.iter().try_for_each(|trial| write_json(&folder.join(TRIAL), trial))?;
        write_json(&folder.join(TRAINED_ABSENT), &trained.absent)?;
        save_prototypes(&folder.join(TRAINED_PROTOTYPES), &trained.prototypes)?;
        write_history(folder, &trained.history)
    }
}

/// What the model takes, and for images its weights.
fn write_model(source: &Source, tuned: Tuned, tools: &Tools, folder: &Path) -> Result<()> {
    fs::create_dir(folder.join("model"))?;
    let input = match &source.content {
        Content::Images(model) => Input::Images { fit: model.fit, precision: model.precision },
        Content::Embeddings => Input::Embeddings,
    };
    write_json(&folder.join(INPUT), &input)?;
    source.images(tools).map_or(Ok(()), |images| images.vit()?.with(tuned).save(&folder.join("model")))
}

/// A row for each epoch, and a column for each term of the loss.
fn write_history(folder: &Path, history: &[Epoch]) -> Result<()> {
    let numbers =
        |of: &dyn Fn(&Epoch) -> Option<f64>| Arc::new(history.iter().map(of).collect::<Float64Array>()) as ArrayRef;
    let mut columns = vec![
        ("phase", tables::texts(history.iter().map(|epoch| Some(&epoch.phase)))),
        ("epoch", Arc::new(Int64Array::from_iter_values(history.iter().map(|epoch| epoch.epoch as i64)))),
        ("lr", numbers(&|epoch| Some(epoch.lr))),
        ("loss", numbers(&|epoch| Some(epoch.terms.iter().map(|term| term.1).sum()))),
    ];
    for (name, _) in history.iter().flat_map(|epoch| &epoch.terms) {
        if columns.iter().all(|column| column.0 != name) {
            columns.push((name, numbers(&|epoch| epoch.terms.iter().find(|term| term.0 == *name).map(|term| term.1))));
        }
    }
    tables::write(&folder.join(HISTORY), columns)
}
