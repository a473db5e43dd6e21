//! What the labels tell about a set before any training: how many classes it has, which known ones do not occur among
//! its unlabelled rows, and how often an assignment will be right.
//!
//! All three come from rehearsals in which half of the known classes pose as new ones. No truth is involved.

mod absent;
mod count;
mod published;
mod reliability;
mod silhouette;
mod trial;

use anyhow::Result;
use candle_core::Device;
use serde::{Deserialize, Serialize};

pub use absent::absent_classes;
pub use reliability::{Calibration, Reliability};
pub use trial::{HeldOut, Trial};

use super::guided::Guide;
use super::{Labels, Metric, Rows};
use crate::config::{Estimator, MOST_CLASSES};

/// No count is considered whose classes would average fewer rows than this.
const SMALLEST_MEAN_SIZE: usize = 3;
/// Of the classes that stay known in a rehearsal, one labelled row in this many is hidden too.
const HIDE_ONE_IN: usize = 4;

/// An estimate of the class count, with the least and the most that fit the labels about as well.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Count {
    pub classes: usize,
    pub low: usize,
    pub high: usize,
}

/// The guided clustering of all rows under only some of the labels.
struct Rehearsal {
    shown: Labels,
    /// The classes of this parity pose as new.
    parity: usize,
    points: Rows,
    guide: Guide,
}

impl Rehearsal {
    fn new(points: &Rows, labels: &Labels, parity: usize, device: &Device) -> Result<Self> {
        let mut shown = without_classes(labels, parity);
        for rows in shown.by_class() {
            rows.into_iter().skip(HIDE_ONE_IN - 1).step_by(HIDE_ONE_IN).for_each(|row| shown.of_row[row] = None);
        }
        let points = Metric::fit(points, &shown).apply(points);
        Ok(Self { guide: Guide::new(&points, &shown, 2 * labels.known, device)?, shown, parity, points })
    }

    /// The labelled rows of the classes that pose as new, with their classes.
    fn posing(&self, labels: &Labels) -> impl Iterator<Item = (usize, usize)> {
        labels.labelled().filter(|(_, class)| class % 2 == self.parity)
    }
}

fn without_classes(labels: &Labels, parity: usize) -> Labels {
    Labels::new(labels.of_row.iter().map(|class| class.filter(|class| class % 2 != parity)).collect(), labels.known)
}

/// The share of the known classes' rows that is labelled, from how often a labelled row's mutual neighbours are
/// labelled with its class. Those with another class's label tell how many neighbours are of another class.
fn labelled_share(rehearsals: &[Rehearsal], labels: &Labels) -> f64 {
    const ASKED: usize = 5;
    const LEAST_PURITY: f64 = 0.4;
    let (mut all, mut same, mut other) = (0.0, 0.0, 0.0);
    for rehearsal in rehearsals {
        let nearest = |row: usize| rehearsal.guide.neighbours[row].iter().copied().take(ASKED);
        for (row, class) in rehearsal.posing(labels) {
            for neighbour in nearest(row).filter(|&neighbour| nearest(neighbour).any(|back| back == row)) {
                all += 1.0;
                match labels.of_row[neighbour] {
                    Some(label) if label == class => same += 1.0,
                    Some(_) => other += 1.0,
                    None => {}
                }
            }
        }
    }
    let of_all_rows = labels.labelled().count() as f64 / labels.of_row.len() as f64;
    let of_own_class = f64::max(all - other / of_all_rows, LEAST_PURITY * all).max(1.0);
    (same / of_own_class).clamp(of_all_rows, 1.0)
}

pub struct Survey {
    /// Without the absent classes, of which there are `absent`.
    points: Rows,
    labels: Labels,
    absent: usize,
    /// None where too few classes have two labels.
    rehearsals: Option<[Rehearsal; 2]>,
    device: Device,
}

impl Survey {
    /// `points` have length 1.
    pub fn new(points: &Rows, labels: &Labels, device: &Device) -> Result<Self> {
        let (absent, (rows, labels)) = (labels.absent.len(), labels.present());
        let points = points.select(&rows);
        let points = Metric::narrowing(&points).map(|narrow| narrow.apply(&points)).unwrap_or(points);
        let has_pairs = |parity: usize| labels.by_class().iter().skip(parity).step_by(2).any(|rows| rows.len() > 1);
        let rehearse = |parity| Rehearsal::new(&points, &labels, parity, device);
        let rehearsals = if has_pairs(0) && has_pairs(1) { Some([rehearse(0)?, rehearse(1)?]) } else { None };
        Ok(Self { points, labels, absent, rehearsals, device: device.clone() })
    }

    /// Known and new classes together, the absent ones included.
    pub fn count(&self, estimator: Estimator) -> Result<Count> {
        let (points, labels, fewest) = (&self.points, &self.labels, self.labels.known.max(1));
        let most = (points.len() / SMALLEST_MEAN_SIZE).min(1000.max(10 * fewest)).max(fewest + 1).min(points.len());
        let exactly = |classes: usize| Count { classes, low: classes, high: classes };
        let Count { classes, low, high } = match (&self.rehearsals, estimator) {
            (None, _) => exactly(silhouette::best_cut(points, fewest, most, &self.device)?),
            (Some(rehearsals), Estimator::HeldOut) => count::held_out(points, labels, rehearsals, most, &self.device)?,
            (_, Estimator::Vaze) => exactly(published::vaze(points, labels, most, &self.device)?),
            (_, Estimator::Dtc) => exactly(published::dtc(points, labels, most, &self.device)?),
        };
        let [classes, low, high] =
            [classes, low, high].map(|count| (count.min(most).max(fewest) + self.absent).min(MOST_CLASSES));
        Ok(Count { classes, low, high })
    }

    /// How often assignments into so many `classes` were right in the rehearsals, if there were any.
    pub fn reliability(&self, classes: usize) -> Result<Option<Reliability>> {
        let count = classes.saturating_sub(self.absent).clamp(1, self.points.len());
        self.rehearsals.as_ref().map(|rehearsals| Reliability::measure(rehearsals, &self.labels, count)).transpose()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    /// Of 12 classes of 40 rows, the first `known` have `each` rows labelled.
    fn survey(known: usize, each: usize, noise: f64) -> Survey {
        let of_row = (0..480).map(|row| (row < 12 * each && row % 12 < known).then_some(row % 12)).collect();
        Survey::new(&blobs(12, 40, 48, noise), &Labels::new(of_row, known), &Device::Cpu).unwrap()
    }

    #[test]
    fn the_count_is_found_with_many_labels_one_a_class_or_none() {
        for (known, each) in [(6, 20), (12, 20), (3, 5), (4, 1), (0, 0)] {
            assert_eq!(survey(known, each, 0.5).count(Estimator::HeldOut).unwrap().classes, 12, "{known} x {each}");
        }
    }

    #[test]
    fn the_papers_estimators_come_close_on_plain_data() {
        for estimator in [Estimator::Vaze, Estimator::Dtc] {
            // In many dimensions k-means spends its spare clusters on single rows, and no count scores worse.
            let labels =
                Labels::new((0..480).map(|row| (row < 240 && row % 12 < 10).then_some(row % 12)).collect(), 10);
            let classes =
                Survey::new(&blobs(12, 40, 6, 0.1), &labels, &Device::Cpu).unwrap().count(estimator).unwrap().classes;
            assert!((10..=15).contains(&classes), "{estimator:?}: {classes}");
        }
    }

    #[test]
    fn confidence_falls_with_noise() {
        let mean = |noise| {
            let reliability = survey(6, 20, noise).reliability(12).unwrap().unwrap();
            Calibration::new(reliability, (0..100).map(|i| i as f32).collect(), 0.5).confidence(50.0)
        };
        assert!(mean(0.5) > 0.9 && mean(4.0) < 0.5, "{} and {}", mean(0.5), mean(4.0));
    }
}
