//! The output folder that a run gets when none is given.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::store::{Digest, State};

const LONGEST: usize = 100;
/// No two of these take the same word, but for `auto`.
const KNOWN_BY_VALUE: [&str; 6] =
    ["backbone.model", "cluster.method", "device", "extract.fit", "extract.precision", "finetune.method"];

pub fn in_full(key: &str, value: &str) -> String {
    format!("_{key}-{value}")
}

fn shortened(key: &str, value: &str) -> String {
    match KNOWN_BY_VALUE.contains(&key) && value != "auto" {
        true => format!("_{value}"),
        false => in_full(key.strip_prefix("finetune.").unwrap_or(key), value),
    }
}

/// Overrides as the end of a folder's name.
pub fn suffix(overrides: &[String], spell: fn(&str, &str) -> String) -> String {
    let last_of_each: BTreeMap<_, _> =
        overrides.iter().filter_map(|text| text.split_once('=')).map(|(k, v)| (k.trim(), v.trim())).collect();
    // Readers of Parquet take `=` in a path for a partition and `[` for a pattern.
    let wanted: String = last_of_each.iter().map(|(key, value)| spell(key, value)).collect();
    let mut suffix: String =
        wanted.chars().filter(|c| c.is_ascii_alphanumeric() || "._-".contains(*c)).take(LONGEST).collect();
    if suffix != wanted {
        suffix += &format!("-{:.6}", Digest::of(wanted.as_bytes()).to_string());
    }
    suffix
}

/// `runs/NAME_OVERRIDE...`, with a number added if another source or someone else's files have that name.
pub fn default_output(name: &str, overrides: &[String], source: &Path) -> PathBuf {
    let suffix = suffix(overrides, shortened);
    let source = source.canonicalize().unwrap_or_else(|_| source.into());
    let is_free = |path: &PathBuf| match State::read(path) {
        Ok(state) => state.follow(&state.source, path) == source || state.source.as_os_str().is_empty(),
        // A record that cannot be read is reported when the run opens it.
        Err(_) => path.join(crate::store::MARKER).exists() || !path.exists(),
    };
    let numbers = std::iter::once(String::new()).chain((2..).map(|number| format!("-{number}")));
    numbers
        .map(|number| Path::new("runs").join(format!("{name}{suffix}{number}")))
        .find(is_free)
        .expect("the numbers never end")
}
