//! Parquet tables of images, in the Hugging Face layout, or of embeddings.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, StringArray};
use arrow_schema::Schema;

use super::cells::Cells;
use super::folder::relative_name;
use super::labels::{class_names, read_labels};
use super::{Dataset, Kind, Origin, Truth};
use crate::config::{Columns, Source};
use crate::store::{Cache, MARKER, tables};

/// The files of a folder that make up the source. Training on a test split by accident would spoil a score.
pub fn choose_files(source: &Source, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let of_a_run = source.path.join("cls.parquet");
    if source.path.join(MARKER).exists() && files.contains(&of_a_run) {
        return Ok(vec![of_a_run]);
    }
    let name = |path: &PathBuf| relative_name(path, &source.path);
    files.retain(|path| {
        [name(path).as_str(), &path.file_name().unwrap_or_default().to_string_lossy()]
            .iter()
            .any(|name| name.starts_with(&source.prefix))
    });
    ensure!(
        !files.is_empty(),
        "no Parquet file in {} starts with source.prefix, {:?}",
        source.path.display(),
        source.prefix
    );
    let split_of = |path| {
        name(path)
            .split(|c: char| !c.is_alphabetic())
            .find(|word| ["train", "test", "val", "validation"].contains(word))
            .map(String::from)
    };
    let splits: BTreeSet<String> = files.iter().filter_map(split_of).collect();
    ensure!(
        splits.len() < 2,
        "{} holds the splits {splits:?}; pick one, as with --set source.prefix=train",
        source.path.display()
    );
    Ok(files)
}

/// The column of this name, in any case if none is spelled exactly so.
fn find<'a>(schema: &'a Schema, name: &str) -> Option<&'a str> {
    let names = || schema.fields().iter().map(|field| field.name().as_str());
    names().find(|found| *found == name).or_else(|| names().find(|found| found.trim().eq_ignore_ascii_case(name)))
}

/// The small columns of one file.
struct Part {
    kind: Kind,
    content: String,
    ids: Option<ArrayRef>,
    paths: Option<StringArray>,
    labels: Vec<Option<String>>,
    truth: Option<Vec<Option<String>>>,
}

fn read_part(path: &Path, columns: &Columns) -> Result<Part> {
    let file = tables::open(path)?;
    let (schema, count) = (file.schema(), file.metadata().file_metadata().num_rows() as usize);
    let present: Vec<_> = schema.fields().iter().map(|field| field.name()).collect();
    let (defaults, Columns { id, image, embedding, label, truth }) = (Columns::default(), columns);
    for (name, default) in [
        (id, &defaults.id),
        (image, &defaults.image),
        (embedding, &defaults.embedding),
        (label, &defaults.label),
        (truth, &defaults.truth),
    ] {
        let is_fine = name == default || name.is_empty() || find(schema, name).is_some();
        ensure!(is_fine, "source.columns.{default} is {name:?}, but its columns are {present:?}");
    }
    let (kind, content) = match (find(schema, image), find(schema, embedding)) {
        (Some(image), found) if found.is_none() || *embedding == defaults.embedding => (Kind::Images, image),
        (_, Some(embedding)) => (Kind::Embeddings, embedding),
        _ => bail!(
            "it has no `image` or `embedding` column; name one of {present:?} in source.columns.image \
             or source.columns.embedding"
        ),
    };
    let [id, label, truth] = [id, label, truth].map(|name| find(schema, name));
    if let (None, Some(lookalike)) = (label, present.iter().find(|name| name.to_lowercase().contains("label"))) {
        ensure!(
            columns.label.is_empty(),
            "it has no `label` column, but has {lookalike:?}; set source.columns.label to that, \
             or to \"\" to read no labels"
        );
    }

    let wanted: Vec<[&str; 1]> = [id, label, truth].into_iter().flatten().map(|name| [name]).collect();
    let image_path = [content, "path"];
    let batch = tables::read(path, &wanted.iter().map(|name| &name[..]).chain([&image_path[..]]).collect::<Vec<_>>())?;
    let column = |name: Option<&str>| batch.column_by_name(name?);
    // A truth column of integers without names of its own is numbered like the labels.
    let names = |name: Option<&str>| class_names(schema, name?);
    let labels_of = |name, names: Option<Vec<String>>| {
        let labels = column(name).map(|column| read_labels(column, names.as_deref()));
        labels
            .transpose()
            .with_context(|| format!("its column {:?} cannot be read as class names", name.unwrap_or_default()))
    };
    let paths = column(Some(content)).and_then(|image| image.as_struct_opt()?.column_by_name("path"));
    Ok(Part {
        kind,
        content: content.into(),
        ids: column(id).cloned(),
        paths: paths.map(|paths| tables::as_text(paths)).transpose()?,
        labels: labels_of(label, names(label))?.unwrap_or_else(|| vec![None; count]),
        truth: labels_of(truth, names(truth).or_else(|| names(label)))?,
    })
}

/// The tables' own ids, or else the images' paths, or else `file:row`.
fn ids(parts: &[Part], files: &[PathBuf], root: &Path) -> Result<ArrayRef> {
    if let Some(ids) = parts.iter().map(|part| part.ids.as_deref()).collect::<Option<Vec<&dyn Array>>>() {
        return arrow_select::concat::concat(&ids).context("the files' id columns differ in type");
    }
    let paths: Vec<&str> = parts.iter().flat_map(|part| part.paths.iter().flatten()).flatten().collect();
    if paths.iter().collect::<HashSet<_>>().len() == parts.iter().map(|part| part.labels.len()).sum::<usize>() {
        return Ok(tables::texts(paths.into_iter().map(Some)));
    }

    let of_file = |(part, file): (&Part, &PathBuf)| {
        let name = relative_name(file, root);
        (0..part.labels.len()).map(move |row| Some(format!("{name}:{row}")))
    };
    Ok(tables::texts(parts.iter().zip(files).flat_map(of_file).collect::<Vec<_>>()))
}

pub fn open(source: &Source, files: Vec<PathBuf>, cache: &Cache) -> Result<(Dataset, Option<Truth>)> {
    let read =
        |path: &PathBuf| read_part(path, &source.columns).with_context(|| format!("cannot use {}", path.display()));
    let parts = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let (kind, content) = (parts[0].kind, parts[0].content.clone());
    if let Some(odd) = parts.iter().position(|part| part.content != content) {
        bail!(
            "{} has no column {content:?}, as {} has; name one file, or set source.prefix",
            files[odd].display(),
            files[0].display()
        );
    }
    let ids = ids(&parts, &files, &source.path)?;
    let truth = parts.iter().any(|part| part.truth.is_some()).then(|| {
        let of_part = |part: &Part| part.truth.clone().unwrap_or_else(|| vec![None; part.labels.len()]);
        Truth(parts.iter().flat_map(of_part).collect::<Vec<_>>().into())
    });
    let cells = Cells {
        kind,
        column: content,
        files: files.into_iter().zip(parts.iter().map(|part| part.labels.len())).collect(),
    };
    let digests = cells.digests(cache, &source.path)?;
    let labels = parts.into_iter().flat_map(|part| part.labels).collect();
    Ok((Dataset { kind, ids, labels, provenance: Vec::new(), digests, origin: Origin::Tables(cells) }, truth))
}
