//! Carrying the names of new categories over from an earlier run of the same rows.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::categories::numbered;
use super::{Category, CategoryKind};

/// What became of an earlier run's new categories, and where this run's came from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Changes {
    /// New categories that are mostly of rows that the earlier run lacked, or of no one of its categories.
    pub appeared: Vec<String>,
    /// An earlier category, and a new one that came out of it.
    pub split: Vec<(String, String)>,
    /// An earlier category, and the one that most of its rows are now in.
    pub merged: Vec<(String, String)>,
    /// Earlier categories whose rows are gone or scattered.
    pub vanished: Vec<String>,
}

/// A row that both runs have: its earlier category, and the place of its present one.
pub type Passage<'a> = (&'a str, usize);

/// Gives each new category the name of the `earlier` new one that is mostly the same rows, and the others numbers that
/// none of those had.
pub fn rename(categories: &mut [Category], earlier: &BTreeSet<&str>, rows: &[Passage]) -> Changes {
    let (mut shared, mut before, mut now) = (BTreeMap::new(), BTreeMap::new(), vec![0; categories.len()]);
    for &(from, to) in rows {
        *shared.entry((from, to)).or_insert(0) += 1;
        *before.entry(from).or_insert(0) += 1;
        now[to] += 1;
    }
    let mut shared = Vec::from_iter(shared);
    shared.sort_by_key(|&(_, count)| Reverse(count));

    let is_new = Vec::from_iter(categories.iter().map(|category| category.kind == CategoryKind::New));
    // A person's class may itself be called new-001.
    let mut taken =
        BTreeSet::from_iter(categories.iter().filter(|c| c.kind != CategoryKind::New).map(|c| c.name.clone()));
    let mut inherited = vec![None; categories.len()];
    for &((from, to), count) in &shared {
        let is_mostly = 2 * count > now[to].min(before[from]);
        if is_mostly && is_new[to] && inherited[to].is_none() && earlier.contains(from) && taken.insert(from.into()) {
            inherited[to] = Some(from);
        }
    }

    let last = earlier.iter().filter_map(|name| name.strip_prefix("new-")?.parse().ok()).max().unwrap_or(0usize);
    let mut fresh = (last + 1..).map(numbered).filter(|name| !taken.contains(name));
    let mut changes = Changes::default();
    for (place, category) in categories.iter_mut().enumerate().filter(|&(place, _)| is_new[place]) {
        category.name = inherited[place].map(String::from).or_else(|| fresh.next()).expect("the numbers never end");
        if inherited[place].is_some() {
            continue;
        }
        match shared.iter().find(|&&((_, to), count)| to == place && 2 * count > category.unlabelled) {
            Some(&((from, _), _)) => changes.split.push((from.into(), category.name.clone())),
            None => changes.appeared.push(category.name.clone()),
        }
    }
    for &name in earlier.iter().filter(|&&name| !taken.contains(name)) {
        match shared.iter().find(|&&((from, _), count)| from == name && 2 * count > before[name]) {
            Some(&((_, to), _)) => changes.merged.push((name.into(), categories[to].name.clone())),
            None => changes.vanished.push(name.into()),
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_their_rows_and_no_number_is_used_again() {
        let category = |(name, unlabelled): (&str, usize)| {
            let kind = if name == "crow" { CategoryKind::Known } else { CategoryKind::New };
            Category { name: name.into(), kind, labelled: 0, unlabelled, nearest_known: None }
        };
        let mut categories = [("crow", 9), ("a", 14), ("b", 6), ("c", 4), ("d", 3)].map(category);
        let moves = [
            ("crow", 0, 5),
            ("new-004", 0, 4),
            ("new-002", 1, 9),
            ("new-003", 1, 5),
            ("new-001", 2, 6),
            ("new-001", 3, 4),
        ];
        let rows = Vec::from_iter(moves.into_iter().flat_map(|(from, to, count)| vec![(from, to); count]));
        let changes = rename(&mut categories, &["new-001", "new-002", "new-003", "new-004", "new-005"].into(), &rows);

        assert_eq!(categories.map(|category| category.name), ["crow", "new-002", "new-001", "new-006", "new-007"]);
        let pair = |from: &str, to: &str| (from.to_string(), to.to_string());
        assert_eq!((changes.split, changes.appeared), (vec![pair("new-001", "new-006")], vec!["new-007".into()]));
        assert_eq!(changes.merged, [pair("new-003", "new-002"), pair("new-004", "crow")]);
        assert_eq!(changes.vanished, ["new-005"]);
    }
}
