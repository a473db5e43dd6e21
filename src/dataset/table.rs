//! Tables of images, in the Hugging Face layout, or of embeddings.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_schema::Schema;
use percent_encoding::percent_decode_str;

use super::cells::Cells;
use super::columns::{self, FILE_NAMES, LABELS, Payload};
use super::folder::relative_name;
use super::formats::{TableFile, ending_of, untyped};
use super::labels::{class_names, read_field};
use super::parts::{check_one_split, is_chosen};
use super::{Dataset, Origin, Truth};
use crate::config::Source;
use crate::progress::Reporter;
use crate::store::{Cache, MARKER, tables};

/// The files of a folder that make up the source.
pub fn choose_files(source: &Source, mut files: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
    let of_a_run = source.path.join("cls.parquet");
    if source.path.join(MARKER).exists() && files.contains(&of_a_run) {
        return Ok(vec![of_a_run]);
    }
    // Hugging Face keeps what it has mapped from a table beside it, and a table in two formats is still one table.
    let is_parquet = |path: &PathBuf| ending_of(path).starts_with('p');
    let has_parquet = files.iter().any(is_parquet);
    let is_mapped = |path: &PathBuf| path.file_name().is_some_and(|name| name.to_string_lossy().starts_with("cache-"));
    files.retain(|path| is_parquet(path) || !(has_parquet || is_mapped(path)));
    files.retain(|path| is_chosen(&relative_name(path, &source.path), &source.prefix));
    ensure!(!files.is_empty(), "no table in {} matches source.prefix, {:?}", source.path.display(), source.prefix);
    let names = Vec::from_iter(files.iter().map(|path| relative_name(path, &source.path)));
    check_one_split(source, names.iter().map(String::as_str), "").map(|()| files)
}

/// The small columns of one file.
struct Part {
    file: TableFile,
    payload: Payload,
    own_ids: Option<ArrayRef>,
    /// What may stand for those: the images' paths, a column of files' names, and pandas's index.
    other_ids: [Option<ArrayRef>; 3],
    label_column: Option<String>,
    labels: Vec<Option<String>>,
    truth: Option<Vec<Option<String>>>,
}

/// The values that folders such as `label=cat/` give to all the rows of the file of this `name`.
fn partitions(name: &str) -> Vec<(&str, Option<String>)> {
    let folders = name.rsplit('/').skip(1).filter_map(|folder| folder.split_once('='));
    let value =
        |text| (text != "__HIVE_DEFAULT_PARTITION__").then(|| percent_decode_str(text).decode_utf8_lossy().into());
    folders.map(|(column, text)| (column, value(text))).collect()
}

fn read_part(path: &Path, source: &Source) -> Result<Part> {
    let (asked, name) = (&source.columns, relative_name(path, &source.path));
    let file = TableFile::open(path, &[&[&asked.id, &asked.label, "embedding", "image"]])?;
    let mut constant = partitions(&name);
    constant.retain(|(column, _)| file.schema.index_of(column).is_err());
    let constant =
        Vec::from_iter(constant.into_iter().map(|(column, value)| untyped(column, vec![value.as_ref(); file.rows])));
    let fields = file.schema.fields().iter().map(|field| (**field).clone()).chain(constant.iter().map(|c| c.0.clone()));
    let schema = &Schema::new(Vec::from_iter(fields)).with_metadata(file.schema.metadata().clone());

    let payload = columns::payload(schema, asked)?;
    let (id, truth) = (columns::asked(schema, &asked.id, "id")?, columns::asked(schema, &asked.truth, "truth")?);
    // A labels file takes the place of a column that cannot be told.
    let label = columns::label(schema, &asked.label)
        .or_else(|error| if source.labels.as_os_str().is_empty() { Err(error) } else { Ok(None) })?;
    let (file_name, index) = (FILE_NAMES.iter().find_map(|name| columns::find(schema, name)), columns::index(schema));
    let wanted: HashSet<[&str; 1]> =
        [id, label, truth, file_name, index].into_iter().flatten().map(|name| [name]).collect();
    let image_path = [payload.columns[0].as_str(), "path"];
    let batch = file.read(&Vec::from_iter(wanted.iter().map(|name| &name[..]).chain([&image_path[..]])))?;
    let column = |name: Option<&str>| {
        let of_folder =
            || constant.iter().find(|(field, _)| Some(field.name().as_str()) == name).map(|column| &column.1);
        batch.column_by_name(name?).or_else(of_folder).cloned()
    };
    // A truth column of integers without names of its own is numbered like the labels.
    let names = |name: Option<&str>| class_names(schema, name?);
    let labels_of = |name: Option<&str>, names: Option<Vec<String>>| {
        let read =
            |(name, column): (&str, ArrayRef)| read_field(schema.field_with_name(name)?, &column, names.as_deref());
        name.zip(column(name)).map(read).transpose()
    };
    let paths = column(Some(image_path[0])).and_then(|image| image.as_struct_opt()?.column_by_name("path").cloned());
    Ok(Part {
        own_ids: column(id),
        other_ids: [
            paths
                .map(|paths| Ok::<ArrayRef, anyhow::Error>(std::sync::Arc::new(tables::as_text(&paths)?)))
                .transpose()?,
            column(file_name),
            column(index),
        ],
        label_column: label.map(String::from),
        labels: labels_of(label, names(label))?.unwrap_or_else(|| vec![None; file.rows]),
        truth: labels_of(truth, names(truth).or_else(|| names(label)))?,
        payload,
        file,
    })
}

/// The tables' own ids, or else the first other column that tells all rows apart, or else `file:row`.
fn ids(parts: &[Part], root: &Path) -> Result<ArrayRef> {
    let joined = |of: &dyn Fn(&Part) -> Option<&dyn Array>| {
        Some(arrow_select::concat::concat(&parts.iter().map(of).collect::<Option<Vec<_>>>()?))
    };
    if let Some(ids) = joined(&|part| part.own_ids.as_deref()) {
        return ids.context("the files' id columns differ in type");
    }
    let tells_apart = |ids: &ArrayRef| {
        tables::as_text(ids).is_ok_and(|ids| HashSet::<&str>::from_iter(ids.iter().flatten()).len() == ids.len())
    };
    let other = (0..3).filter_map(|which| joined(&|part| part.other_ids[which].as_deref())?.ok()).find(tells_apart);
    let of_file = |part: &Part| {
        let name = relative_name(&part.file.path, root);
        (0..part.file.rows).map(move |row| Some(format!("{name}:{row}")))
    };
    Ok(other.unwrap_or_else(|| tables::texts(parts.iter().flat_map(of_file).collect::<Vec<_>>())))
}

pub fn open(
    source: &Source,
    files: Vec<PathBuf>,
    cache: &Cache,
    reporter: &dyn Reporter,
) -> Result<(Dataset, Option<Truth>)> {
    let read = |path: &PathBuf| read_part(path, source).with_context(|| format!("cannot use {}", path.display()));
    let parts = files.iter().map(read).collect::<Result<Vec<_>>>()?;
    let payload = parts[0].payload.clone();
    if let Some(odd) = parts.iter().position(|part| part.payload != payload) {
        bail!(
            "{} does not have the columns of {}, such as {:?}; name one file, or set source.prefix",
            files[odd].display(),
            files[0].display(),
            payload.columns[0]
        );
    }
    if source.columns.label == LABELS[0] && source.labels.as_os_str().is_empty() {
        match parts.iter().find_map(|part| part.label_column.as_ref()) {
            Some(name) if name.eq_ignore_ascii_case(LABELS[0]) => {}
            Some(name) => reporter.note(&format!("taking the labels from the column {name:?}")),
            None => reporter.note(&format!(
                "none of the columns {} is taken for labels; name one in source.columns.label, or give --labels",
                columns::listed(&parts[0].file.schema)
            )),
        }
    }
    let ids = ids(&parts, &source.path)?;
    let truth = parts.iter().any(|part| part.truth.is_some()).then(|| {
        let of_part = |part: &Part| part.truth.clone().unwrap_or_else(|| vec![None; part.labels.len()]);
        Truth(parts.iter().flat_map(of_part).collect::<Vec<_>>().into())
    });
    let (files, labels): (_, Vec<_>) = parts.into_iter().map(|part| (part.file, part.labels)).unzip();
    let (kind, cells) = (payload.kind, Cells { payload, files });
    let digests = cells.digests(cache, &source.path)?;
    Ok((
        Dataset { kind, ids, labels: labels.concat(), provenance: Vec::new(), digests, origin: Origin::Tables(cells) },
        truth,
    ))
}
