//! From clusters to named prototypes, and from prototypes back to rows.

use std::borrow::Cow;

use anyhow::Result;
use rayon::prelude::*;

use super::neighbours::argmin;
use super::products::map_products;
use super::{Labels, Rows, best_matching};
use crate::kernels::product;

/// The temperature that turns cosines to prototypes into probabilities, as in training.
const TEMPERATURE: f32 = 0.1;

/// The unit-length mean of each of `count` groups, from `(row, group)` pairs. An empty group gets zeros.
pub fn centroids(points: &Rows, members: impl IntoIterator<Item = (usize, usize)>, count: usize) -> Rows {
    let mut groups = vec![Vec::new(); count];
    members.into_iter().for_each(|(row, group)| groups[group].push(row));
    let sum = |rows: &Vec<usize>| {
        let mut sums = vec![0.0; points.width];
        rows.iter().for_each(|&row| sums.iter_mut().zip(points.row(row)).for_each(|(sum, value)| *sum += value));
        sums
    };
    Rows { values: groups.par_iter().flat_map_iter(sum).collect(), width: points.width }.into_unit()
}

/// The clusters in a new order: first the one matched to each known class, then the rest.
///
/// The matching maximises the labelled rows that land in their own class's cluster. Among equal matchings, a class
/// takes the prototype nearest to its labelled rows.
pub fn known_first(points: &Rows, labels: &Labels, clusters: &[usize], prototypes: &Rows) -> Result<Vec<usize>> {
    let mut gains = labels.against(clusters, prototypes.len());
    let likeness = product(centroids(points, labels.labelled(), labels.known).operand(), prototypes.operand().t());
    // All the tie-breaks together stay under one row's worth.
    let weight = 0.25 / labels.known as f64;
    gains.cells.iter_mut().zip(likeness).for_each(|(gain, cosine)| *gain += weight * f64::from(cosine));
    let mut order: Vec<usize> = best_matching(&gains)?.into_iter().flatten().collect();
    let unmatched: Vec<usize> = (0..prototypes.len()).filter(|cluster| !order.contains(cluster)).collect();
    order.extend(unmatched);
    Ok(order)
}

/// The centroids of `count` clusters, with known class `i` in row `i`.
pub fn ordered_centroids(points: &Rows, labels: &Labels, clusters: &[usize], count: usize) -> Result<Rows> {
    let prototypes = centroids(points, clusters.iter().copied().enumerate(), count);
    Ok(prototypes.select(&known_first(points, labels, clusters, &prototypes)?))
}

#[derive(Clone, Copy, Debug)]
pub struct Choice {
    pub prototype: usize,
    pub cosine: f32,
    /// The best of the others, if there are any.
    pub runner_up: Option<usize>,
    /// Its lead in cosine over that.
    pub margin: f32,
    /// The softmax over the prototypes.
    pub probability: f32,
}

pub fn nearest_prototypes(points: &Rows, prototypes: &Rows) -> Vec<Choice> {
    choose_prototypes(points, prototypes, &[], |_| None)
}

/// For each row, the prototype that is `given` for it, or else the nearest that is not `barred`, which ascends.
pub fn choose_prototypes(
    points: &Rows,
    prototypes: &Rows,
    barred: &[usize],
    given: impl Fn(usize) -> Option<usize> + Sync,
) -> Vec<Choice> {
    choose(points, prototypes, &[], barred, given)
}

/// A prototype for each category, and then any further ones of known classes that have several modes.
#[derive(Clone)]
pub struct Prototypes {
    pub rows: Rows,
    /// The class of each further one.
    pub modes: Vec<usize>,
}

impl From<Rows> for Prototypes {
    fn from(rows: Rows) -> Self {
        Self { rows, modes: Vec::new() }
    }
}

impl Prototypes {
    pub fn categories(&self) -> usize {
        self.rows.len() - self.modes.len()
    }

    /// One for each category.
    pub fn main(&self) -> Rows {
        self.rows.select(&Vec::from_iter(0..self.categories()))
    }

    /// As [`choose_prototypes`], where a category is as near as the nearest of its own.
    pub fn choose(
        &self,
        points: &Rows,
        barred: &[usize],
        given: impl Fn(usize) -> Option<usize> + Sync,
    ) -> Vec<Choice> {
        choose(points, &self.rows, &self.modes, barred, given)
    }
}

fn choose(
    points: &Rows,
    prototypes: &Rows,
    modes: &[usize],
    barred: &[usize],
    given: impl Fn(usize) -> Option<usize> + Sync,
) -> Vec<Choice> {
    let count = prototypes.len() - modes.len();
    let open: Vec<usize> = (0..count).filter(|k| barred.binary_search(k).is_err()).collect();
    map_products(points, prototypes, |row, all| {
        let mut cosines = Cow::from(&all[..count]);
        for (&class, &cosine) in modes.iter().zip(&all[count..]) {
            cosines.to_mut()[class] = cosines[class].max(cosine);
        }
        let prototype = given(row).unwrap_or_else(|| open[argmin(open.iter().map(|&k| -cosines[k])).0]);
        let (cosine, rivals) = (cosines[prototype], || open.iter().copied().filter(|&k| k != prototype));
        let odds: f32 = rivals().map(|k| ((cosines[k] - cosine) / TEMPERATURE).exp()).sum();
        let runner_up = rivals().max_by(|&a, &b| cosines[a].total_cmp(&cosines[b]));
        let margin = cosine - runner_up.map_or(-1.0, |k| cosines[k]);
        Choice { prototype, cosine, runner_up, margin, probability: (1.0 + odds).recip() }
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn known_classes_keep_their_index() {
        let points = blobs(5, 20, 16, 0.1);
        // Blobs 3 and 1 are the known classes 0 and 1.
        let of_row = (0..100).map(|row| [3, 1].iter().position(|&blob| row < 50 && blob == row % 5)).collect();
        let prototypes =
            ordered_centroids(&points, &Labels::new(of_row, 2), &Vec::from_iter((0..100).map(|row| row % 5)), 5)
                .unwrap();
        let chosen = nearest_prototypes(&points, &prototypes);
        assert_eq!((chosen[3].prototype, chosen[1].prototype), (0, 1));
        assert!(
            (0..100).all(|row| chosen[row].prototype == chosen[row % 5].prototype && chosen[row].probability > 0.5)
        );
        assert!([0, 2, 4].iter().all(|&row| chosen[row].prototype >= 2));
    }
}
