//! Rows that have little in common with the rest of a set: blank frames, blurs, and pictures of something else.
//!
//! Such rows are often alike, and so fit a category of their own well. What gives them away is how little they have of
//! what a set's images share, which is the mean of their embeddings.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::Points;
use crate::cluster::Labels;

const SAMPLED: usize = 4000;
/// A row is far if it is this many standard deviations under the usual likeness.
const FAR: f32 = 3.0;
/// If more than this share of the rows is far, the set is of several kinds, and none of them is junk.
const MOST_FAR: f32 = 0.15;

#[derive(Clone, Serialize, Deserialize)]
pub struct Bulk {
    mean: Vec<f32>,
    /// The least likeness of a row in each known class, and in a new category.
    floors: Vec<f32>,
    floor: f32,
}

fn median(mut values: Vec<f32>) -> Option<f32> {
    values.sort_unstable_by(f32::total_cmp);
    values.get(values.len() / 2).copied()
}

impl Bulk {
    /// With each row's likeness. None if the set has no bulk.
    pub fn fit(points: &dyn Points, labels: &Labels) -> Result<(Option<Self>, Vec<f32>)> {
        let order = labels.rows_in_order();
        let mean = points.read(&order[..SAMPLED.min(order.len())])?.mean();
        let (bulk, mut likeness) = (Self { mean, floors: Vec::new(), floor: 0.0 }, Vec::new());
        points.scan(&Vec::from_iter(0..order.len()), &mut |_, points| {
            likeness.extend(points.iter().map(|point| bulk.likeness(point)));
            Ok(())
        })?;
        let usual = median(likeness.clone()).unwrap_or(0.0);
        // Of a normal distribution, this is the standard deviation.
        let reach = FAR * 1.4826 * median(likeness.iter().map(|own| (own - usual).abs()).collect()).unwrap_or(0.0);
        // A class that a person has labelled belongs, wherever it lies.
        let of_class = |rows: Vec<usize>| match median(rows.into_iter().map(|row| likeness[row]).collect()) {
            Some(own) if own < usual - reach => f32::MIN,
            own => own.unwrap_or(usual).min(usual) - reach,
        };
        let bulk = Self { floors: labels.by_class().into_iter().map(of_class).collect(), floor: usual - reach, ..bulk };
        let far = likeness.iter().filter(|&&own| own < bulk.floor).count();
        Ok(((far as f32 <= MOST_FAR * order.len() as f32).then_some(bulk), likeness))
    }

    /// A logarithm, so that it has room below even in a set whose images share little.
    pub fn likeness(&self, point: &[f32]) -> f32 {
        self.mean.iter().zip(point).map(|(mean, value)| mean * value).sum::<f32>().max(1e-6).ln()
    }

    pub fn is_far(&self, likeness: f32, category: usize) -> bool {
        likeness < *self.floors.get(category).unwrap_or(&self.floor)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_small_group_of_another_kind_is_far_unless_it_is_labelled_or_large() -> Result<()> {
        // Blob 0 is the bulk, in 200 rows, and blob 1 is in some more.
        let far = |others: usize, is_labelled: bool| -> Result<usize> {
            let rows = Vec::from_iter((0..400).filter(|row| row % 2 == 0 || row / 2 < others));
            let labels = Labels::new(rows.iter().map(|&row| (is_labelled && row == 1).then_some(0)).collect(), 1);
            let (bulk, likeness) = Bulk::fit(&blobs(2, 200, 64, 0.8).select(&rows), &labels)?;
            let is_far = |i: usize| bulk.as_ref().is_some_and(|bulk| bulk.is_far(likeness[i], 1 - rows[i] % 2));
            assert!((0..rows.len()).filter(|&i| rows[i] % 2 == 0 && is_far(i)).count() < 6);
            Ok((0..rows.len()).filter(|&i| rows[i] % 2 == 1 && is_far(i)).count())
        };
        assert!(far(10, false)? == 10 && far(10, true)? < 3 && far(80, false)? == 0);
        Ok(())
    }
}
