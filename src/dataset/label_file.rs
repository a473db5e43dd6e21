//! Joining a labels file to a source's rows.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use unicode_normalization::UnicodeNormalization;

use super::labels::folded;
use super::sheet::{self, Column, Sheet, is_named};
use super::{Dataset, Provenance, Truth};
use crate::config::{Columns, Source};
use crate::progress::Reporter;
use crate::store::tables;

const IN_FOLDER: [&str; 3] = ["metadata.csv", "metadata.jsonl", "metadata.parquet"];

/// The labels file that `source` names, or the one among a folder's `files`, unless labels are to come from folders.
pub fn find<'a>(source: &Source, files: impl Iterator<Item = &'a PathBuf>) -> Result<Option<PathBuf>> {
    if !source.labels.as_os_str().is_empty() {
        return Ok(Some(source.labels.clone()));
    }
    let is_metadata = |path: &&PathBuf| {
        IN_FOLDER.iter().any(|name| path.file_name().is_some_and(|own| own.eq_ignore_ascii_case(name)))
    };
    let found: Vec<&PathBuf> = files.filter(is_metadata).filter(|_| source.label_depth.given().is_none()).collect();
    match found[..] {
        [] => Ok(None),
        [only] if only.parent() == Some(&source.path) => Ok(Some(only.clone())),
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

/// A file's name as both sides would spell it: composed accents, forward slashes, and relative to `root`.
fn canonical(name: &str, root: &str) -> String {
    let name: String = name.trim().replace('\\', "/").nfc().collect();
    name.strip_prefix(root).unwrap_or(&name).trim_start_matches("./").into()
}

fn column<'a>(sheet: &'a Sheet, names: &[&str]) -> Option<&'a Column> {
    let named = |name: &&str| sheet.columns.iter().find(|(header, _)| !name.is_empty() && is_named(header, name));
    names.iter().find_map(named).map(|(_, cells)| cells)
}

/// Replaces the dataset's labels by those in `path`, and returns its `truth` column if it has one.
pub fn apply(dataset: &mut Dataset, path: &Path, source: &Source, reporter: &dyn Reporter) -> Result<Option<Truth>> {
    let Columns { id, label, truth, .. } = &source.columns;
    let keys = if *id == Columns::default().id { vec!["file_name", id] } else { vec![id, "file_name"] };
    let sheet = sheet::read(path, &keys)?;
    let headers: Vec<_> = sheet.columns.iter().map(|column| &column.0).collect();
    let missing = |what: &str, key: &str| {
        format!("it has no column `{what}`; rename one of {headers:?}, or name it in source.columns.{key}")
    };
    let names = column(&sheet, &keys).with_context(|| missing(keys[0], "id"))?;
    let labels = column(&sheet, &[label]).with_context(|| missing(label, "label"))?;
    let (truths, origins) = (column(&sheet, &[truth]), column(&sheet, &["origin"]));

    let (ids, root) = (tables::as_text(&dataset.ids)?, canonical(&format!("{}/", source.path.display()), ""));
    let exact: HashMap<String, usize> = ids.iter().flatten().map(|id| canonical(id, &root)).zip(0..).collect();
    // Windows and macOS ignore case, so a name that differs only in that still counts, unless two files share it.
    let mut caseless = HashMap::<String, Option<usize>>::new();
    for (name, &row) in &exact {
        caseless.entry(folded(name)).and_modify(|only| *only = None).or_insert(Some(row));
    }

    let (mut lines, mut unmatched) = (vec![None::<usize>; ids.iter().len()], Vec::new());
    for (line, name) in names.iter().enumerate().filter(|(line, name)| name.is_some() || labels[*line].is_some()) {
        let key = canonical(name.as_deref().unwrap_or_default(), &root);
        let Some(row) = exact.get(&key).copied().or_else(|| *caseless.get(&folded(&key))?) else {
            unmatched.push(format!("{key:?} (line {})", sheet.first_line + line));
            continue;
        };
        match (lines[row].and_then(|earlier| Some((earlier, labels[earlier].as_ref()?))), &labels[line]) {
            (Some((earlier, was)), Some(now)) if was.nfc().ne(now.nfc()) => {
                bail!(
                    "{key:?} is {was:?} on line {} but {now:?} on line {}; keep one",
                    sheet.first_line + earlier,
                    sheet.first_line + line
                )
            }
            (Some(_), _) => {}
            (None, _) => lines[row] = Some(line),
        }
    }
    let examples = unmatched[..unmatched.len().min(5)].join(", ");
    ensure!(!names.is_empty(), "it has no rows; fill it in, or remove it");
    ensure!(
        lines.iter().any(Option::is_some),
        "no row matches the source: it has {examples}, where the source has {:?}",
        ids.value(0)
    );
    if !unmatched.is_empty() {
        reporter.note(&format!(
            "rows of {} that match nothing in the source: {}, such as {examples}",
            path.display(),
            unmatched.len()
        ));
    }

    let by_row =
        |cells: &Column| lines.iter().map(|line| Some(cells[(*line)?].as_ref()?.nfc().collect())).collect::<Column>();
    dataset.labels = by_row(labels);
    let provenance = |origin: Option<String>| match origin.as_deref() {
        Some("moved") => Provenance::Moved,
        Some("guess") => Provenance::Guess,
        _ => Provenance::Original,
    };
    dataset.provenance =
        origins.map(|origins| by_row(origins).into_iter().map(provenance).collect()).unwrap_or_default();
    Ok(truths.map(|truths| Truth(by_row(truths).into())))
}
