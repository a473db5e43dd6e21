//! JSON with an object for each row, or as pandas writes it by default, for each column. Python's `NaN` counts as null.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::{Context, Result};
use arrow_array::ArrayRef;
use arrow_array::builder::{LargeListBuilder, StringBuilder};
use arrow_schema::Field;
use serde_json::{Map, Value};

use super::cells::{Column, untyped};
use crate::store::tables;

fn text(value: &Value) -> Option<String> {
    (!value.is_null()).then(|| value.as_str().map_or_else(|| value.to_string(), String::from))
}

fn column(name: &str, cells: Vec<&Value>) -> Column {
    let typed = |column: ArrayRef| (Field::new(name, column.data_type().clone(), true), column);
    if cells.iter().any(|cell| cell.is_array() || cell.is_object()) {
        let mut lists = LargeListBuilder::new(StringBuilder::new());
        cells.iter().for_each(|cell| lists.append_option(cell.as_array().map(|items| items.iter().map(text))));
        typed(Arc::new(lists.finish()))
    } else if cells.iter().all(|cell| cell.is_string() || cell.is_null()) {
        typed(tables::texts(cells.into_iter().map(text)))
    } else {
        untyped(name, cells.into_iter().map(text))
    }
}

pub fn read(text: &str) -> Result<Vec<Column>> {
    let rows: Vec<Map<String, Value>> = if text.trim_start().starts_with('[') {
        json5::from_str(text).context("it is not a JSON list of objects")?
    } else {
        let lines = text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty());
        let row = |(line, number)| {
            json5::from_str(line).ok().with_context(|| format!("line {number} is not one JSON object"))
        };
        lines.map(row).collect::<Result<_>>()?
    };
    if let [frame] = &rows[..]
        && let Some(Value::Object(index)) = frame.values().next().filter(|_| frame.values().all(Value::is_object))
    {
        let own = frame.iter().map(|(name, cells)| column(name, index.keys().map(|row| &cells[row]).collect()));
        return Ok([untyped("", index.keys().map(Some))].into_iter().chain(own).collect());
    }
    let mut seen = HashSet::new();
    let names = rows.iter().flat_map(Map::keys).filter(|name| seen.insert(*name));
    Ok(names.map(|name| column(name, rows.iter().map(|row| row.get(name).unwrap_or(&Value::Null)).collect())).collect())
}
