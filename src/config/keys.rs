//! Settings as TOML, and by their dotted keys.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;

use anyhow::{Result, ensure};
use serde::Serialize;
use toml::{Table, Value};

use super::ByteSize;

const LARGEST_FILE: u64 = 10_000_000;

pub fn read_toml(path: &Path) -> Result<Table> {
    ensure!(path.metadata()?.len() <= LARGEST_FILE, "it is over the limit of {}", ByteSize(LARGEST_FILE));
    Ok(fs::read_to_string(path)?.parse()?)
}

/// The leaves of a table by their dotted keys.
pub fn flatten(table: &impl Serialize) -> Result<BTreeMap<String, Value>> {
    let mut leaves = BTreeMap::new();
    for (key, value) in Table::try_from(table)? {
        match value {
            Value::Table(inner) => leaves.extend(flatten(&inner)?.into_iter().map(|(k, v)| (format!("{key}.{k}"), v))),
            leaf => leaves.extend([(key, leaf)]),
        }
    }
    Ok(leaves)
}
