//! Joining a labels file to a source's rows.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use arrow_array::{Array, StringArray};
use unicode_normalization::UnicodeNormalization;

use super::columns::{self, FILE_NAMES, LABELS};
use super::file_names::{Index, Match};
use super::formats::{TableFile, ending_of};
use super::labels::{class_names, read_field};
use super::{Dataset, Provenance, Truth};
use crate::config::{Columns, Source};
use crate::progress::Reporter;
use crate::store::tables;

type Column = Vec<Option<String>>;

const IN_FOLDER: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];

/// The labels file among a folder's `files`, unless labels are to come from folders.
pub fn find<'a>(source: &Source, files: impl Iterator<Item = &'a PathBuf>) -> Result<Option<PathBuf>> {
    let is_metadata = |path: &&PathBuf| {
        IN_FOLDER.iter().any(|name| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let found: Vec<&PathBuf> = files.filter(is_metadata).filter(|_| source.label_depth.given().is_none()).collect();
    match found[..] {
        [] => Ok(None),
        [only] if only.parent() == Some(&source.path) => Ok(Some(only.clone())),
        _ if !source.labels.as_os_str().is_empty() => Ok(None),
        [only] => bail!(
            "{} labels only a part of the source; give its folder as the source, or set \
             source.label_depth to read labels from folder names",
            only.display()
        ),
        [first, second, ..] => {
            bail!("there are two labels files, {} and {}; pick one with --labels", first.display(), second.display())
        }
    }
}

/// For each of the source's rows, its line among `names`. The lines that match nothing are described.
fn join(
    names: &StringArray,
    labels: &Column,
    index: &Index,
    rows: usize,
    first: usize,
) -> Result<(Vec<Option<usize>>, Vec<String>)> {
    let (mut lines, mut unmatched) = (vec![None::<(usize, bool)>; rows], Vec::new());
    let name = |line: usize| if names.is_valid(line) { names.value(line).trim() } else { "" };
    let find = |line| Ok((line, index.find(name(line)).with_context(|| format!("line {}", first + line))?));
    let filled = (0..names.len()).filter(|&line| !name(line).is_empty() || labels[line].is_some());
    let mut found = filled.map(find).collect::<Result<Vec<(usize, Option<Match>)>>>()?;
    // A row's own id comes before whatever else ends as it does.
    found.sort_by_key(|(_, found)| found.is_none_or(|(_, is_exact)| !is_exact));
    for (line, found) in found {
        let is_outranked = |&(row, is_exact): &Match| !is_exact && lines[row].is_some_and(|(_, was_exact)| was_exact);
        let Some((row, is_exact)) = found.filter(|found| !is_outranked(found) || !name(line).contains(['/', '\\']))
        else {
            unmatched.push(format!("{:?} (line {})", name(line), first + line));
            continue;
        };
        match (lines[row].and_then(|(earlier, _)| Some((earlier, labels[earlier].as_ref()?))), &labels[line]) {
            (Some((earlier, was)), Some(now)) if was.nfc().ne(now.nfc()) => {
                bail!(
                    "{:?} is {was:?} on line {} but {now:?} on line {}; keep one",
                    name(line),
                    first + earlier,
                    first + line
                )
            }
            (Some(_), _) => {}
            (None, _) => lines[row] = Some((line, is_exact)),
        }
    }
    Ok((lines.into_iter().map(|found| found.map(|(line, _)| line)).collect(), unmatched))
}

/// For each of the source's rows, its line in the file: by the first of the columns `keys` that matches any.
fn lines_of(
    file: &TableFile,
    keys: &[&str],
    labels: &Column,
    dataset: &Dataset,
    root: &Path,
    reporter: &dyn Reporter,
) -> Result<Vec<Option<usize>>> {
    let ids = tables::as_text(&dataset.ids)?;
    let (index, mut examples) = (Index::new(&ids, root), None);
    for key in keys {
        let names = tables::as_text(file.read(&[&[key]])?.column(0))?;
        let (lines, unmatched) = join(&names, labels, &index, ids.len(), file.first_line)?;
        let some = unmatched[..unmatched.len().min(5)].join(", ");
        if lines.iter().any(Option::is_some) {
            if !unmatched.is_empty() {
                let (path, count) = (file.path.display(), unmatched.len());
                reporter.note(&format!("rows of {path} that match nothing in the source: {count}, such as {some}"));
            }
            return Ok(lines);
        }
        examples.get_or_insert(some);
    }
    bail!("no row matches the source: it has {}, where the source has {:?}", examples.unwrap_or_default(), ids.value(0))
}

/// Replaces the dataset's labels by those in `path`, and returns its `truth` column if it has one.
pub fn apply(dataset: &mut Dataset, path: &Path, source: &Source, reporter: &dyn Reporter) -> Result<Option<Truth>> {
    let Columns { id, label, truth, .. } = &source.columns;
    let first = if *id == Columns::default().id { [FILE_NAMES[0], id] } else { [id, FILE_NAMES[0]] };
    let keys = [&first[..], &FILE_NAMES[1..], &["image"]].concat();
    let file = TableFile::open(path, &[&first, &[label], &keys])?;
    let (schema, listed) = (&*file.schema, columns::listed(&file.schema));
    let is_plain = |name: &&str| schema.field_with_name(name).is_ok_and(|field| !field.data_type().is_nested());
    let keys = Vec::from_iter(
        keys.iter().filter_map(|name| columns::find(schema, name)).chain(columns::index(schema)).filter(is_plain),
    );
    let is_by_place = keys.is_empty() && ending_of(path).starts_with("np");
    ensure!(
        !keys.is_empty() || is_by_place,
        "it has no header with the column `{}`; rename one of {listed}, or name it in source.columns.id",
        first[0]
    );
    let label = columns::label(schema, if label.is_empty() { LABELS[0] } else { label })?.with_context(|| {
        format!("it has no column `label`; rename one of {listed}, or name it in source.columns.label")
    })?;
    ensure!(file.rows > 0, "it has no rows; fill it in, or remove it");
    let cells = |name: &str| {
        let names = class_names(schema, name).or_else(|| class_names(schema, label));
        read_field(schema.field_with_name(name)?, file.read(&[&[name]])?.column(0), names.as_deref())
    };
    let (labels, rows) = (cells(label)?, dataset.labels.len());
    ensure!(!is_by_place || file.rows == rows, "it has {} labels, and the source has {rows} rows", file.rows);
    let lines = match is_by_place {
        true => (0..rows).map(Some).collect(),
        false => lines_of(&file, &keys, &labels, dataset, &source.path, reporter)?,
    };
    let by_row =
        |cells: Column| Column::from_iter(lines.iter().map(|line| Some(cells[(*line)?].as_ref()?.nfc().collect())));
    let optional = |name: &str| columns::find(schema, name).map(|name| cells(name).map(by_row)).transpose();

    let provenance = |origin: Option<String>| match origin.as_deref() {
        Some("moved") => Provenance::Moved,
        Some("guess") => Provenance::Guess,
        _ => Provenance::Original,
    };
    let origins = optional("origin").unwrap_or_default();
    let is_origin = |origin: &String| ["original", "moved", "guess"].contains(&origin.as_str());
    let is_ours = origins.as_ref().is_some_and(|origins| origins.iter().flatten().all(is_origin))
        || columns::find(schema, "is_new").is_some();
    dataset.provenance = origins.unwrap_or_default().into_iter().map(provenance).collect();
    let own = std::mem::replace(&mut dataset.labels, by_row(labels));
    if is_ours {
        // A class that is called -1 or NA is no missing number.
        let written = tables::as_text(file.read(&[&[label]])?.column(0))?;
        let is_as_written = |row: &usize| {
            lines[*row].is_some_and(|line| written.is_valid(line) && own[*row].as_deref() == Some(written.value(line)))
        };
        (0..rows).filter(is_as_written).for_each(|row| dataset.labels[row] = own[row].clone());
    }
    // The folders that a labels file beside them describes are seldom classes.
    if path == source.labels {
        keep_unmentioned(dataset, own, &lines, is_ours, reporter);
    }
    Ok(optional(truth)?.map(|truths| Truth(truths.into())))
}

/// Deals with the rows that have a label of their `own` and no line. They keep it if the file is one that newkind made
/// from such labels, and otherwise are named.
fn keep_unmentioned(
    dataset: &mut Dataset,
    own: Column,
    lines: &[Option<usize>],
    is_ours: bool,
    reporter: &dyn Reporter,
) {
    let left = Vec::from_iter((0..own.len()).filter(|&row| lines[row].is_none() && own[row].is_some()));
    let Some(&first) = left.first() else { return };
    let is_original = |row: &usize| {
        dataset.labels[*row].is_some()
            && dataset.provenance.get(*row).is_none_or(|origin| *origin == Provenance::Original)
    };
    let originals = Vec::from_iter((0..own.len()).filter(is_original));
    // A person may have corrected some. Were the folders dates or sites, hardly any would agree.
    let is_made_from_them =
        is_ours && 2 * originals.iter().filter(|&&row| own[row] == dataset.labels[row]).count() >= originals.len();
    let (count, example) = (left.len(), dataset.id(first));
    if is_made_from_them {
        left.into_iter().for_each(|row| dataset.labels[row] = own[row].clone());
        reporter.note(&format!(
            "rows that the labels file does not mention keep their own labels: {count}, such as {example:?}"
        ));
    } else {
        let classes = std::collections::BTreeSet::from_iter(left.iter().flat_map(|&row| &own[row]));
        reporter.note(&format!(
            "rows that the labels file does not mention count as unlabelled: {count}, such as {example:?}, although the \
             source has them under {:?}",
            Vec::from_iter(classes.into_iter().take(5))
        ));
    }
}
