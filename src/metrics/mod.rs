//! Scores of predicted categories against the truth, as pure functions over Arrow columns.

mod agreement;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use arrow_array::{Array, BooleanArray, StringArray};
use serde::{Deserialize, Serialize};

use crate::cluster::{Table, best_matching};

/// Fractions between 0 and 1. One is absent when no row bears on it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scores {
    /// Accuracy under one Hungarian matching of categories to true classes.
    pub all: Option<f64>,
    /// The same matching, on the rows of known classes.
    pub old: Option<f64>,
    /// The same matching, on the other rows.
    pub new: Option<f64>,
    /// The harmonic mean of those two.
    pub h_score: Option<f64>,
    /// The same, with `old` counted twice.
    pub h_score_3: Option<f64>,
    /// With no matching: a row of a known class must get that name, and any other row a new category.
    pub name_accuracy: Option<f64>,
    /// The same, on the rows of known classes.
    pub name_accuracy_old: Option<f64>,
    /// SEPNet's Eq. 10: the share of new-class rows that got the name of a private class.
    pub ntr: Option<f64>,
    /// Normalised mutual information.
    pub nmi: Option<f64>,
    /// The adjusted Rand index.
    pub ari: Option<f64>,
}

pub struct Scored<'a> {
    pub scores: Scores,
    /// The true class that each row's category is matched to; null where there are more categories than classes.
    pub matched: StringArray,
    pub correct: BooleanArray,
    /// How many rows have each `(truth, category)`.
    pub confusion: BTreeMap<(&'a str, &'a str), i64>,
}

/// CURE's Eq. 16 with `weight` 1, and its Eq. 17 with `weight` 2.
pub fn h_score(old: f64, new: f64, weight: f64) -> f64 {
    if old * new == 0.0 { 0.0 } else { (1.0 + weight) * old * new / (old + weight * new) }
}

/// The distinct names in sorted order, and each row's place among them.
fn encode(column: &StringArray) -> (Vec<&str>, Vec<usize>) {
    let names: Vec<&str> = column.iter().flatten().collect::<BTreeSet<_>>().into_iter().collect();
    let codes = column.iter().flatten().map(|name| names.partition_point(|other| *other < name)).collect();
    (names, codes)
}

/// Scores the unlabelled rows. Each must have a category and a truth. `known` names the classes that had labels, and `private`
/// those of them that no unlabelled training row belongs to.
pub fn score<'a>(
    categories: &'a StringArray,
    truth: &'a StringArray,
    known: &BTreeSet<&str>,
    private: &BTreeSet<&str>,
) -> Result<Scored<'a>> {
    ensure!(
        categories.len() == truth.len() && categories.null_count() + truth.null_count() == 0,
        "a row that is to be scored has no category or no truth"
    );
    let ((category_names, predicted), (class_names, actual)) = (encode(categories), encode(truth));
    let pairs = || predicted.iter().copied().zip(actual.iter().copied());
    let table = Table::count(category_names.len(), class_names.len(), pairs());
    let matching = best_matching(&table)?;

    let share = |among: &dyn Fn(usize) -> bool, holds: &dyn Fn(usize) -> bool| {
        let (count, held) = (0..actual.len())
            .filter(|&row| among(row))
            .fold((0, 0), |(n, k), row| (n + 1, k + usize::from(holds(row))));
        (count > 0).then(|| held as f64 / count as f64)
    };
    let is_old = |row: usize| known.contains(truth.value(row));
    let is_correct = |row: usize| matching[predicted[row]] == Some(actual[row]);
    let is_named_right = |row: usize| match is_old(row) {
        true => categories.value(row) == truth.value(row),
        false => !known.contains(categories.value(row)),
    };
    let (old, new) = (share(&is_old, &is_correct), share(&|row| !is_old(row), &is_correct));
    let scores = Scores {
        all: share(&|_| true, &is_correct),
        old,
        new,
        h_score: old.zip(new).map(|(old, new)| h_score(old, new, 1.0)),
        h_score_3: old.zip(new).map(|(old, new)| h_score(old, new, 2.0)),
        name_accuracy: share(&|_| true, &is_named_right),
        name_accuracy_old: share(&is_old, &is_named_right),
        ntr: share(&|row| !is_old(row), &|row| private.contains(categories.value(row))),
        nmi: (!actual.is_empty()).then(|| agreement::normalised_mutual_information(&table)),
        ari: (!actual.is_empty()).then(|| agreement::adjusted_rand_index(&table)),
    };

    let mut confusion = BTreeMap::new();
    pairs().for_each(|(category, class)| {
        *confusion.entry((class_names[class], category_names[category])).or_default() += 1
    });
    Ok(Scored {
        scores,
        matched: predicted.iter().map(|&category| matching[category].map(|class| class_names[class])).collect(),
        correct: (0..actual.len()).map(|row| Some(is_correct(row))).collect(),
        confusion,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn scores(categories: &str, truth: &str, known: &str) -> Scores {
        let column = |text: &str| StringArray::from_iter_values(text.split_whitespace());
        score(&column(categories), &column(truth), &known.split_whitespace().collect(), &["p"].into()).unwrap().scores
    }

    #[test]
    fn old_and_new_are_read_off_one_matching() {
        // The category `a` holds most of the new class x, so the known class a is left with `n`.
        let found = scores("a a n a a a p b", "a a a x x x x b", "a b p");
        assert_eq!((found.all, found.old, found.new), (Some(5.0 / 8.0), Some(0.5), Some(0.75)));
        assert_eq!((found.h_score, found.h_score_3), (Some(0.6), Some(0.5625)));
        assert_eq!(
            (found.name_accuracy, found.name_accuracy_old, found.ntr),
            (Some(3.0 / 8.0), Some(0.75), Some(0.25))
        );
        // sklearn.metrics.normalized_mutual_info_score and adjusted_rand_score of the two lists
        assert!((found.nmi.unwrap() - 0.5407431270453636).abs() < 1e-12 && (found.ari.unwrap() - 0.125).abs() < 1e-12);
    }

    #[test]
    fn a_null_is_refused_and_shifts_no_row() {
        let (categories, truth) = (StringArray::from(vec!["a", "b"]), StringArray::from(vec![None, Some("b")]));
        assert!(score(&categories, &truth, &BTreeSet::new(), &BTreeSet::new()).is_err());
    }

    #[test]
    fn a_score_without_rows_is_absent() {
        let found = scores("n n", "x x", "a");
        assert_eq!((found.all, found.old, found.h_score), (Some(1.0), None, None));
        assert_eq!((found.nmi, found.ari), (Some(1.0), Some(1.0)));
        assert_eq!(scores("", "", "a"), Scores::default());
    }
}
