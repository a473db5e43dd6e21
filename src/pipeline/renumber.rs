//! Giving the result of `cluster` the numbers of the output folder's earlier run. The cached result stays as it is.

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::Path;

use anyhow::Result;
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch};

use super::Stage;
use super::cluster::write_categories;
use super::files::{ASSIGNMENTS, CATEGORIES, CATEGORY_TABLE};
use crate::discover::lineage::{Changes, rename};
use crate::discover::{Categories, Category};
use crate::store::{Cache, Ingredients, Output, Step, read_json, tables, write_json};

/// `step` as it is to be published, and what has changed. That is None if no earlier run had any of its rows.
pub fn renumbered(step: Step, output: &Output, cache: &Cache) -> Result<(Step, Option<Changes>)> {
    let Some(earlier) = output.latest(Stage::Cluster.name(), ASSIGNMENTS) else { return Ok((step, None)) };
    let (earlier, now) = (
        tables::read(&earlier, &[&["id"], &["category"], &["is_new"]])?,
        tables::read(&step.file(ASSIGNMENTS), &[&[]])?,
    );
    let mut model: Categories = read_json(&step.file(CATEGORIES))?;
    let by_size = Vec::from_iter(model.categories.iter().map(|category| category.name.clone()));
    let place_of: HashMap<&str, usize> = by_size.iter().map(String::as_str).zip(0..).collect();
    let changes = follow(&earlier, &now, &place_of, &mut model.categories)?;
    if model.categories.iter().map(|category| &category.name).eq(&by_size) {
        return Ok((step, changes));
    }

    let write = |folder: &Path| {
        fs::create_dir(folder.join("model"))?;
        for name in step.record.files.keys().filter(|name| name.ends_with(".safetensors")) {
            fs::copy(step.file(name), folder.join(name))?;
        }
        let renamed = |cells: &ArrayRef| {
            tables::texts(cells.as_string::<i32>().iter().map(|cell| Some(&model.categories[place_of[cell?]].name)))
        };
        let columns =
            now.schema_ref().fields().iter().zip(now.columns()).map(|(field, cells)| match field.name().as_str() {
                name @ ("category" | "runner_up") => (name, renamed(cells)),
                name => (name, cells.clone()),
            });
        tables::write(&folder.join(ASSIGNMENTS), columns.collect())?;
        write_categories(&folder.join(CATEGORY_TABLE), &model.categories)?;
        write_json(&folder.join(CATEGORIES), &model)
    };
    let key = Ingredients::of("renumbering").value("files", &step.record.files).value("names", &model.categories);
    let mut renamed = Step::obtain(cache, key, false, write)?;
    // It stands for the same work.
    (renamed.record.ingredients, renamed.record.seconds) = (step.record.ingredients, step.record.seconds);
    renamed.computed = step.computed;
    Ok((renamed, changes))
}

/// Renames the `categories`, from two tables of assignments.
fn follow(
    earlier: &RecordBatch,
    now: &RecordBatch,
    place_of: &HashMap<&str, usize>,
    categories: &mut [Category],
) -> Result<Option<Changes>> {
    let (ids, later_ids) = (tables::as_text(&earlier["id"])?, tables::as_text(&now["id"])?);
    let [was, is] = [earlier, now].map(|table| table["category"].as_string::<i32>());
    let category_of: HashMap<&str, &str> = ids.iter().flatten().zip(was.iter().flatten()).collect();
    let passage = |(id, category): (&str, &str)| Some((*category_of.get(id)?, place_of[category]));
    let rows = Vec::from_iter(later_ids.iter().flatten().zip(is.iter().flatten()).filter_map(passage));
    let new = BTreeSet::from_iter(earlier["is_new"].as_boolean().values().set_indices().map(|row| was.value(row)));
    Ok((!rows.is_empty()).then(|| rename(categories, &new, &rows)))
}
