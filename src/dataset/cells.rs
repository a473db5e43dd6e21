//! Streaming the large part of some tables: their images or their embeddings.

use std::cell::Cell;
use std::path::Path;

use anyhow::{Context, Result, bail};
use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef};
use arrow_cast::cast;
use arrow_schema::DataType;
use rayon::prelude::*;

use super::columns::Payload;
use super::formats::TableFile;
use super::lists::{embeddings, gathered};
use super::{Content, Kind, digest_of, read_file};
use crate::store::{Cache, Digest, tables};

pub struct Cells {
    pub payload: Payload,
    pub files: Vec<TableFile>,
}

type Visit<'a> = &'a mut dyn FnMut(usize, Content) -> Result<()>;

impl Cells {
    pub fn digests(&self, cache: &Cache, root: &Path) -> Result<Vec<Digest>> {
        // Images that a table only points to can change while it does not, so its digests are not remembered.
        let (memo, has_links) = (
            cache.memo(
                &root.join(
                    Digest::of_value(&(&self.payload.columns, self.payload.kind.noun(), env!("NEWKIND_EXTRACT_CODE")))
                        .short(),
                ),
            ),
            std::sync::atomic::AtomicBool::new(false),
        );
        let of_file = |file: &TableFile| {
            memo.digests(&file.path, || {
                let (mut digests, linked) = (Vec::with_capacity(file.rows), Cell::new(false));
                self.read_file(file, &Vec::from_iter(0..file.rows), &linked, &mut |_, content| {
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
        for file in &self.files {
            let here;
            (here, rows) = rows.split_at(rows.partition_point(|&row| row < start + file.rows));
            if !here.is_empty() {
                let here: Vec<usize> = here.iter().map(|row| row - start).collect();
                self.read_file(file, &here, &Cell::default(), &mut |row, content| visit(start + row, content))?;
            }
            start += file.rows;
        }
        Ok(())
    }

    fn read_file(&self, file: &TableFile, rows: &[usize], linked: &Cell<bool>, visit: Visit) -> Result<()> {
        let (Payload { kind, columns }, mut places) = (&self.payload, rows.iter());
        let paths = Vec::from_iter(columns.iter().map(|name| [name.as_str()]));
        let size = if *kind == Kind::Images { 16 } else { 64 };
        file.scan(&Vec::from_iter(paths.iter().map(|path| &path[..])), rows, size, &mut |batch| {
            let contents = match (kind, batch.columns()) {
                (Kind::Images, found) => images(&found[0], file.path.parent().unwrap_or(&file.path), linked),
                (Kind::Embeddings, [column]) => embeddings(column),
                (Kind::Embeddings, _) => gathered(&batch, columns),
            };
            let failure = || format!("cannot read the column {:?} of {}", columns[0], file.path.display());
            contents
                .with_context(failure)?
                .into_iter()
                .zip(&mut places)
                .try_for_each(|(content, &row)| visit(row, content))
        })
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
