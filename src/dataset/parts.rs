//! Choosing one split among a folder's files. Training on a test split by accident would spoil a score.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};

use crate::config::Source;

const SPLITS: [&[&str]; 6] = [
    &["train", "training"],
    &["test", "testing"],
    &["validation", "val", "valid"],
    &["dev", "development"],
    &["eval", "evaluation"],
    &["holdout", "heldout"],
];

/// The split that one part of a path names, if it names only one.
fn split_named(part: &str) -> Option<&'static str> {
    let part = part.to_lowercase();
    let split =
        |word: &str| SPLITS.into_iter().find(|spellings| spellings.contains(&word)).map(|spellings| spellings[0]);
    let named: BTreeSet<_> = part.split(|c: char| !c.is_alphabetic()).filter_map(split).collect();
    named.first().copied().filter(|_| named.len() == 1 && !part.starts_with("label="))
}

fn split_of(name: &str) -> Option<&'static str> {
    name.split('/').find_map(split_named)
}

/// Whether `source.prefix` takes the file of this `name`: by its split if the prefix is one, or else by how it starts.
pub fn is_chosen(name: &str, prefix: &str) -> bool {
    let as_split = || split_named(prefix).filter(|_| prefix.chars().all(char::is_alphabetic));
    prefix.is_empty()
        || match as_split().and_then(|wanted| Some(wanted == split_of(name)?)) {
            Some(is_wanted) => is_wanted,
            None => name.starts_with(prefix) || name.rsplit('/').next().is_some_and(|file| file.starts_with(prefix)),
        }
}

/// Refuses `names` that are of several splits. `otherwise` ends the advice.
pub fn check_one_split<'a>(source: &Source, names: impl Iterator<Item = &'a str>, otherwise: &str) -> Result<()> {
    let found: BTreeMap<_, _> = names.filter_map(|name| Some((split_of(name)?, name))).collect();
    ensure!(
        found.len() < 2,
        "{} holds several splits, as in {:?}; pick one, as with --set source.prefix={}{otherwise}",
        source.path.display(),
        Vec::from_iter(found.values()),
        found.keys().find(|split| **split == "train").or(found.keys().next()).unwrap_or(&"")
    );
    Ok(())
}
