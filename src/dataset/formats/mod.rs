//! Files of rows and columns, in every format that a source or a labels file may have, read as Arrow.

mod cells;
mod csv;
mod json;
mod numpy;
mod workbook;

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, RecordBatchReader, StructArray};
use arrow_ipc::reader::{FileReader, StreamReader};
use arrow_schema::{Field, Schema, SchemaRef};
use parquet::arrow::arrow_reader::RowSelection;

pub use cells::{is_named, is_untyped, untyped};
pub use csv::csv_cell;

use crate::store::tables;

const LARGEST_TEXT: u64 = 1 << 30;
/// The endings of the files that a folder of tables is made of.
pub const TABLE_ENDINGS: [&str; 6] = ["parquet", "parq", "pq", "arrow", "feather", "ipc"];

/// Columns, or fields inside them.
type Paths<'a> = &'a [&'a [&'a str]];

/// Parquet and Arrow are streamed, and the rest is held.
enum Stored {
    Parquet,
    Arrow,
    Held(RecordBatch),
}

pub struct TableFile {
    pub path: PathBuf,
    pub schema: SchemaRef,
    pub rows: usize,
    /// The line of the file that holds the first row.
    pub first_line: usize,
    stored: Stored,
}

pub fn ending_of(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn starts_with(path: &Path, signature: &[u8]) -> Result<bool> {
    let mut head = Vec::new();
    File::open(path)?.take(signature.len() as u64).read_to_end(&mut head)?;
    Ok(head == signature)
}

fn arrow(path: &Path) -> Result<Box<dyn RecordBatchReader>> {
    let file = BufReader::new(File::open(path)?);
    Ok(match starts_with(path, b"ARROW1")? {
        true => Box::new(FileReader::try_new(file, None)?),
        false => Box::new(StreamReader::try_new(file, None)?),
    })
}

fn text(path: &Path) -> Result<String> {
    let bytes = std::fs::read(path)?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "it is not UTF-8 text; save it again as \"CSV UTF-8\"");
    ensure!(!text.trim().is_empty(), "it is empty; fill it in, or remove it");
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Copies of some `rows` of the columns under `paths`.
fn select(batch: &RecordBatch, paths: Paths, rows: &[usize]) -> Result<RecordBatch> {
    let mut columns = Vec::new();
    for path in paths {
        let column = match (batch.schema_ref().column_with_name(path[0]), path.get(1)) {
            (Some((place, field)), None) => Some((field.clone(), tables::take(batch.column(place), rows)?)),
            (Some((place, _)), Some(&name)) => {
                match batch.column(place).as_struct_opt().and_then(|all| all.column_by_name(name)) {
                    Some(inner) => {
                        let column: ArrayRef =
                            Arc::new(StructArray::try_from(vec![(name, tables::take(inner, rows)?)])?);
                        Some((Field::new(path[0], column.data_type().clone(), true), column))
                    }
                    None => None,
                }
            }
            (None, _) => None,
        };
        columns.extend(column);
    }
    let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(Arc::new(Schema::new(fields)), columns, &options)?)
}

impl TableFile {
    /// In a text file or a workbook, the header is the first line that has one of the first `headers`, or of the next.
    pub fn open(path: &Path, headers: &[&[&str]]) -> Result<Self> {
        let new = |schema, rows, first_line, stored| Self { path: path.into(), schema, rows, first_line, stored };
        let ending = ending_of(path);
        if ["parquet", "parq", "pq"].contains(&&*ending) || starts_with(path, b"PAR1")? {
            let file = tables::open(path).context("it is not Parquet, or is damaged or cut short")?;
            let rows = file.metadata().file_metadata().num_rows() as usize;
            return Ok(new(file.schema().clone(), rows, 1, Stored::Parquet));
        }
        if TABLE_ENDINGS.contains(&&*ending) {
            let count = || -> Result<Self> {
                let batches = arrow(path)?;
                let schema = batches.schema();
                Ok(new(schema, batches.map(|batch| Ok(batch?.num_rows())).sum::<Result<_>>()?, 1, Stored::Arrow))
            };
            return count().context("it is not an Arrow file, or is damaged or cut short");
        }
        ensure!(ending.starts_with("np") || path.metadata()?.len() <= LARGEST_TEXT, "it is over the limit of 1 GB");
        let (columns, first_line) = match &*ending {
            "npy" => (numpy::array(path)?, 1),
            "npz" => (numpy::archive(path)?, 1),
            "xlsx" | "xlsm" | "xlsb" | "xls" | "ods" => workbook::read(path, headers)?,
            "json" | "jsonl" | "ndjson" => (json::read(&text(path)?)?, 1),
            "numbers" => bail!("it is in Numbers' own format; export it as CSV or for Excel"),
            "pt" | "pth" | "pkl" | "pickle" | "h5" | "hdf5" | "mat" | "safetensors" | "zip" | "gz" | "tar" => {
                bail!("newkind reads no .{ending} files; unpack it, or save it as Parquet or with numpy.save")
            }
            _ => csv::read(&text(path)?, headers)?,
        };
        ensure!(!columns.is_empty(), "it has no rows; fill it in, or remove it");
        let (fields, columns): (Vec<_>, _) = columns.into_iter().unzip();
        let batch = RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?;
        Ok(new(batch.schema(), batch.num_rows(), first_line, Stored::Held(batch)))
    }

    /// Visits the columns under `paths`, for `rows`, which ascend, at most `size` at a time.
    pub fn scan(
        &self,
        paths: Paths,
        rows: &[usize],
        size: usize,
        visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let failure = || format!("cannot read {}", self.path.display());
        let batches: Box<dyn Iterator<Item = _>> = match &self.stored {
            Stored::Parquet => {
                let selection = RowSelection::from_consecutive_ranges(rows.iter().map(|&row| row..row + 1), self.rows);
                let file = tables::project(tables::open(&self.path)?, paths).with_row_selection(selection);
                return file.with_batch_size(size).build()?.try_for_each(|batch| visit(batch.with_context(failure)?));
            }
            Stored::Arrow => Box::new(arrow(&self.path)?),
            Stored::Held(batch) => Box::new([Ok(batch.clone())].into_iter()),
        };
        let (mut start, mut rows) = (0, rows);
        for batch in batches {
            let (batch, here) = (batch.with_context(failure)?, rows);
            let (here, later) = here.split_at(here.partition_point(|&row| row < start + batch.num_rows()));
            for rows in here.chunks(size) {
                visit(select(&batch, paths, &Vec::from_iter(rows.iter().map(|row| row - start)))?)?;
            }
            (start, rows) = (start + batch.num_rows(), later);
        }
        Ok(())
    }

    /// The columns under `paths`, whole.
    pub fn read(&self, paths: Paths) -> Result<RecordBatch> {
        if let Stored::Parquet = self.stored {
            return tables::read(&self.path, paths);
        }
        let mut batches = vec![select(&RecordBatch::new_empty(self.schema.clone()), paths, &[])?];
        self.scan(paths, &Vec::from_iter(0..self.rows), 1 << 16, &mut |batch| {
            batches.push(batch);
            Ok(())
        })?;
        Ok(arrow_select::concat::concat_batches(batches[0].schema_ref(), &batches)?)
    }
}
