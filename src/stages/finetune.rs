//! The second stage: training, and every row's embedding under the trained model.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Result, ensure};
use arrow_array::{ArrayRef, Float64Array, Int64Array};

use super::backbones::{Data, Embeddings, Images, Model};
use super::context::Context;
use super::extract::{CLS, write_embeddings};
use super::model::{INPUT, Input, TRAINED_ABSENT, TRAINED_PROTOTYPES, TRIAL, save_prototypes};
use super::{sample, survey, trial};
use crate::config::Settings;
use crate::methods::{Epoch, Job, Trainer, registered};
use crate::store::{Ingredients, tables, write_json};

pub const EMBEDDINGS: &str = "embeddings.parquet";
pub const HISTORY: &str = "history.parquet";

pub fn ingredients(context: &Context, settings: &Settings) -> Ingredients {
    let keys = match registered(settings.finetune.method) {
        Some(method) => &["classes", "seed", "survey.absent", "finetune.", method.section()][..],
        None => &["finetune.method"],
    };
    let source = context.with_source("finetune");
    let source = if keys.len() > 1 { context.with_bits(source) } else { source };
    source.settings(settings, keys).code(env!("NEWKIND_FINETUNE_CODE"))
}

pub fn compute(context: &Context, force: bool, folder: &Path) -> Result<()> {
    let (settings, readable) = (&context.settings, context.readable()?);
    fs::create_dir(folder.join("model"))?;
    let (fit, precision) = (settings.extract.fit, settings.extract.precision.settled());
    write_json(
        &folder.join(INPUT),
        &if context.checkpoint.is_some() { Input::Images { fit, precision } } else { Input::Embeddings },
    )?;

    let Some(method) = registered(settings.finetune.method) else {
        fs::copy(context.out.join(CLS), folder.join(EMBEDDINGS))?;
        context.save_pretrained(folder)?;
        return write_history(folder, &[]);
    };
    let training =
        sample::choose(&context.out.join(CLS), &readable.labels, settings.finetune.images.settled(), settings.seed)?;
    let (labels, classes) = (survey::labels(context, &readable)?.select(&training), settings.classes.settled());
    ensure!(labels.labelled().count() > 0, "no labelled row could be read; mend them, or set finetune.method=none");
    ensure!(
        classes <= training.len(),
        "{} rows cannot train {classes} classes; raise finetune.images or cache.max_size",
        training.len()
    );
    let data = Data { context, readable: &readable.rows, training: &training };
    let trainer = Trainer { settings, cache: &context.cache, reporter: &*context.reporter, force };
    let trial = if settings.finetune.trial.settled() { trial::run(data, &labels, method, trainer)? } else { None };
    trial.iter().try_for_each(|trial| write_json(&folder.join(TRIAL), trial))?;
    let (model, trained): (Box<dyn Model>, _) = if trial.is_some_and(|trial| !trial.passed) {
        let pretrained = Embeddings::new(data, &labels)?;
        let untrained = pretrained.untrained(classes)?;
        (Box::new(pretrained), untrained)
    } else {
        let model: Box<dyn Model> = match context.checkpoint {
            Some(_) => Box::new(Images::new(data)),
            None => Box::new(Embeddings::new(data, &labels)?),
        };
        let trained = method.train(&Job { settings, labels: &labels, classes, backbone: &*model, trainer })?;
        (model, trained)
    };

    let path = folder.join(EMBEDDINGS);
    let mut table = tables::Writer::on_all_cores(&path);
    model.embed(&trained.tuned, &mut |rows, points| {
        let is_finite = points.is_finite() && trained.prototypes.is_finite();
        ensure!(is_finite, "the trained model's output is not finite; lower finetune.lr");
        write_embeddings(context, &mut table, rows, points)
    })?;
    table.finish()?;
    write_json(&folder.join(TRAINED_ABSENT), &trained.absent)?;
    model.save(&trained.tuned, folder)?;
    save_prototypes(&folder.join(TRAINED_PROTOTYPES), &trained.prototypes)?;
    write_history(folder, &trained.history)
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
