//! A caller's embeddings and labels, checked.

use anyhow::{Context, Result, anyhow};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, ArrayRef};
use rayon::prelude::*;

use crate::cluster::Rows;
use crate::dataset::{WIDEST, check_embedding, float_lists, read_labels};
use crate::error::{Error, require};
use crate::store::Digest;

/// A matrix with a row of length 1 for each item.
#[derive(Clone, Debug, PartialEq)]
pub struct Embeddings {
    pub(super) rows: Rows,
    /// Of each row as it was given, as a table's are.
    pub(super) digests: Vec<Digest>,
}

impl Embeddings {
    /// From `values`, row after row. Each row is scaled to length 1, and one that is not finite or all zeros is an error.
    pub fn new(values: Vec<f32>, width: usize) -> Result<Self, Error> {
        require!((1..=WIDEST).contains(&width), Input, "an embedding has {width} values; it takes 1 to {WIDEST}");
        require!(values.len().is_multiple_of(width), Input, "{} values do not make rows of {width}", values.len());
        for (row, values) in values.chunks_exact(width).enumerate() {
            check_embedding(values).map_err(|reason| anyhow!("in row {row}, {reason}; leave it out"))?;
        }
        let given = Self::of(Rows { values, width });
        Ok(Self { rows: given.rows.into_unit(), ..given })
    }

    pub(super) fn of(rows: Rows) -> Self {
        let digests = rows.values.par_chunks(rows.width).map(|row| Digest::of(bytemuck::cast_slice(row))).collect();
        Self { rows, digests }
    }

    /// The same, from a column of lists of any numeric type.
    pub fn from_arrow(column: &dyn Array) -> Result<Self, Error> {
        let lists = float_lists(column).context("cannot use the embeddings")?;
        let width = lists.iter().flatten().next().context("there are no embeddings")?.len();
        let mut values = Vec::with_capacity(width * lists.len());
        for (row, list) in lists.iter().enumerate() {
            let list = list.filter(|list| list.null_count() == 0).with_context(|| format!("row {row} holds a null"))?;
            require!(list.len() == width, Input, "row {row} has {} values, and the first has {width}", list.len());
            values.extend_from_slice(list.as_primitive::<Float32Type>().values());
        }
        Self::new(values, width)
    }

    /// How many values a row has.
    pub fn width(&self) -> usize {
        self.rows.width
    }

    /// The values, row after row.
    pub fn values(&self) -> &[f32] {
        &self.rows.values
    }
}

/// Class names from a column of text or numbers. Null, blank text, NaN and the number -1 mean unlabelled.
pub fn labels_from_arrow(column: &ArrayRef) -> Result<Vec<Option<String>>, Error> {
    Ok(read_labels(column, None).context("cannot use the labels")?)
}
