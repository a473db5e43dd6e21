//! Gathering a finished run's tables and thumbnails for its page.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use rayon::prelude::*;
use serde::Serialize;
use serde_json::json;

use super::files::{ASSIGNMENTS, CLS, CONFUSION, EMBEDDINGS, HISTORY, METRICS, SKIPPED, read_classifier};
use super::source::Source;
use super::stage::{Earlier, Inputs};
use crate::config::{Fit, Protocol};
use crate::dataset::{Dataset, Kind, View};
use crate::discover::{Classifier, Points, under};
use crate::report::{self, Findings, THUMBNAIL};
use crate::store::tables::{self, Embeddings};
use crate::store::{Area, Digest, Ingredients, Series, read_json};
use crate::survey::Count;
use crate::tokens::{Feed, Pace, Tools};

#[derive(Serialize)]
pub struct Report<'a> {
    #[serde(flatten)]
    pub source: &'a Source,
    #[serde(flatten)]
    pub earlier: Earlier<'a>,
    #[serde(rename = "the source's name")]
    pub title: String,
    #[serde(rename = "split.protocol")]
    pub protocol: Protocol,
    #[serde(rename = "the estimate of the class count")]
    pub estimate: Option<Count>,
}

impl Inputs for Report<'_> {
    const CODE: &'static str = env!("NEWKIND_REPORT_CODE");

    fn compute(&self, tools: &Tools, _: bool, folder: &Path) -> Result<()> {
        let (out, dataset, readable) = (self.earlier.out, &self.source.dataset, self.source.readable(&self.earlier)?);
        let Classifier { metric, prototypes, categories, .. } = read_classifier(out)?;
        let table = tables::read(&out.join(ASSIGNMENTS), &[&["id"], &["category"], &["confidence"], &["is_outlier"]])?;
        let number_of: HashMap<&str, usize> =
            categories.categories.iter().map(|category| category.name.as_str()).zip(0..).collect();
        let assigned: Vec<usize> =
            table["category"].as_string::<i32>().iter().flatten().map(|name| number_of[name]).collect();
        let (ids, confidence) =
            (tables::as_text(&table["id"])?, table["confidence"].as_primitive::<Float32Type>().values());

        let pretrained = |rows: &[usize]| Embeddings(out.join(CLS)).read(rows);
        let mut findings = Findings::of_pretrained(pretrained, &readable.labels)?;
        let trained = |rows: &[usize]| Ok(under(metric.as_ref(), Embeddings(out.join(EMBEDDINGS)).read(rows)?));
        findings.add_trained(trained, &prototypes.main(), &assigned)?;
        let shown = if dataset.kind == Kind::Images {
            findings.worth_showing(&assigned, confidence, &readable.labels)
        } else {
            BTreeSet::new()
        };
        let pictures =
            thumbnails(dataset, tools, &shown.iter().map(|&place| readable.rows[place]).collect::<Vec<_>>())?;
        let outliers = table["is_outlier"].as_boolean().values().set_indices();
        let data = json!({
            "run": Digest::of_file(&out.join(ASSIGNMENTS))?.short(),
            "title": self.title,
            "noun": dataset.kind.noun(),
            "split": self.protocol,
            "count": self.estimate.map(|count| [count.low, count.high]),
            "categories": categories.categories,
            "ids": ids.iter().collect::<Vec<_>>(),
            "assigned": assigned,
            "confidence": confidence.iter().map(|value| (1000.0 * value).round() as i32).collect::<Vec<_>>(),
            "origins": readable.rows.iter().map(|&row| dataset.origin_of(row)).collect::<Vec<_>>(),
            "outliers": outliers.collect::<Vec<_>>(),
            "thumbnails": shown.into_iter().zip(pictures).collect::<std::collections::BTreeMap<_, _>>(),
            "findings": findings,
            "history": as_json(&out.join(HISTORY))?,
            "skipped": as_json(&out.join(SKIPPED))?,
            "confusion": as_json(&out.join(CONFUSION))?,
            "metrics": read_json::<serde_json::Value>(&out.join(METRICS))?,
        });
        Ok(std::fs::write(folder.join("report.html"), report::page(&data))?)
    }
}

/// A small table as an object of columns of text.
fn as_json(path: &Path) -> Result<serde_json::Map<String, serde_json::Value>> {
    let table = tables::read(path, &[&[]])?;
    let column = |(field, cells): (&arrow_schema::FieldRef, &arrow_array::ArrayRef)| {
        Ok((field.name().clone(), tables::as_text(cells)?.iter().collect()))
    };
    table.schema().fields().iter().zip(table.columns()).map(column).collect()
}

/// Their pixels are cached, since decoding large photos would be most of a report's time.
fn thumbnails(dataset: &Dataset, tools: &Tools, rows: &[usize]) -> Result<Vec<Option<String>>> {
    let reporter = &*tools.reporter;
    let (images, key): (Vec<Digest>, _) = (
        rows.iter().map(|&row| dataset.digests[row]).collect(),
        Ingredients::of("thumbnails").value("size", THUMBNAIL).key(),
    );
    let mut series = Series::open(&tools.cache, Area::Features, key, 3 * THUMBNAIL * THUMBNAIL, &images, false)?;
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
