//! Which of a table's columns holds what.

use std::collections::BTreeMap;

use anyhow::{Result, bail, ensure};
use arrow_schema::{DataType, Schema};

use super::Kind;
use super::formats::{is_named, is_untyped};
use crate::config::Columns;

/// What people call the column of files' names, the labels and the embeddings, the likeliest first.
pub const FILE_NAMES: [&str; 7] = ["file_name", "file_path", "image_path", "path", "file", "image_id", "image_name"];
pub const LABELS: [&str; 6] = ["label", "labels", "class", "class_name", "category", "target"];
const EMBEDDINGS: [&str; 7] = ["embedding", "embeddings", "features", "feature", "vector", "vectors", "emb"];

/// Where a table keeps its images or embeddings: in one column, or in one for each dimension.
#[derive(Clone, PartialEq)]
pub struct Payload {
    pub kind: Kind,
    pub columns: Vec<String>,
}

pub fn names(schema: &Schema) -> Vec<&str> {
    schema.fields().iter().map(|field| field.name().as_str()).collect()
}

/// The first few, for a message.
pub fn listed(schema: &Schema) -> String {
    let names = names(schema);
    format!("{:?}{}", &names[..names.len().min(12)], if names.len() > 12 { " and more" } else { "" })
}

/// The column of this name, or else one that differs only in case, spaces or punctuation.
pub fn find<'a>(schema: &'a Schema, name: &str) -> Option<&'a str> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    names().find(|found| *found == name && !name.is_empty()).or_else(|| names().find(|found| is_named(found, name)))
}

/// As [`find`], but one that is asked for by another name than the `usual` must be there.
pub fn asked<'a>(schema: &'a Schema, name: &str, usual: &str) -> Result<Option<&'a str>> {
    let (found, is_optional) = (find(schema, name), ["", usual, Columns::AUTO].contains(&name));
    ensure!(
        found.is_some() || is_optional,
        "source.columns.{usual} is {name:?}, but its columns are {}",
        listed(schema)
    );
    Ok(found)
}

/// The column that pandas wrote its index to.
pub fn index(schema: &Schema) -> Option<&str> {
    let named = || {
        let pandas: serde_json::Value = serde_json::from_str(schema.metadata().get("pandas")?).ok()?;
        let [only] = &pandas["index_columns"].as_array()?[..] else { return None };
        find(schema, only.as_str()?)
    };
    named().or(find(schema, "__index_level_0__")).or(names(schema).first().copied().filter(|name| name.is_empty()))
}

/// The column of labels. Without one of the `name` that is asked for, the only one with a usual name.
pub fn label<'a>(schema: &'a Schema, name: &str) -> Result<Option<&'a str>> {
    let found = asked(schema, name, LABELS[0])?;
    if found.is_some() || name.is_empty() {
        return Ok(found);
    }
    // Beside `is_new`, a category is a model's guess.
    let is_guess = |column: &str| column == "category" && find(schema, "is_new").is_some();
    let is_usual = |column: &str| LABELS.iter().any(|usual| is_named(column, usual));
    let is_likely = |column: &&str| !is_guess(column) && (is_usual(column) || column.to_lowercase().contains("label"));
    match Vec::from_iter(names(schema).into_iter().filter(is_likely))[..] {
        [] => Ok(None),
        [only] if is_usual(only) => Ok(Some(only)),
        ref likely => bail!(
            "it has no `label` column, but has {likely:?}; set source.columns.label to the one that is meant, or to \"\" \
             to read no labels"
        ),
    }
}

/// The most columns of numbers that share a stem and count up from 0 or 1, as `dim_0`, `dim_1` and so on do.
fn dimensions(schema: &Schema, wanted: Option<&str>) -> Option<Vec<String>> {
    let mut families = BTreeMap::<&str, BTreeMap<usize, String>>::new();
    for field in schema.fields().iter().filter(|field| field.data_type().is_numeric() || is_untyped(field)) {
        let (name, stem) = (field.name(), field.name().trim_end_matches(|c: char| c.is_ascii_digit()));
        if let (Ok(number), true) = (name[stem.len()..].parse(), wanted.is_none_or(|wanted| is_named(stem, wanted))) {
            families.entry(stem).or_default().insert(number, name.clone());
        }
    }
    // Two such columns are a box's corners more often than an embedding.
    let counts_up = |family: &BTreeMap<usize, String>| {
        family.len() > 2 && family.keys().last().is_some_and(|&last| last <= family.len())
    };
    families.into_values().filter(counts_up).max_by_key(BTreeMap::len).map(|family| family.into_values().collect())
}

/// Of a table with both, the images, unless only the embeddings are asked for.
pub fn payload(schema: &Schema, columns: &Columns) -> Result<Payload> {
    let (image, embedding) = (columns.image.as_str(), columns.embedding.as_str());
    let one = |name: &str| vec![name.to_string()];
    let images = asked(schema, if image == Columns::AUTO { "image" } else { image }, "image")?.map(one);
    let embeddings = match embedding {
        "" => None,
        Columns::AUTO | "embedding" => {
            let may_hold = |name: &&str| {
                schema.field_with_name(name).is_ok_and(|field| {
                    is_named(name, "embedding") || field.data_type().is_nested() || *field.data_type() == DataType::Utf8
                })
            };
            let named = EMBEDDINGS.iter().filter_map(|name| find(schema, name)).find(may_hold);
            named.map(one).or_else(|| dimensions(schema, None))
        }
        name => match dimensions(schema, Some(name)).filter(|_| find(schema, name).is_none()) {
            Some(family) => Some(family),
            None => asked(schema, name, "embedding")?.map(one),
        },
    };
    let wants_embeddings = embedding != Columns::AUTO && (image == Columns::AUTO || embedding != "embedding");
    match (images, embeddings) {
        (Some(columns), found) if found.is_none() || !wants_embeddings => Ok(Payload { kind: Kind::Images, columns }),
        (_, Some(columns)) => Ok(Payload { kind: Kind::Embeddings, columns }),
        _ => bail!(
            "it has no `image` or `embedding` column; name one of {} in source.columns.image or \
             source.columns.embedding, or if it labels a folder, give it as --labels",
            listed(schema)
        ),
    }
}
