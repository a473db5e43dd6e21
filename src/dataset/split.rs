//! Hiding labels of a fully labelled set, as the papers do.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use rand_mt::Mt;

use crate::config::{ClassList, Protocol, Split};

/// NumPy's `RandomState(seed).choice(n, count, replace=False)`.
pub fn numpy_choice(seed: u32, n: usize, count: usize) -> Vec<usize> {
    let (mut twister, mut order) = (Mt::new(seed), (0..n).collect::<Vec<_>>());
    for i in (1..n).rev() {
        let mask = (i + 1).next_power_of_two() - 1;
        let j = std::iter::repeat_with(|| twister.next_u32() as usize & mask).find(|&j| j <= i);
        order.swap(i, j.expect("the draws never end"));
    }
    order.truncate(count);
    order
}

/// The classes that `list`, the value of `key`, picks among `classes`.
fn pick(list: ClassList, classes: Vec<String>, key: &str, among: &str) -> Result<Vec<String>> {
    match list {
        ClassList::First(count) => {
            ensure!(count <= classes.len(), "{key} is {count}, but {among} has {} classes", classes.len());
            Ok(classes.into_iter().take(count).collect())
        }
        ClassList::Names(names) => match names.iter().find(|name| !classes.contains(name)) {
            Some(name) => bail!(
                "{key} names {name:?}, which is not a class of {among}: {:?} are",
                &classes[..classes.len().min(3)]
            ),
            None => Ok(classes.into_iter().filter(|class| names.contains(class)).collect()),
        },
    }
}

/// Keeps the labels of the private classes, and of a share of the other known classes' rows, drawn over all of those
/// at once. `published` names a benchmark's known classes.
pub fn hide_labels(labels: &mut [Option<String>], split: &Split, published: Option<Vec<String>>) -> Result<()> {
    let unlabelled = labels.iter().filter(|label| label.is_none()).count();
    ensure!(
        unlabelled == 0,
        "split.protocol hides labels of a fully labelled set, but {unlabelled} rows have none; set it to \"none\""
    );
    let is_universal = split.protocol == Protocol::Universal;
    ensure!(is_universal || split.private.given().is_none(), "split.private needs split.protocol = \"universal\"");
    let mut classes: Vec<String> = labels.iter().flatten().collect::<BTreeSet<_>>().into_iter().cloned().collect();
    // Numbered classes sort as numbers, so that the first 80 of 100 are 0 to 79.
    classes.sort_by_key(|name| name.parse::<u64>().ok());
    if split.shuffle {
        classes =
            numpy_choice(split.seed, classes.len(), classes.len()).into_iter().map(|i| classes[i].clone()).collect();
    }
    let usual = match published.filter(|_| !split.shuffle) {
        _ if is_universal => ClassList::First(classes.len() - (classes.len() / 5).max(1)),
        Some(names) => ClassList::Names(names.into_iter().filter(|name| classes.contains(name)).collect()),
        None => ClassList::First(classes.len().div_ceil(2)),
    };
    let known = pick(split.known.given().unwrap_or(usual), classes, "split.known", "the source")?;
    // The private classes are the last of the known ones.
    let private = split.private.given().unwrap_or(ClassList::First(if is_universal { known.len() / 4 } else { 0 }));
    let private = pick(private, known.iter().rev().cloned().collect(), "split.private", "split.known")?;

    let (known, private): (HashSet<String>, HashSet<String>) =
        (known.into_iter().collect(), private.into_iter().collect());
    let is_in =
        |classes: &HashSet<String>, label: &Option<String>| label.as_ref().is_some_and(|label| classes.contains(label));
    let candidates: Vec<usize> =
        (0..labels.len()).filter(|&row| is_in(&known, &labels[row]) && !is_in(&private, &labels[row])).collect();
    let count = (split.labelled_share * candidates.len() as f64) as usize;
    let kept: HashSet<usize> =
        numpy_choice(split.seed, candidates.len(), count).into_iter().map(|i| candidates[i]).collect();
    let hidden = labels.iter_mut().enumerate().filter(|(row, label)| !kept.contains(row) && !is_in(&private, label));
    hidden.for_each(|(_, label)| *label = None);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Auto;

    #[test]
    fn the_draw_is_numpys() {
        // np.random.RandomState(0).choice(10, 5, replace=False)
        assert_eq!(numpy_choice(0, 10, 5), [2, 8, 4, 9, 1]);
    }

    #[test]
    fn the_universal_split_is_six_two_two() {
        let mut labels: Vec<_> = (0..1000).map(|row| Some((row / 100).to_string())).collect();
        hide_labels(&mut labels, &Split { protocol: Protocol::Universal, ..Split::default() }, None).unwrap();
        let kept = |rows: std::ops::Range<usize>| labels[rows].iter().flatten().count();
        assert_eq!([kept(0..600), kept(600..800), kept(800..1000)], [300, 200, 0]);
    }

    #[test]
    fn only_known_classes_keep_labels() {
        let mut labels: Vec<_> = (0..15).map(|row| Some(["10", "2", "9"][row / 5].to_string())).collect();
        hide_labels(&mut labels, &Split { known: Auto::Is(ClassList::First(2)), ..Split::default() }, None).unwrap();
        let kept: Vec<usize> = (0..15).filter(|&row| labels[row].is_some()).collect();
        assert_eq!(kept, [6, 7, 9, 13, 14]);
    }
}
