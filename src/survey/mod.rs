//! What the labels tell about a set before any training: how many classes it has, which known ones do not occur among
//! its unlabelled rows, and how often an assignment will be right.
//!
//! All three come from rehearsals in which half of the known classes pose as new ones. No truth is involved.

mod absent;
mod count;
mod familiarity;
mod half;
pub mod modularity;
mod published;
mod regroup;
mod rehearsal;
mod reliability;
mod trial;

use anyhow::Result;
use candle_core::Device;

pub use absent::absent_classes;
pub use count::Count;
pub use familiarity::Familiarity;
use half::Half;
use rehearsal::{HIDE_ONE_IN, Rehearsal, labelled_share, trust};
pub use reliability::{Calibration, Reliability};
pub use trial::{HeldOut, Trial};

use crate::cluster::{Guide, Labels, Metric, Rows, distinct_neighbours, neighbour_count, ordered_centroids};
use crate::config::{Estimator, MOST_CLASSES};

/// No count is considered whose classes would average fewer rows than this.
const SMALLEST_MEAN_SIZE: usize = 3;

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
        let has_pairs = Half::BOTH.iter().all(|half| !half.judged(&labels).is_empty());
        let rehearse = |half| Rehearsal::new(&points, &labels, half, device);
        let rehearsals = if has_pairs { Some([rehearse(Half::Even)?, rehearse(Half::Odd)?]) } else { None };
        Ok(Self { points, labels, absent, rehearsals, device: device.clone() })
    }

    /// Known and new classes together, the absent ones included.
    pub fn count(&self, estimator: Estimator) -> Result<Count> {
        let (points, labels, fewest) = (&self.points, &self.labels, self.labels.known.max(1));
        let most = (points.len() / SMALLEST_MEAN_SIZE).min(1000.max(10 * fewest)).max(fewest + 1).min(points.len());
        let most = most.min(labels.known + labels.unlabelled().len());
        let exactly = |classes: usize| Count { classes, low: classes, high: classes };
        let Count { classes, low, high } = match (&self.rehearsals, estimator) {
            (Some(_), Estimator::Vaze) => exactly(published::vaze(points, labels, most, &self.device)?),
            (Some(_), Estimator::Dtc) => exactly(published::dtc(points, labels, most, &self.device)?),
            _ => self.own_count(fewest, most)?,
        };
        let [classes, low, high] =
            [classes, low, high].map(|count| (count.min(most).max(fewest) + self.absent).min(MOST_CLASSES));
        Ok(Count { classes, low, high })
    }

    /// What the rows suggest, giving way to the rehearsals as the labels grow.
    fn own_count(&self, fewest: usize, most: usize) -> Result<Count> {
        let (labels, rows) = (&self.labels, self.points.len());
        let points = Metric::fit(&self.points, labels).apply(&self.points);
        let (smoothing, asked) = (neighbour_count(rows, 2 * fewest), modularity::asked(rows));
        let neighbours = distinct_neighbours(&points, labels, asked.max(smoothing), &self.device)?;
        let nearest =
            |count: usize| Vec::from_iter(neighbours.iter().map(|list| list[..count.min(list.len())].to_vec()));
        let guide = Guide::among(nearest(smoothing), &points, labels, &self.device)?;
        let mut count = modularity::by_neighbours(&guide.tree, &nearest(asked), fewest, most);
        if let Some(rehearsals) = &self.rehearsals {
            count = count.towards(count::held_out(&guide.tree, labels, rehearsals, most), trust(labels));
        }
        let most = most.max(fewest);
        let clusters = modularity::settled(&guide.tree, (count.classes.round() as usize).clamp(fewest, most), most);
        let mut categories = clusters;
        if let Some(familiarity) = Familiarity::new(|rows| Ok(self.points.select(rows)), labels)? {
            let prototypes =
                ordered_centroids(&points, labels, &guide.partition(&points, labels, clusters)?, clusters)?;
            categories = familiarity.regroup(&points, labels, prototypes, usize::MAX)?.categories();
        }
        // Strangers are found only in part, and their groups are a guess.
        let gained = categories.saturating_sub(clusters);
        let [low, high] =
            [count.low, count.high].map(|count| (count * categories as f64 / clusters as f64).round() as usize);
        let [classes, low, high] = [categories, low.min(categories - gained / 2), high.max(categories) + 2 * gained];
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
        // Of each set 10 classes are known. No count is under that, so each range must lie above it.
        for (classes, range) in [(12, 11..=14), (20, 16..=24), (30, 23..=37)] {
            let label = |row: usize| (row < 20 * classes && row % classes < 10).then_some(row % classes);
            let labels = Labels::new((0..40 * classes).map(label).collect(), 10);
            // In many dimensions k-means spends its spare clusters on single rows, and no count scores worse.
            let survey = Survey::new(&blobs(classes, 40, 6, 0.3), &labels, &Device::Cpu).unwrap();
            for estimator in [Estimator::Vaze, Estimator::Dtc] {
                let found = survey.count(estimator).unwrap().classes;
                assert!(range.contains(&found), "{estimator:?}: {found} of {classes}");
            }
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
