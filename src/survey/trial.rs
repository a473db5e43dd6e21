//! Judging a training run by known classes whose labels it was not shown.

use serde::{Deserialize, Serialize};

use super::Half;
use crate::cluster::{Labels, Table};

/// Training fails if it is behind by this many standard errors.
const DOUBT: f64 = 1.5;
/// How much the gain usually differs from class to class. It counts as so many classes, since a few can agree by luck.
const USUAL_SPREAD: f64 = 0.2;
const USUAL_CLASSES: f64 = 2.0;
/// About what training a backbone adds to the score.
const USUAL_GAIN: f64 = 0.1;

/// How well the classes that posed as new came out, as their mean F-score.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// Without training.
    pub untrained: f64,
    /// With it.
    pub trained: f64,
    /// The standard error of their difference.
    pub error: f64,
    /// False if training did worse by more than chance explains.
    pub passed: bool,
}

impl Trial {
    /// How many of the training `rows` it takes.
    pub(crate) fn size(rows: usize, classes: usize) -> usize {
        (rows / 6).max(2000).max(20 * classes).min(rows)
    }

    /// What training adds to the log odds of being right. A gain counts for less as its error grows.
    pub(crate) fn lift(self) -> f64 {
        let trusted = USUAL_GAIN.powi(2) / (USUAL_GAIN.powi(2) + self.error.powi(2));
        let [before, after] = [self.untrained, self.untrained + trusted * (self.trained - self.untrained)]
            .map(|score| score.clamp(0.05, 0.95))
            .map(|score| (score / (1.0 - score)).ln());
        if self.passed { after - before } else { 0.0 }
    }
}

/// Labels with every second class hidden.
pub struct HeldOut {
    /// The other classes, renumbered.
    pub shown: Labels,
    /// Each hidden class's labelled rows, if it has several.
    hidden: Vec<Vec<usize>>,
}

impl HeldOut {
    /// None where there would be nothing to train on or to judge by. No class may be absent.
    pub fn new(labels: &Labels) -> Option<Self> {
        let (_, shown) = Labels { absent: Half::Odd.classes(labels).collect(), ..Half::Odd.hidden(labels) }.present();
        let hidden = Half::Odd.judged(labels);
        let is_usable = !hidden.is_empty() && shown.labelled().next().is_some();
        is_usable.then_some(Self { shown, hidden })
    }

    /// Each hidden class's F-score in its best new category. Only `share` of a class's rows are labelled.
    fn scores(&self, categories: &[usize], share: f64) -> Vec<f64> {
        let count = categories.iter().max().map_or(0, |last| last + 1);
        let sizes = Table::count(1, count, categories.iter().map(|&category| (0, category))).cells;
        let placed =
            self.hidden.iter().enumerate().flat_map(|(i, rows)| rows.iter().map(move |&row| (i, categories[row])));
        let held = Table::count(self.hidden.len(), count, placed);
        let score = |(i, rows): (usize, &Vec<usize>)| {
            let cells = held.row(i).iter().zip(&sizes).skip(self.shown.known);
            cells.map(|(&own, size)| 2.0 * own / (rows.len() as f64 + f64::max(own, share * size))).fold(0.0, f64::max)
        };
        self.hidden.iter().enumerate().map(score).collect()
    }

    /// From every row's category without training and with it. The shown classes' categories come first.
    pub fn judge(&self, untrained: &[usize], trained: &[usize]) -> Trial {
        let known_rows = untrained.iter().filter(|&&category| category < self.shown.known).count();
        let share = self.shown.labelled().count() as f64 / known_rows.max(1) as f64;
        let total: usize = self.hidden.iter().map(Vec::len).sum();
        let weights = || self.hidden.iter().map(|rows| rows.len() as f64 / total as f64);
        let [before, after] = [untrained, trained].map(|categories| self.scores(categories, share));
        let [untrained, trained] =
            [&before, &after].map(|scores| weights().zip(scores).map(|(weight, score)| weight * score).sum::<f64>());
        let gain = trained - untrained;
        let squares: f64 = before.iter().zip(&after).map(|(before, after)| (after - before - gain).powi(2)).sum();
        let variance = (squares + USUAL_CLASSES * USUAL_SPREAD.powi(2)) / (before.len() as f64 - 1.0 + USUAL_CLASSES);
        let error = (variance * weights().map(|weight| weight * weight).sum::<f64>()).sqrt();
        Trial { untrained, trained, error, passed: gain >= -DOUBT * error }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_gain_lifts_confidence_by_less_when_it_is_unsure() {
        let lift = |trained, error, passed| Trial { untrained: 0.5, trained, error, passed }.lift();
        assert!((lift(0.8, 0.0, true) - 4f64.ln()).abs() < 1e-9 && lift(1.0, 0.0, true).is_finite());
        assert!((0.0..0.7).contains(&lift(0.8, 0.1, true)) && lift(0.1, 0.0, false) == 0.0);
    }

    #[test]
    fn merging_or_splitting_the_hidden_classes_fails_and_a_few_stray_rows_do_not() {
        // Of 16 classes of 40 rows, the first 8 are half labelled. Those of even number stay known.
        let labels = Labels::new((0..640).map(|row| (row < 320 && row % 16 < 8).then_some(row % 16)).collect(), 8);
        let held_out = HeldOut::new(&labels).unwrap();
        let judge = |of_new_class: &dyn Fn(usize) -> usize| {
            let categories = |of_new_class: &dyn Fn(usize) -> usize| -> Vec<usize> {
                let is_known = |row: usize| row % 16 < 8 && row.is_multiple_of(2);
                (0..640).map(|row| if is_known(row) { row % 16 / 2 } else { 4 + of_new_class(row) }).collect()
            };
            held_out.judge(&categories(&|row| row % 16), &categories(of_new_class))
        };
        let renumbered = judge(&|row| 15 - row % 16);
        assert_eq!((renumbered.untrained, renumbered.trained, renumbered.passed), (1.0, 1.0, true));
        let strays = judge(&|row| if row < 16 { 0 } else { row % 16 });
        assert!(strays.passed && strays.trained < 1.0, "{strays:?}");
        // Each hidden class is merged with one that has no label, which recall alone would not show.
        for harmed in [judge(&|row| row % 8), judge(&|row| row % 32)] {
            assert!(!harmed.passed && (harmed.trained - 2.0 / 3.0).abs() < 1e-9, "{harmed:?}");
        }
        assert!(HeldOut::new(&Labels::new(vec![Some(0), Some(0), Some(1), None], 2)).is_none());
    }
}
