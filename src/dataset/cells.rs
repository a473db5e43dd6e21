//! Streaming the one large column of some Parquet files: their images or their embeddings.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, ArrayRef, LargeListArray};
use arrow_cast::cast;
use arrow_schema::DataType;
use parquet::arrow::arrow_reader::RowSelection;
use rayon::prelude::*;

use super::{Content, Kind, digest_of, read_file};
use crate::store::{Cache, Digest, tables};

pub const WIDEST: usize = 65_536;

pub struct Cells {
    pub kind: Kind,
    pub column: String,
    /// Each with its number of rows.
    pub files: Vec<(PathBuf, usize)>,
}

type Visit<'a> = &'a mut dyn FnMut(usize, Content) -> Result<()>;

impl Cells {
    pub fn digests(&self, cache: &Cache, root: &Path) -> Result<Vec<Digest>> {
        // Images that a table only points to can change while it does not, so its digests are not remembered.
        let (memo, has_links) = (cache.memo(&root.join(&self.column)), std::sync::atomic::AtomicBool::new(false));
        let of_file = |(path, count): &(PathBuf, usize)| {
            memo.digests(path, || {
                let (mut digests, linked) = (Vec::with_capacity(*count), Cell::new(false));
                self.read_file(path, *count, &(0..*count).collect::<Vec<_>>(), &linked, &mut |_, content| {
                    digests.push(digest_of(&content));
                    Ok(())
                })?;
                has_links.fetch_or(linked.get(), std::sync::atomic::Ordering::Relaxed);
                Ok(digests)
            })
        };
        let digests = self.files.par_iter().map(of_file).collect::<Result<Vec<_>>>()?.concat();
        if !has_links.into_inner() {
            memo.save();
        }
        Ok(digests)
    }

    /// Visits `rows`, which ascend and count through all the files.
    pub fn read(&self, mut rows: &[usize], visit: Visit) -> Result<()> {
        let mut start = 0;
        for (path, count) in &self.files {
            let here;
            (here, rows) = rows.split_at(rows.partition_point(|&row| row < start + count));
            if !here.is_empty() {
                let here: Vec<usize> = here.iter().map(|row| row - start).collect();
                self.read_file(path, *count, &here, &Cell::default(), &mut |row, content| visit(start + row, content))?;
            }
            start += count;
        }
        Ok(())
    }

    fn read_file(&self, path: &Path, count: usize, rows: &[usize], linked: &Cell<bool>, visit: Visit) -> Result<()> {
        let selection = RowSelection::from_consecutive_ranges(rows.iter().map(|&row| row..row + 1), count);
        let file = tables::project(tables::open(path)?, &[&[&self.column]]).with_row_selection(selection);
        let failure = || format!("cannot read the column {:?} of {}", self.column, path.display());
        let mut rows = rows.iter();
        for batch in file.with_batch_size(if self.kind == Kind::Images { 16 } else { 64 }).build()? {
            let column = batch.with_context(failure)?.column(0).clone();
            let contents = match self.kind {
                Kind::Images => images(&column, path.parent().unwrap_or(path), linked),
                Kind::Embeddings => embeddings(&column),
            };
            contents
                .with_context(failure)?
                .into_iter()
                .zip(&mut rows)
                .try_for_each(|(content, &row)| visit(row, content))?;
        }
        Ok(())
    }
}

/// A cell holds an image's bytes, or a path from the table's `folder`, or a struct of both.
fn images(column: &ArrayRef, folder: &Path, linked: &Cell<bool>) -> Result<Vec<Content>> {
    let (bytes, paths) = match column.data_type() {
        DataType::Struct(_) => (column.as_struct().column_by_name("bytes"), column.as_struct().column_by_name("path")),
        DataType::Binary | DataType::LargeBinary | DataType::BinaryView => (Some(column), None),
        DataType::Utf8 | DataType::LargeUtf8 | DataType::Utf8View => (None, Some(column)),
        other => bail!("it holds {other}, where images are struct{{bytes, path}}, bytes or paths"),
    };
    let bytes = bytes.map(|bytes| cast(bytes, &DataType::LargeBinary)).transpose()?;
    let paths = paths.map(|paths| tables::as_text(paths)).transpose()?;
    let content = |row: usize| match (&bytes, &paths) {
        (Some(bytes), _) if bytes.is_valid(row) => Ok(bytes.as_binary::<i64>().value(row).to_vec()),
        (_, Some(paths)) if paths.is_valid(row) => {
            linked.set(true);
            read_file(&folder.join(paths.value(row)))
        }
        _ => Err("the row has no image".into()),
    };
    Ok((0..column.len()).map(content).collect())
}

/// A column of embeddings of any numeric type, in f32.
pub fn float_lists(column: &dyn Array) -> Result<LargeListArray> {
    let holds_numbers = match column.data_type() {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => {
            item.data_type().is_numeric()
        }
        _ => false,
    };
    anyhow::ensure!(holds_numbers, "it holds {}, where an embedding is a list of numbers", column.data_type());
    let lists = cast(column, &DataType::new_large_list(DataType::Float32, true))?.as_list::<i64>().clone();
    let widest = lists.offsets().lengths().max().unwrap_or(0);
    anyhow::ensure!(widest <= WIDEST, "an embedding has {widest} values, over the limit of {WIDEST}");
    Ok(lists)
}

fn embeddings(column: &ArrayRef) -> Result<Vec<Content>> {
    let content = |list: Option<ArrayRef>| match list {
        Some(list) if list.null_count() == 0 => {
            Ok(bytemuck::cast_slice(list.as_primitive::<Float32Type>().values()).to_vec())
        }
        Some(_) => Err("the embedding holds a null".into()),
        None => Err("the row has no embedding".into()),
    };
    Ok(float_lists(column)?.iter().map(content).collect())
}
