//! Which known classes do not occur among the unlabelled rows.
//!
//! Where a class occurs, its labelled and unlabelled rows mix: they are often each other's nearest neighbours. Where
//! it does not, its labelled rows keep to themselves, however near another class lies. They do so too where whole
//! bursts of photos were labelled, so the rule holds only if some classes mix about as much as chance would have it.

use candle_core::Device;
use rayon::prelude::*;

use super::Half;
use crate::cluster::neighbours::{ON_CPU, argmin, copy_cost, neighbours_beyond};
use crate::cluster::{Labels, Metric, Rows, centroids, map_products};

const NEIGHBOURS: usize = 3;
/// A class is judged on at most this many of its labelled rows, among this many of the other rows nearest to it.
const OWN_ROWS: usize = 100;
const OTHER_ROWS: usize = 400;
/// With fewer labels there is too little to go on, and the class counts as present.
const FEWEST_LABELS: usize = 4;
/// A class is absent if it mixes less than this share of what is typical, and less than `MIXED` outright.
const SHARE_OF_TYPICAL: f64 = 0.55;
const MIXED: f64 = 0.3;
/// And only if that is this many standard errors under what is typical: a few rows can keep to themselves by chance.
const SIGNIFICANT: f64 = 3.0;
/// Among more classes than this the bar rises, so that chance picks no more of them.
const USUAL_CLASSES: f64 = 100.0;
/// A class mixes freely if it reaches this share of what its labelled rows and the unlabelled ones nearest to it would
/// under random labelling. Those include rows of new classes, so it is well under 1.
const FREELY: f64 = 0.62;

/// Of the mutual neighbours of a class's labelled rows that could be of the class, the share that is unlabelled,
/// and how many pairs that rests on.
/// `likeness` has each row's cosine to the class's mean, and whether no other known class is nearer.
fn mixing(
    points: &Rows,
    labels: &Labels,
    own: &[usize],
    likeness: impl Fn(usize) -> (f32, bool),
    copy: f32,
) -> (f64, f64) {
    // Thinning both kinds of row alike keeps their proportion.
    let step = own.len().div_ceil(OWN_ROWS);
    let is_other = |&row: &usize| labels.of_row[row] != labels.of_row[own[0]];
    let mut others: Vec<(f32, usize)> =
        (0..points.len()).filter(is_other).step_by(step).map(|row| (-likeness(row).0, row)).collect();
    if others.len() > OTHER_ROWS {
        others.select_nth_unstable_by(OTHER_ROWS, |a, b| a.0.total_cmp(&b.0));
        others.truncate(OTHER_ROWS);
    }
    let mut rows: Vec<usize> = own.iter().copied().step_by(step).collect();
    let judged = rows.len();
    rows.extend(others.into_iter().map(|other| other.1));

    let lists = neighbours_beyond(&points.select(&rows), NEIGHBOURS, copy, &Device::Cpu).expect(ON_CPU);
    let (mut labelled, mut unlabelled) = (0.0, 0.0);
    for (i, &j) in (0..judged).flat_map(|i| lists[i].iter().map(move |j| (i, j))) {
        if lists[j].contains(&i) && likeness(rows[j]).1 {
            labelled += f64::from(u8::from(j < judged));
            unlabelled += f64::from(u8::from(labels.of_row[rows[j]].is_none()));
        }
    }
    // A pair of labelled rows was counted from both ends.
    ((unlabelled + 1e-3) / (unlabelled + labelled + 1e-3), unlabelled + labelled / 2.0)
}

/// The median of the classes that mix most, however few they are.
fn typical(mut shares: Vec<f64>) -> f64 {
    shares.sort_by(|a, b| b.total_cmp(a));
    let median_down_to = |floor: f64| shares[(shares.partition_point(|&share| share >= floor) - 1) / 2];
    (0..20).fold(shares[0], |typical, _| median_down_to(0.6 * typical))
}

struct Judged {
    class: usize,
    mixing: f64,
    pairs: f64,
    by_chance: f64,
}

/// The absent classes, ascending. `points` have length 1.
pub fn absent_classes(points: &Rows, labels: &Labels) -> Vec<usize> {
    let (narrowed, by_class) = (Metric::narrowing(points).map(|narrow| narrow.apply(points)), labels.by_class());
    let (points, mut classes_judged) = (narrowed.as_ref().unwrap_or(points), Vec::new());
    for half in Half::BOTH {
        let judged: Vec<usize> = half.classes(labels).filter(|&class| by_class[class].len() >= FEWEST_LABELS).collect();
        if judged.is_empty() {
            continue;
        }
        // A metric draws the rows that it was fitted on together, so a class is judged under one that never saw it.
        let points = Metric::fit(points, &half.hidden(labels)).apply(points);
        let (means, copy) = (centroids(&points, labels.labelled(), labels.known), copy_cost(&points, labels));
        let nearest = map_products(&points, &means, |_, cosines| argmin(cosines.iter().map(|cosine| -cosine)).0);
        let mut near = vec![0.0; labels.known];
        labels.unlabelled().into_iter().for_each(|row| near[nearest[row]] += 1.0);
        for classes in judged.chunks(256) {
            let cosines = map_products(&points, &means.select(classes), |_, cosines| cosines.to_vec());
            classes_judged.par_extend(classes.par_iter().enumerate().map(|(i, &class)| {
                let (own, likeness) = (&by_class[class], |row: usize| (cosines[row][i], nearest[row] == class));
                let by_chance = near[class] / (near[class] + own.len() as f64);
                let (mixing, pairs) = mixing(&points, labels, own, likeness, copy);
                Judged { class, mixing, pairs, by_chance }
            }));
        }
    }
    if classes_judged.is_empty() {
        return Vec::new();
    }
    let typical = typical(classes_judged.iter().map(|judged| judged.mixing).collect());
    let mixed: Vec<&Judged> = classes_judged.iter().filter(|judged| judged.mixing >= 0.6 * typical).collect();
    let total = |of: fn(&Judged) -> f64| mixed.iter().copied().map(of).sum::<f64>();
    let is_sound = 20 * mixed.len() > classes_judged.len() && total(|j| j.mixing) >= FREELY * total(|j| j.by_chance);
    // Otherwise a class is absent only if no unlabelled row is nearer to it than to the other known ones.
    let limit = if is_sound { MIXED.min(SHARE_OF_TYPICAL * typical) } else { 0.0 };
    let error = |judged: &Judged| ((typical * (1.0 - typical)).max(0.1) / judged.pairs).sqrt();
    let bar = (SIGNIFICANT.powi(2) + 2.0 * (classes_judged.len() as f64 / USUAL_CLASSES).max(1.0).ln()).sqrt();
    let is_absent =
        |judged: &&Judged| judged.mixing < limit.min(typical - bar * error(judged)) || judged.by_chance == 0.0;
    let mut absent: Vec<usize> = classes_judged.iter().filter(is_absent).map(|judged| judged.class).collect();
    absent.sort_unstable();
    absent
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::testing::blobs;

    #[test]
    fn small_classes_are_not_absent_by_chance() {
        let labels = Labels::new((0..720).map(|row| (row < 360).then_some(row % 60)).collect(), 60);
        assert!(absent_classes(&blobs(60, 12, 64, 0.3), &labels).is_empty());
    }

    #[test]
    fn labelling_whole_bursts_makes_no_class_absent() {
        // Each of 8 classes has 10 scenes of 5 rows. Half of the scenes are labelled.
        let (scenes, jitter) = (blobs(8, 10, 32, 0.5), blobs(400, 1, 32, 0.0));
        let mut points = scenes.select(&(0..400).map(|row| row % 80).collect::<Vec<_>>());
        points.values.iter_mut().zip(jitter.values).for_each(|(value, jitter)| *value += 0.25 * jitter);
        let labels = Labels::new((0..400).map(|row| (row % 80 < 40).then_some(row % 8)).collect(), 8);
        assert!(absent_classes(&points.into_unit(), &labels).is_empty());
    }

    #[test]
    fn none_some_or_most_are_found() {
        let points = blobs(14, 40, 32, 0.5);
        for absent in [0, 3, 9] {
            let is_labelled = |row: usize| row % 14 < 10 && row < 280;
            let rows: Vec<usize> = (0..560).filter(|&row| is_labelled(row) || row % 14 >= absent).collect();
            let labels = Labels::new(rows.iter().map(|&row| is_labelled(row).then_some(row % 14)).collect(), 10);
            assert_eq!(absent_classes(&points.select(&rows), &labels), (0..absent).collect::<Vec<_>>());
        }
    }
}
