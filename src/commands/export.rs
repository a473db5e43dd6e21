//! A finished run's categories as a CSV file or as folders. Nothing that exists is ever moved, changed or replaced.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Serialize;

use crate::config::{Auto, LabelDepth, Split};
use crate::dataset::{Dataset, Kind, csv_cell};
use crate::pipeline::Stage;
use crate::pipeline::files::{ASSIGNMENTS, DIGESTS, SKIPPED, finished_run};
use crate::plan::Settings;
use crate::progress::Reporter;
use crate::store::{Cache, MARKER, State, tables};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExportAs {
    Csv,
    /// A folder for each category, of symbolic links to the source's files.
    Links,
    Copies,
}

#[derive(Clone, Debug, Serialize)]
pub struct Exported {
    pub out: PathBuf,
    pub rows: usize,
}

pub fn export(run: &Path, form: ExportAs, out: &Path, cache: &Cache, reporter: &dyn Reporter) -> Result<Exported> {
    finished_run(run, cache)?;
    let is_empty_folder = form != ExportAs::Csv && fs::read_dir(out).is_ok_and(|mut files| files.next().is_none());
    ensure!(
        out.symlink_metadata().is_err() || is_empty_folder,
        "{} exists, and an export replaces nothing; choose another name",
        out.display()
    );
    let rows = match form {
        ExportAs::Csv => write_csv(run, out),
        _ => write_folders(run, form, out, cache, reporter),
    };
    Ok(Exported { out: out.into(), rows: rows.with_context(|| format!("cannot export to {}", out.display()))? })
}

fn write_csv(run: &Path, out: &Path) -> Result<usize> {
    let names = ["id", "label", "category", "is_new", "confidence"];
    let table =
        tables::read(&run.join(ASSIGNMENTS), &[&["id"], &["label"], &["category"], &["is_new"], &["confidence"]])?;
    let columns = names.iter().map(|name| tables::as_text(&table[name])).collect::<Result<Vec<_>>>()?;
    let mut file = BufWriter::new(File::create_new(out)?);
    // Without the byte-order mark, Excel misreads accents.
    writeln!(file, "\u{feff}{}", names.join(","))?;
    for row in 0..table.num_rows() {
        writeln!(file, "{}", columns.iter().map(|column| csv_cell(column.value(row))).collect::<Vec<_>>().join(","))?;
    }
    file.flush()?;
    Ok(table.num_rows())
}

/// `name` as one visible part of a path on any system, which differs, even ignoring case, from all in `taken`.
fn file_name(name: &str, taken: &mut HashSet<String>) -> String {
    let safe = name.replace(|c: char| c.is_control() || "/\\:*?\"<>|".contains(c), "_");
    let safe = safe.trim_matches(['.', ' ']);
    let (stem, ending) = safe
        .rsplit_once('.')
        .filter(|(_, ending)| ending.len() <= 5)
        .map_or((safe, String::new()), |(stem, ending)| (stem, format!(".{ending}")));
    let stem = if stem.is_empty() { "_" } else { &stem[..stem.floor_char_boundary(200)] };
    let numbers = std::iter::once(String::new()).chain((2..).map(|number| format!("-{number}")));
    numbers
        .map(|number| format!("{stem}{number}{ending}"))
        .find(|name| taken.insert(name.to_lowercase()))
        .expect("the numbers never end")
}

fn write_folders(run: &Path, form: ExportAs, out: &Path, cache: &Cache, reporter: &dyn Reporter) -> Result<usize> {
    let mut source = Settings::of_run(run)?.source;
    (source.label_depth, source.labels) = (Auto::Is(LabelDepth::Level(0)), PathBuf::new());
    source.columns.label.clear();
    let (dataset, _) = Dataset::open(&mut source, &Split::default(), cache, reporter)?;
    ensure!(dataset.kind == Kind::Images, "the run's source holds embeddings, which have no files; use --csv");
    ensure!(
        form == ExportAs::Copies || dataset.file(0).is_some(),
        "the images are inside a table, so there is nothing to link to; add --copy"
    );
    let table = tables::read(&run.join(ASSIGNMENTS), &[&["id"], &["category"]])?;
    let (ids, categories, listed) =
        (tables::as_text(&table["id"])?, tables::as_text(&table["category"])?, tables::as_text(&dataset.ids)?);
    let category_of: HashMap<&str, &str> = ids.iter().flatten().zip(categories.iter().flatten()).collect();
    let rows: Vec<usize> =
        (0..dataset.labels.len()).filter(|&row| category_of.contains_key(listed.value(row))).collect();
    ensure!(
        rows.len() == category_of.len(),
        "{} of the run's images have left the source; run it again first",
        category_of.len() - rows.len()
    );
    check_unchanged(run, &dataset, &rows)?;

    fs::create_dir_all(out.join(MARKER))?;
    let (mut folders, mut folder_names) = (HashMap::<&str, (PathBuf, HashSet<String>)>::new(), HashSet::new());
    let mut place = |row: usize, ending: Option<&str>| -> Result<PathBuf> {
        let (id, category) = (listed.value(row), category_of[listed.value(row)]);
        let (folder, taken) = folders
            .entry(category)
            .or_insert_with(|| (out.join(file_name(category, &mut folder_names)), HashSet::new()));
        fs::create_dir_all(&folder)?;
        let name = id.rsplit('/').next().unwrap_or(id);
        let ending = ending.filter(|_| image::ImageFormat::from_path(name).is_err());
        reporter.advance(1);
        Ok(folder.join(file_name(&ending.map_or(name.into(), |ending| format!("{name}.{ending}")), taken)))
    };
    reporter.begin("export", 0, rows.len());
    match form {
        ExportAs::Copies => dataset.read(&rows, |row, content| {
            let bytes = content.map_err(anyhow::Error::msg)?;
            let ending = image::guess_format(&bytes).ok().map(|format| format.extensions_str()[0]);
            Ok(File::create_new(place(row, ending)?)?.write_all(&bytes)?)
        })?,
        _ => rows
            .iter()
            .try_for_each(|&row| link(dataset.file(row).expect("a folder's rows are files"), &place(row, None)?))?,
    }
    reporter.end();
    Ok(rows.len())
}

/// Refuses `rows` of which one is no longer the image that the run saw.
fn check_unchanged(run: &Path, dataset: &Dataset, rows: &[usize]) -> Result<()> {
    let (state, listed) = (State::read(run)?, tables::as_text(&dataset.ids)?);
    let extract = state.stages.get(Stage::Extract.name()).context("the run has no record of its images")?;
    if !extract.files.contains_key(DIGESTS) {
        // Such a run has one digest for all its images, the skipped ones included.
        let skipped = tables::as_text(&tables::read(&run.join(SKIPPED), &[&["id"]])?["id"])?;
        let skipped: HashSet<&str> = skipped.iter().flatten().collect();
        let mut seen = dataset.all_rows();
        seen.retain(|row| rows.binary_search(row).is_ok() || skipped.contains(listed.value(*row)));
        let is_same = extract.ingredients.digest("the images") == Some(dataset.digest_of(&seen)?);
        ensure!(is_same, "some of the run's images have changed since it saw them; run it again first");
        return Ok(());
    }
    let table = tables::read(&run.join(DIGESTS), &[&["id"], &["blake3"]])?;
    let (ids, digests) = (tables::as_text(table.column(0))?, tables::as_text(table.column(1))?);
    let seen: HashMap<&str, &str> = ids.iter().flatten().zip(digests.iter().flatten()).collect();
    let has_changed =
        |row: &&usize| seen.get(listed.value(**row)) != Some(&dataset.digests[**row].to_string().as_str());
    match Vec::from_iter(rows.iter().filter(has_changed))[..] {
        [] => Ok(()),
        ref changed => bail!(
            "{} of the run's images have changed since it saw them, such as {:?}; run it again first",
            changed.len(),
            listed.value(*changed[0])
        ),
    }
}

fn link(original: &Path, link: &Path) -> Result<()> {
    #[cfg(unix)]
    use std::os::unix::fs::symlink;
    #[cfg(windows)]
    use std::os::windows::fs::symlink_file as symlink;
    symlink(original, link).context("cannot make a link there; add --copy")
}
