//! Embeddings from the ways in which a table holds them.

use std::collections::HashMap;

use anyhow::{Result, bail, ensure};
use arrow_array::cast::AsArray;
use arrow_array::types::Float32Type;
use arrow_array::{Array, ArrayRef, Float32Array, LargeListArray, RecordBatch, UInt64Array};
use arrow_cast::cast;
use arrow_schema::DataType;

use super::Content;
use crate::store::tables;

pub const WIDEST: usize = 65_536;
const HOLDS_A_NULL: &str = "the embedding holds a null";

fn item_of(kind: &DataType) -> Option<&DataType> {
    match kind {
        DataType::List(item) | DataType::LargeList(item) | DataType::FixedSizeList(item, _) => Some(item.data_type()),
        _ => None,
    }
}

fn as_lists(column: &dyn Array, of: &DataType) -> Result<LargeListArray> {
    Ok(cast(column, &DataType::new_large_list(of.clone(), true))?.as_list::<i64>().clone())
}

fn check_width(width: usize) -> Result<()> {
    ensure!(width <= WIDEST, "an embedding has {width} values, over the limit of {WIDEST}");
    Ok(())
}

/// From text such as `[0.5, 1]`, which is how pandas writes a list to CSV.
fn parsed(column: &dyn Array) -> Result<LargeListArray> {
    let list = |text: &str| {
        ensure!(text.starts_with('['), "it holds text, where an embedding is a list of numbers");
        ensure!(!text.contains("..."), "NumPy shortened its arrays to print them; save the table as Parquet");
        let numbers = text.split(|c: char| c.is_whitespace() || "[],".contains(c)).filter(|number| !number.is_empty());
        Ok(Vec::from_iter(numbers.map(|number| number.parse::<f32>().ok())))
    };
    let lists = tables::as_text(column)?.iter().map(|text| text.map(list).transpose()).collect::<Result<Vec<_>>>()?;
    Ok(LargeListArray::from_iter_primitive::<Float32Type, _, _>(lists))
}

/// A column of embeddings of any numeric type, in f32.
pub fn float_lists(column: &dyn Array) -> Result<LargeListArray> {
    let field = |name| column.as_struct_opt()?.column_by_name(name);
    let lists = match (item_of(column.data_type()), field("values")) {
        (Some(item), _) if item.is_numeric() || *item == DataType::Utf8 => as_lists(column, &DataType::Float32)?,
        // A model's answer to a batch of one.
        (Some(item), _) if item_of(item).is_some() => {
            let outer = as_lists(column, item)?;
            let most = outer.offsets().lengths().max().unwrap_or(0);
            ensure!(most <= 1, "it holds {most} lists to a row, where an embedding is one; average them, or take one");
            let only = |row| (outer.is_valid(row) && outer.value_length(row) == 1).then(|| outer.offsets()[row] as u64);
            float_lists(&arrow_select::take::take(
                outer.values(),
                &UInt64Array::from_iter((0..outer.len()).map(only)),
                None,
            )?)?
        }
        // Spark's vectors.
        (_, Some(values)) => {
            let is_dense = field("indices").is_none_or(|indices| indices.logical_null_count() == indices.len());
            ensure!(is_dense, "it holds sparse vectors; write them after Spark's vector_to_array");
            float_lists(values)?
        }
        _ if column.data_type().is_string() => parsed(column)?,
        _ => bail!("it holds {}, where an embedding is a list of numbers", column.data_type()),
    };
    check_width(lists.offsets().lengths().max().unwrap_or(0)).map(|()| lists)
}

pub fn embeddings(column: &ArrayRef) -> Result<Vec<Content>> {
    let content = |list: Option<ArrayRef>| match list {
        Some(list) if list.null_count() == 0 => {
            Ok(bytemuck::cast_slice(list.as_primitive::<Float32Type>().values()).to_vec())
        }
        Some(_) => Err(HOLDS_A_NULL.into()),
        None => Err("the row has no embedding".into()),
    };
    Ok(float_lists(column)?.iter().map(content).collect())
}

/// From a column for each dimension, in the order of `names`.
pub fn gathered(batch: &RecordBatch, names: &[String]) -> Result<Vec<Content>> {
    check_width(names.len())?;
    let columns: HashMap<_, _> =
        batch.schema_ref().fields().iter().map(|field| field.name()).zip(batch.columns()).collect();
    let floats = |name: &String| Ok(cast(columns[name], &DataType::Float32)?.as_primitive().clone());
    let columns = names.iter().map(floats).collect::<Result<Vec<Float32Array>>>()?;
    let content = |row: usize| match columns.iter().all(|column| column.is_valid(row)) {
        true => Ok(columns.iter().flat_map(|column| column.value(row).to_ne_bytes()).collect()),
        false => Err(HOLDS_A_NULL.into()),
    };
    Ok((0..batch.num_rows()).map(content).collect())
}
