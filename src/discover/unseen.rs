//! Groups among later rows that none of a run's categories explains.

use anyhow::Result;

use crate::cluster::{Rows, nearest_prototypes};
use crate::survey::modularity::{groups, tightness};

/// Fewer rows than this are alike by chance, or as one burst.
const SMALLEST: usize = 10;
/// The share of what a group's rows have in common under which their prototypes do not explain them.
const EXPLAINED: f32 = 0.3;

/// The places of each such group's `points`, which are a few thousand at most, and under the prototypes' metric.
pub fn unseen_groups(points: &Rows, prototypes: &Rows) -> Result<Vec<Vec<usize>>> {
    if points.len() < SMALLEST {
        return Ok(Vec::new());
    }
    let cosines = Vec::from_iter(nearest_prototypes(points, prototypes).into_iter().map(|choice| choice.cosine));
    // Two rows that share only their prototype have a cosine that is the product of theirs to it.
    let is_unseen = |group: &Vec<usize>| {
        let fit = group.iter().map(|&row| cosines[row]).sum::<f32>() / group.len() as f32;
        group.len() >= SMALLEST && fit.max(0.0).powi(2) < EXPLAINED * tightness(&points.select(group))
    };
    let all = Vec::from_iter(0..points.len());
    Ok(if is_unseen(&all) { vec![all] } else { groups(points)?.into_iter().filter(is_unseen).collect() })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::centroids;
    use crate::cluster::testing::blobs;

    #[test]
    fn a_blob_without_a_prototype_is_found_among_others_and_alone() -> Result<()> {
        let points = blobs(4, 20, 64, 0.7);
        let prototypes =
            |count| centroids(&points, (0..80).map(|row| (row, row % 4)).filter(|row| row.1 < count), count);
        let last = Vec::from_iter((3..80).step_by(4));
        assert!(unseen_groups(&points, &prototypes(4))?.is_empty());
        assert_eq!(unseen_groups(&points.select(&last), &prototypes(3))?, [Vec::from_iter(0..20)]);
        assert_eq!(unseen_groups(&points, &prototypes(3))?, [last]);
        Ok(())
    }
}
