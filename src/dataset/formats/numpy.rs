//! NumPy's `.npy` and `.npz`. A matrix is a column of lists, and a vector a plain column.

use std::fs::File;
use std::io::{BufReader, Read};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use arrow_array::types::*;
use arrow_array::{ArrayRef, BooleanArray, FixedSizeListArray, PrimitiveArray, StringArray};
use arrow_schema::Field;
use npyz::{DType, NpyFile, Order, TypeChar};

use super::cells::Column;
use crate::store::tables;

/// An array is held in memory.
const LARGEST: u64 = 4_000_000_000;
const DAMAGED: &str = "it is not a NumPy file, or is damaged or cut short";

type Array<'a> = NpyFile<&'a mut dyn Read>;

fn numbers<T: ArrowPrimitiveType<Native: npyz::Deserialize>>(array: Array) -> std::io::Result<ArrayRef> {
    Ok(Arc::new(PrimitiveArray::<T>::from_iter_values(array.into_vec()?)))
}

fn values(array: Array) -> Result<ArrayRef> {
    let DType::Plain(kind) = array.dtype() else { bail!("it holds records; save each field as an array of its own") };
    let values = match (kind.type_char(), kind.size_field()) {
        (TypeChar::Float, 2) => numbers::<Float16Type>(array),
        (TypeChar::Float, 4) => numbers::<Float32Type>(array),
        (TypeChar::Float, 8) => numbers::<Float64Type>(array),
        (TypeChar::Int, 1) => numbers::<Int8Type>(array),
        (TypeChar::Int, 2) => numbers::<Int16Type>(array),
        (TypeChar::Int, 4) => numbers::<Int32Type>(array),
        (TypeChar::Int, 8) => numbers::<Int64Type>(array),
        (TypeChar::Uint, 1) => numbers::<UInt8Type>(array),
        (TypeChar::Uint, 2) => numbers::<UInt16Type>(array),
        (TypeChar::Uint, 4) => numbers::<UInt32Type>(array),
        (TypeChar::Uint, 8) => numbers::<UInt64Type>(array),
        (TypeChar::Bool, _) => array.into_vec::<bool>().map(|flags| Arc::new(BooleanArray::from(flags)) as _),
        (TypeChar::UnicodeStr | TypeChar::ByteStr, _) => {
            array.into_vec::<String>().map(|texts| Arc::new(StringArray::from(texts)) as _)
        }
        (TypeChar::Object, _) => bail!("it holds pickled objects; save it after `.astype(str)` or `numpy.stack`"),
        _ => bail!("it holds {kind}, which is neither numbers nor text"),
    };
    values.context(DAMAGED)
}

/// An array whose `name` says nothing is named for its shape. None for a single value.
fn column(name: &str, reader: &mut dyn Read) -> Result<Option<Column>> {
    let array = NpyFile::new(reader).ok().context(DAMAGED)?;
    let (shape, order) = (array.shape().to_vec(), array.order());
    let size = array.dtype().num_bytes().unwrap_or(1) as u64;
    let bytes = shape.iter().fold(size, |bytes, &side| bytes.saturating_mul(side));
    ensure!(bytes <= LARGEST, "it is over the limit of 4 GB; save it as Parquet, which is read in parts");
    let Some((&rows, rest)) = shape.split_first() else { return Ok(None) };
    ensure!(
        rest.iter().filter(|&&side| side != 1).count() <= 1,
        "its shape is {shape:?}, and should be (rows, values)"
    );
    let (mut values, rows, width) = (values(array)?, rows as usize, rest.iter().product::<u64>() as usize);
    ensure!(rows > 0 && width > 0, "it is empty");
    if order == Order::Fortran {
        values = tables::take(&values, &Vec::from_iter((0..rows * width).map(|i| i % width * rows + i / width)))?;
    }
    if width > 1 {
        let item = Arc::new(Field::new_list_field(values.data_type().clone(), true));
        values = Arc::new(FixedSizeListArray::try_new(item, width.try_into()?, values, None)?);
    }
    let name = match name {
        "ids" => "id",
        "paths" | "files" | "filenames" | "file_names" => "file_name",
        _ if !["", "X", "x", "y", "Y"].contains(&name) && !name.starts_with("arr_") => name,
        _ if width > 1 => "embedding",
        _ => "label",
    };
    Ok(Some((Field::new(name, values.data_type().clone(), true), values)))
}

pub fn array(path: &Path) -> Result<Vec<Column>> {
    Ok(column("", &mut BufReader::new(File::open(path)?))?.into_iter().collect())
}

/// The arrays that have as many rows as the longest. The others, such as a list of class names, are no columns.
pub fn archive(path: &Path) -> Result<Vec<Column>> {
    let (mut archive, mut columns) = (zip::ZipArchive::new(File::open(path)?).ok().context(DAMAGED)?, Vec::new());
    for place in 0..archive.len() {
        let file = archive.by_index(place).context(DAMAGED)?;
        let name = String::from_utf8_lossy(file.name_raw()).trim_end_matches(".npy").to_string();
        columns.extend(
            column(&name, &mut BufReader::new(file)).with_context(|| format!("cannot use its array {name:?}"))?,
        );
    }
    let rows = columns.iter().map(|column| column.1.len()).max();
    if let Some((short, _)) =
        columns.iter().find(|(field, column)| field.name().contains("label") && Some(column.len()) != rows)
    {
        ensure!(short.name().contains("name"), "its array {:?} does not have a value for each row", short.name());
    }
    columns.retain(|column| Some(column.1.len()) == rows);
    for name in ["embedding", "label"] {
        let count = columns.iter().filter(|column| column.0.name() == name).count();
        ensure!(
            count < 2,
            "{count} of its arrays could be the {name}; name them, as in numpy.savez(file, embedding=X, label=y)"
        );
    }
    Ok(columns)
}
