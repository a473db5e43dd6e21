//! Finding the row that a labels file means by a name.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use anyhow::{Result, bail};
use arrow_array::StringArray;
use unicode_normalization::UnicodeNormalization;

use super::labels::folded;

type RowsByName = HashMap<String, Vec<usize>>;

/// A source's ids, by each way of naming one.
pub struct Index<'a> {
    ids: &'a StringArray,
    root: String,
    exact: HashMap<String, usize>,
    /// These are folded: Windows and macOS ignore case.
    whole: RowsByName,
    /// Made at their first use: the folders, and each id's endings, with and without its file's extension.
    loose: std::cell::OnceCell<(HashSet<String>, RowsByName)>,
}

/// A row, and whether its own id named it.
pub type Match = (usize, bool);

/// A name as both sides would spell it: composed accents, forward slashes, and relative to `root`.
fn canonical(name: &str, root: &str) -> String {
    let name: String = name.trim().replace('\\', "/").nfc().collect();
    name.strip_prefix(root).unwrap_or(&name).trim_start_matches("./").into()
}

/// `a/b/c`, `b/c` and `c`.
fn endings(name: &str) -> impl Iterator<Item = &str> {
    [name].into_iter().chain(name.match_indices('/').map(|(at, _)| &name[at + 1..]))
}

impl<'a> Index<'a> {
    pub fn new(ids: &'a StringArray, root: &Path) -> Self {
        let root = canonical(&format!("{}/", root.display()), "");
        let (mut exact, mut whole) = (HashMap::new(), HashMap::<_, Vec<_>>::new());
        for (row, id) in ids.iter().flatten().map(|id| canonical(id, &root)).enumerate() {
            whole.entry(folded(&id)).or_default().push(row);
            exact.insert(id, row);
        }
        Self { ids, root, exact, whole, loose: Default::default() }
    }

    fn loose(&self) -> &(HashSet<String>, RowsByName) {
        self.loose.get_or_init(|| {
            let (mut folders, mut by_ending) = (HashSet::new(), HashMap::<_, Vec<_>>::new());
            for (id, rows) in &self.whole {
                folders.extend(id.rsplit_once('/').map(|(folder, _)| folder.to_string()));
                let stem = id.rsplit_once('.').filter(|(_, extension)| extension.chars().all(char::is_alphanumeric));
                for ending in endings(id).chain(stem.into_iter().flat_map(|(stem, _)| endings(stem))) {
                    by_ending.entry(ending.to_string()).or_default().extend(rows);
                }
            }
            (folders, by_ending)
        })
    }

    /// The row whose id is `name`, or else the only one whose id ends in it or is the end of it.
    pub fn find(&self, name: &str) -> Result<Option<Match>> {
        let name = canonical(name, &self.root);
        if let Some(&row) = self.exact.get(&name) {
            return Ok(Some((row, true)));
        }
        let key = folded(&name);
        let by_ending = || {
            let (folders, by_ending) = self.loose();
            // A file that has gone from one of the source's own folders is not some other file of its name.
            let is_gone = key.rsplit_once('/').is_some_and(|(folder, _)| folders.contains(folder));
            let longest_id = || endings(&key).find_map(|ending| self.whole.get(ending)).filter(|_| !is_gone);
            by_ending.get(&key).or_else(longest_id)
        };
        match self.whole.get(&key).or_else(by_ending).map(Vec::as_slice) {
            Some(&[row]) => Ok(Some((row, false))),
            Some(&[first, second, ..]) => {
                bail!(
                    "{name:?} could be {:?} or {:?}; give its path from the source",
                    self.ids.value(first.min(second)),
                    self.ids.value(first.max(second))
                )
            }
            _ => Ok(None),
        }
    }
}
