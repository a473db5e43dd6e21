//! Reading and writing Parquet tables.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{
    Array, ArrayRef, FixedSizeListArray, Float32Array, RecordBatch, RecordBatchReader, StringArray, UInt64Array,
};
use arrow_schema::{DataType, Field};
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use parquet::arrow::arrow_writer::{ArrowColumnChunk, ArrowColumnWriter, ArrowRowGroupWriterFactory, compute_leaves};
use parquet::arrow::{ArrowWriter, ProjectionMask};
use parquet::basic::Compression;
use parquet::file::metadata::KeyValue;
use parquet::file::properties::{EnabledStatistics, WriterProperties};
use parquet::file::writer::SerializedFileWriter;
use rayon::prelude::*;

use crate::kernels::Rows;

pub type Columns<'a> = Vec<(&'a str, ArrayRef)>;

/// Values to a row group of embeddings, which bounds the memory that writing takes.
pub const GROUP_VALUES: usize = 1 << 22;
/// Embeddings that are read at a time.
pub const BATCH_ROWS: usize = 2048;
/// The most row groups that are encoded at once.
const MOST_GROUPS: usize = 8;

/// Writes one table, a row group for each batch. There must be at least one.
pub struct Writer<'a> {
    path: &'a Path,
    file: Option<(SerializedFileWriter<File>, ArrowRowGroupWriterFactory)>,
    /// Batches that are to be encoded together, and how many of those there may be.
    waiting: Vec<RecordBatch>,
    at_once: usize,
}

impl<'a> Writer<'a> {
    /// It encodes on the calling thread alone.
    pub fn new(path: &'a Path) -> Self {
        Self { path, file: None, waiting: Vec::new(), at_once: 1 }
    }

    pub fn on_all_cores(path: &'a Path) -> Self {
        Self { at_once: rayon::current_num_threads().min(MOST_GROUPS), ..Self::new(path) }
    }

    pub fn write(&mut self, columns: Columns) -> Result<()> {
        let columns = columns.into_iter().map(|(name, values)| (name, values, true));
        self.waiting.push(RecordBatch::try_from_iter_with_nullable(columns)?);
        if self.waiting.len() < self.at_once {
            return Ok(());
        }
        self.flush().with_context(|| format!("cannot write {}", self.path.display()))
    }

    fn flush(&mut self) -> Result<()> {
        let Some(first) = self.waiting.first() else { return Ok(()) };
        let (file, factory) = match &mut self.file {
            Some(file) => file,
            empty => {
                let writer = ArrowWriter::try_new(File::create(self.path)?, first.schema(), Some(properties(first)))?;
                empty.insert(writer.into_serialized_writer()?)
            }
        };
        self.waiting.retain(|batch| batch.num_rows() > 0);
        let writers = (file.flushed_row_groups().len()..).map(|group| factory.create_column_writers(group));
        let groups = self.waiting.drain(..).zip(writers).map(|(batch, writers)| Ok((batch, writers?)));
        for chunks in groups.collect::<Result<Vec<_>>>()?.into_par_iter().map(encode).collect::<Result<Vec<_>>>()? {
            let mut group = file.next_row_group()?;
            chunks.into_iter().try_for_each(|chunk| chunk.append_to_row_group(&mut group))?;
            group.close()?;
        }
        Ok(())
    }

    pub fn finish(self) -> Result<()> {
        self.finish_with(&[])
    }

    /// With `notes` in the file's metadata.
    pub(super) fn finish_with(mut self, notes: &[(&str, String)]) -> Result<()> {
        let closed = self.flush().and_then(|()| {
            let (mut file, _) = self.file.context("a table needs a batch")?;
            for (name, text) in notes {
                file.append_key_value_metadata(KeyValue::new(name.to_string(), text.clone()));
            }
            Ok(file.close()?)
        });
        closed.map(drop).with_context(|| format!("cannot write {}", self.path.display()))
    }
}

/// `writers` has one for each leaf of the batch's columns.
fn encode((batch, writers): (RecordBatch, Vec<ArrowColumnWriter>)) -> Result<Vec<ArrowColumnChunk>> {
    let columns = batch.schema_ref().fields().iter().zip(batch.columns());
    let leaves = columns.map(|(field, column)| compute_leaves(field, column)).collect::<Result<Vec<_>, _>>()?;
    let chunk = |(leaf, mut writer): (_, ArrowColumnWriter)| Ok(writer.write(leaf).and_then(|()| writer.close())?);
    leaves.iter().flatten().zip(writers).map(chunk).collect()
}

pub fn write(path: &Path, columns: Columns) -> Result<()> {
    let mut writer = Writer::new(path);
    writer.write(columns)?;
    writer.finish()
}

/// Embeddings neither repeat nor compress, so tables that hold them are written plain.
fn properties(batch: &RecordBatch) -> WriterProperties {
    let builder = WriterProperties::builder();
    match batch.columns().iter().any(|column| column.data_type().is_nested()) {
        true => builder.set_dictionary_enabled(false).set_statistics_enabled(EnabledStatistics::None).build(),
        false => builder.set_compression(Compression::SNAPPY).build(),
    }
}

pub fn open(path: &Path) -> Result<ParquetRecordBatchReaderBuilder<File>> {
    let open = || -> Result<_> { Ok(ParquetRecordBatchReaderBuilder::try_new(File::open(path)?)?) };
    open().with_context(|| format!("cannot read {} as Parquet", path.display()))
}

/// The text of this name in a table's metadata.
pub fn note(path: &Path, name: &str) -> Option<String> {
    let file = open(path).ok()?;
    file.metadata().file_metadata().key_value_metadata()?.iter().find(|note| note.key == name)?.value.clone()
}

/// The leaves under any of the dotted `paths`.
pub fn project(
    file: ParquetRecordBatchReaderBuilder<File>,
    paths: &[&[&str]],
) -> ParquetRecordBatchReaderBuilder<File> {
    let is_wanted =
        |parts: &[String]| paths.iter().any(|path| parts.len() >= path.len() && parts[..path.len()] == **path);
    let leaves = file.parquet_schema().columns().iter().enumerate().filter(|(_, leaf)| is_wanted(leaf.path().parts()));
    let mask = ProjectionMask::leaves(file.parquet_schema(), leaves.map(|(i, _)| i));
    file.with_projection(mask)
}

/// Those of `paths` that the table has, whole.
pub fn read(path: &Path, paths: &[&[&str]]) -> Result<RecordBatch> {
    let read = || -> Result<_> {
        let reader = project(open(path)?, paths).with_batch_size(1 << 16).build()?;
        let schema = reader.schema();
        Ok(arrow_select::concat::concat_batches(&schema, &reader.collect::<Result<Vec<_>, _>>()?)?)
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}

/// The `embedding` column of a table that a stage wrote.
pub struct Embeddings(pub PathBuf);

impl Embeddings {
    /// `rows` ascend, and `visit` is told the place among them of each batch's first.
    pub fn for_each_batch(&self, rows: &[usize], mut visit: impl FnMut(usize, Rows) -> Result<()>) -> Result<()> {
        let file = project(open(&self.0)?, &[&["embedding"]]).with_batch_size(BATCH_ROWS);
        let (mut start, mut done) = (0, 0);
        for batch in file.build()? {
            let batch = batch.with_context(|| format!("cannot read {}", self.0.display()))?;
            let lists = batch.column(0).as_fixed_size_list();
            let (width, all) = (lists.value_length() as usize, lists.values().as_primitive::<Float32Type>().values());
            let wanted = rows[done..].iter().take_while(|&&row| row < start + lists.len());
            let wanted: Vec<&[f32]> = wanted.map(|row| &all[(row - start) * width..][..width]).collect();
            if !wanted.is_empty() {
                visit(done, Rows { values: wanted.concat(), width })?;
            }
            (start, done) = (start + lists.len(), done + wanted.len());
        }
        Ok(())
    }
}

/// `values` as nested fixed-size lists, with `shape` for each row.
pub fn float_lists(values: Vec<f32>, shape: &[usize]) -> ArrayRef {
    shape.iter().rev().fold(Arc::new(Float32Array::from(values)), |inner: ArrayRef, &size| {
        let item = Arc::new(Field::new_list_field(inner.data_type().clone(), true));
        Arc::new(FixedSizeListArray::new(item, size as i32, inner, None))
    })
}

pub fn texts<T: AsRef<str>>(values: impl IntoIterator<Item = Option<T>>) -> ArrayRef {
    Arc::new(values.into_iter().collect::<StringArray>())
}

/// A column of any type, as text.
pub fn as_text(column: &dyn Array) -> Result<StringArray> {
    Ok(arrow_cast::cast(column, &DataType::Utf8)?.as_string().clone())
}

pub fn take(column: &dyn Array, rows: &[usize]) -> Result<ArrayRef> {
    Ok(arrow_select::take::take(column, &UInt64Array::from_iter_values(rows.iter().map(|&row| row as u64)), None)?)
}
