//! Gathering a finished run's tables and thumbnails for its page.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use rayon::prelude::*;
use serde_json::json;

use super::cluster::ASSIGNMENTS;
use super::context::Context;
use super::evaluate::{CONFUSION, METRICS};
use super::extract::{CLS, SKIPPED};
use super::finetune::{EMBEDDINGS, HISTORY};
use super::model::{CATEGORIES, Categories, METRIC, PROTOTYPES, load_metric, load_prototypes, under};
use super::{Stage, published};
use crate::config::Fit;
use crate::dataset::View;
use crate::report::{self, Findings, THUMBNAIL};
use crate::store::{Area, Digest, Ingredients, Series, State, read_json, tables};
use crate::tokens::{Feed, Pace};

pub const REPORT: &str = "report.html";

pub fn ingredients(context: &Context, state: &State) -> Ingredients {
    let tables = [
        published(state, Stage::Extract, &[CLS, SKIPPED]),
        published(state, Stage::Finetune, &[EMBEDDINGS, HISTORY]),
        published(state, Stage::Cluster, &[ASSIGNMENTS, CATEGORIES, PROTOTYPES]),
        published(state, Stage::Evaluate, &[METRICS, CONFUSION]),
    ];
    (Ingredients::of("report").code(env!("NEWKIND_REPORT_CODE")).value("the source's name", title(context)))
        .settings(&context.settings, &["split.protocol"])
        .input("the results", Digest::of_value(&(tables, context.contents_digest)))
        .input("the labels' origins", Digest::of_value(&context.dataset.provenance))
}

fn title(context: &Context) -> String {
    context.settings.source.path.file_name().unwrap_or_default().to_string_lossy().into()
}

/// A small table as an object of columns of text.
fn as_json(path: &Path) -> Result<serde_json::Map<String, serde_json::Value>> {
    let table = tables::read(path, &[&[]])?;
    let column = |(field, cells): (&arrow_schema::FieldRef, &arrow_array::ArrayRef)| {
        Ok((field.name().clone(), tables::as_text(cells)?.iter().collect()))
    };
    table.schema().fields().iter().zip(table.columns()).map(column).collect()
}

pub fn compute(context: &Context, folder: &Path) -> Result<()> {
    let (out, dataset, readable) = (&context.out, &context.dataset, context.readable()?);
    let (Categories { categories, .. }, prototypes) = (Categories::read(out)?, load_prototypes(&out.join(PROTOTYPES))?);
    let table = tables::read(&out.join(ASSIGNMENTS), &[&["id"], &["category"], &["confidence"]])?;
    let number_of: HashMap<&str, usize> =
        categories.iter().map(|category| category.category.as_str()).zip(0..).collect();
    let assigned: Vec<usize> =
        table["category"].as_string::<i32>().iter().flatten().map(|name| number_of[name]).collect();
    let (ids, confidence) =
        (tables::as_text(&table["id"])?, table["confidence"].as_primitive::<Float32Type>().values());

    let pretrained = |rows: &[usize]| tables::read_embeddings(&out.join(CLS), rows);
    let (mut findings, metric) =
        (Findings::of_pretrained(pretrained, &readable.labels)?, load_metric(&out.join(METRIC))?);
    let trained = |rows: &[usize]| Ok(under(metric.as_ref(), tables::read_embeddings(&out.join(EMBEDDINGS), rows)?));
    findings.add_trained(trained, &prototypes, &assigned)?;
    let shown = if context.checkpoint.is_some() {
        findings.worth_showing(&assigned, confidence, &readable.labels)
    } else {
        BTreeSet::new()
    };
    let pictures = thumbnails(context, &shown.iter().map(|&place| readable.rows[place]).collect::<Vec<_>>())?;
    let origin =
        |&row: &usize| dataset.labels[row].as_ref().map(|_| dataset.provenance.get(row).copied().unwrap_or_default());
    let data = json!({
        "run": Digest::of_file(&out.join(ASSIGNMENTS))?.short(),
        "title": title(context),
        "noun": context.noun(),
        "split": context.settings.split.protocol,
        "categories": categories,
        "ids": ids.iter().collect::<Vec<_>>(),
        "assigned": assigned,
        "confidence": confidence.iter().map(|value| (1000.0 * value).round() as i32).collect::<Vec<_>>(),
        "origins": readable.rows.iter().map(origin).collect::<Vec<_>>(),
        "thumbnails": shown.into_iter().zip(pictures).collect::<std::collections::BTreeMap<_, _>>(),
        "findings": findings,
        "history": as_json(&out.join(HISTORY))?,
        "skipped": as_json(&out.join(SKIPPED))?,
        "confusion": as_json(&out.join(CONFUSION))?,
        "metrics": read_json::<serde_json::Value>(&out.join(METRICS))?,
    });
    Ok(std::fs::write(folder.join(REPORT), report::page(&data))?)
}

/// Their pixels are cached, since decoding large photos would be most of a report's time.
fn thumbnails(context: &Context, rows: &[usize]) -> Result<Vec<Option<String>>> {
    let (dataset, reporter) = (&context.dataset, &*context.reporter);
    let (images, key): (Vec<Digest>, _) = (
        rows.iter().map(|&row| dataset.digests[row]).collect(),
        Ingredients::of("thumbnails").value("size", THUMBNAIL).key(),
    );
    let mut series = Series::open(&context.cache, Area::Features, key, 3 * THUMBNAIL * THUMBNAIL, &images, false)?;
    let missing: Vec<usize> = rows.iter().copied().filter(|&row| series.get(dataset.digests[row]).is_none()).collect();
    reporter.begin("thumbnails", 0, missing.len());
    let feed =
        Feed { dataset, view: View { size: THUMBNAIL, fit: Fit::Crop, number: 0, seed: 0 }, pace: Pace::Cpu, reporter };
    feed.run(&missing, |rows, views| {
        rows.iter().zip(views).try_for_each(|(&row, view)| series.append(dataset.digests[row], &view.pixels))
    })?;
    series.save()?;
    reporter.end();
    images.par_iter().map(|&image| series.get(image).map(|pixels| report::thumbnail(pixels)).transpose()).collect()
}
