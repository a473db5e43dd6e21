//! Hiding labels of a fully labelled set, as the papers do.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Result, bail, ensure};
use rand_mt::Mt;

use crate::config::{ClassList, Split};

/// NumPy's `RandomState(seed).choice(n, count, replace=False)`.
fn numpy_choice(seed: u32, n: usize, count: usize) -> Vec<usize> {
    let (mut twister, mut order) = (Mt::new(seed), (0..n).collect::<Vec<_>>());
    for i in (1..n).rev() {
        let mask = (i + 1).next_power_of_two() - 1;
        let j = std::iter::repeat_with(|| twister.next_u32() as usize & mask).find(|&j| j <= i);
        order.swap(i, j.expect("the draws never end"));
    }
    order.truncate(count);
    order
}

fn known_classes(labels: &[Option<String>], known: Option<ClassList>) -> Result<HashSet<String>> {
    let mut classes: Vec<&String> = labels.iter().flatten().collect::<BTreeSet<_>>().into_iter().collect();
    // Numbered classes sort as numbers, so that the first 80 of 100 are 0 to 79.
    classes.sort_by_key(|name| name.parse::<u64>().ok());
    match known.unwrap_or(ClassList::First(classes.len().div_ceil(2))) {
        ClassList::First(count) => {
            ensure!(count <= classes.len(), "split.known is {count}, but the source has {} classes", classes.len());
            Ok(classes.into_iter().take(count).cloned().collect())
        }
        ClassList::Names(names) => match names.iter().find(|name| !classes.contains(name)) {
            Some(name) => {
                bail!("split.known names {name:?}, which is not a class of the source, as {:?} is", classes[0])
            }
            None => Ok(names.into_iter().collect()),
        },
    }
}

/// Keeps the labels of a share of the known classes' rows, drawn over all of them at once.
pub fn hide_labels(labels: &mut [Option<String>], split: &Split) -> Result<()> {
    let unlabelled = labels.iter().filter(|label| label.is_none()).count();
    ensure!(
        unlabelled == 0,
        "split.protocol = \"gcd\" hides labels of a fully labelled set, but {unlabelled} rows have none; \
         set it to \"none\""
    );
    let known = known_classes(labels, split.known.given())?;
    let candidates: Vec<usize> =
        (0..labels.len()).filter(|&row| labels[row].as_ref().is_some_and(|label| known.contains(label))).collect();
    let count = (split.labelled_share * candidates.len() as f64) as usize;
    let kept: HashSet<usize> =
        numpy_choice(split.seed, candidates.len(), count).into_iter().map(|i| candidates[i]).collect();
    labels.iter_mut().enumerate().filter(|(row, _)| !kept.contains(row)).for_each(|(_, label)| *label = None);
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
    fn only_known_classes_keep_labels() {
        let mut labels: Vec<_> = (0..15).map(|row| Some(["10", "2", "9"][row / 5].to_string())).collect();
        hide_labels(&mut labels, &Split { known: Auto::Is(ClassList::First(2)), ..Split::default() }).unwrap();
        let kept: Vec<usize> = (0..15).filter(|&row| labels[row].is_some()).collect();
        assert_eq!(kept, [6, 7, 9, 13, 14]);
    }
}
