//! What a benchmark's reader returns, and what all the readers read with.

use std::path::Path;

use anyhow::{Context, Result};

use crate::dataset::folder::relative_name;
use crate::dataset::read_file;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Train,
    Test,
}

pub struct Listed {
    /// In the benchmark's own order.
    pub classes: Vec<String>,
    /// The published known classes, as places in `classes`.
    pub known: Vec<usize>,
    /// Each image's path from the root, or its name if it is in `encoded`, and its class.
    pub rows: Vec<(String, usize)>,
    pub encoded: Option<Vec<Vec<u8>>>,
}

pub fn read(root: &Path, name: &str) -> Result<Vec<u8>> {
    let path = root.join(name);
    read_file(&path).map_err(|reason| anyhow::anyhow!("{} {reason}", relative_name(&path, root)))
}

/// The lines of a text file that hold anything.
pub fn lines(root: &Path, name: &str) -> Result<Vec<String>> {
    let bytes = read(root, name)?;
    Ok(encoding_rs::UTF_8
        .decode(&bytes)
        .0
        .lines()
        .map(str::trim)
        .filter(|line| !line.is_empty())
        .map(String::from)
        .collect())
}

/// A class's place from 0, for its number from 1.
pub fn from_one(number: &str) -> Result<usize> {
    number
        .parse::<usize>()
        .ok()
        .and_then(|n| n.checked_sub(1))
        .with_context(|| format!("{number:?} is no class's number"))
}
