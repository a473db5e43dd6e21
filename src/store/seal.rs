//! Proof that a file is as newkind wrote it, for files that no run's record lists.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};

use super::Digest;
use super::files::replace_file;
use super::tables::{Columns, Writer};

/// In a table's metadata, before the digits of its seal.
const OPENING: &str = "newkind's seal: ";
const BLANK: &str = "0000000000000000000000000000000000000000000000000000000000000000";

/// `bytes` and then their digest.
pub fn sealed(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.extend(Digest::of(&bytes).0);
    bytes
}

/// What [`sealed`] was given, unless it has been changed.
pub fn unsealed(bytes: &[u8]) -> Option<&[u8]> {
    bytes.split_last_chunk().filter(|(bytes, digest)| Digest::of(bytes) == Digest(**digest)).map(|(bytes, _)| bytes)
}

/// Where a table keeps its seal, and what that should be: the digest of the file with a blank there.
fn seal_of(table: &[u8]) -> Option<(std::ops::Range<usize>, String)> {
    let start = table.windows(OPENING.len()).rposition(|bytes| bytes == OPENING.as_bytes())? + OPENING.len();
    let (mut hasher, rest) = (blake3::Hasher::new(), table.get(start + BLANK.len()..)?);
    hasher.update(&table[..start]).update(BLANK.as_bytes()).update(rest);
    Some((start..start + BLANK.len(), hasher.finalize().to_string()))
}

/// Writes a Parquet table that holds its own digest, and `notes` by name.
pub fn write_sealed_table(path: &Path, columns: Columns, notes: &[(&str, String)]) -> Result<()> {
    replace_file(path, |temporary| {
        let mut table = Writer::new(temporary);
        table.write(columns)?;
        table.finish_with(&[notes, &[("newkind", format!("{OPENING}{BLANK}"))]].concat())?;
        let mut bytes = fs::read(temporary)?;
        let (place, seal) = seal_of(&bytes).context("the table has no place for its seal")?;
        bytes[place].copy_from_slice(seal.as_bytes());
        Ok(fs::write(temporary, bytes)?)
    })
}

/// False once anything else has saved it, even if that kept its metadata.
pub fn is_sealed_table(path: &Path) -> bool {
    let has_seal = || super::tables::note(path, "newkind").is_some();
    let is_whole = |bytes: Vec<u8>| seal_of(&bytes).is_some_and(|(place, seal)| bytes[place] == *seal.as_bytes());
    path.symlink_metadata().is_ok_and(|file| file.is_file()) && has_seal() && fs::read(path).is_ok_and(is_whole)
}
