//! How much each unlabelled row looks like the labelled ones.
//!
//! If labels fell on their classes at random, an unlabelled row of a known class is as near to labelled rows as they are
//! to each other. So its rank among them, from 0 to 1, is anywhere at all, and that of a new class's row is near 0.

use anyhow::Result;

use super::modularity::tightness;
use crate::cluster::neighbours::argmin;
use crate::cluster::{Labels, Metric, Rows, map_products};

/// A row's likeness is its mean cosine to so many labelled rows. Only a class that has more takes part.
const NEAREST: usize = 3;
/// The most rows that are judged, and that they are judged by.
const MOST_JUDGED: usize = 8000;
const MOST_LABELLED: usize = 2000;

pub struct Familiarity {
    /// The unlabelled rows that are judged, each of which stands for `step`.
    pub(super) rows: Vec<usize>,
    pub(super) step: usize,
    pub(super) points: Rows,
    /// For each, its rank and the class of its nearest labelled row.
    pub(super) ranks: Vec<(f32, usize)>,
    /// The labelled rows that they are judged by.
    pub(super) labelled: Vec<usize>,
    reference: Rows,
    /// Where most rows are labelled, a cluster that is looser than this is of several new classes.
    pub(super) loose: Option<f32>,
    /// Of each known class.
    pub(super) takes_part: Vec<bool>,
}

/// The share of `sorted` that is at most `value`. Below them all it falls off as their lowest quarter does.
fn rank(sorted: &[f32], value: f32) -> f32 {
    let (below, quarter) = (sorted.partition_point(|&other| other < value), (sorted.len() / 4).max(2));
    let spread = sorted[..quarter].iter().map(|low| sorted[quarter] - low).sum::<f32>() / quarter as f32;
    let beyond = (value - sorted[0]).min(0.0) / spread.max(1e-6);
    beyond.exp() * (1 + below) as f32 / (1 + sorted.len()) as f32
}

/// For each of `points`, its rank among the `labelled` ones, and the nearest of those.
fn ranked(points: &Rows, labelled: &Rows) -> Vec<(f32, usize)> {
    let likeness = |itself: Option<usize>, cosines: &[f32]| {
        let mut distances = Vec::from_iter(cosines.iter().map(|cosine| -cosine));
        itself.into_iter().for_each(|place| distances[place] = f32::INFINITY);
        let nearest: [_; NEAREST] = std::array::from_fn(|_| {
            let (place, distance) = argmin(distances.iter().copied());
            distances[place] = f32::INFINITY;
            (place, -distance)
        });
        (nearest.iter().map(|other| other.1).sum::<f32>() / NEAREST as f32, nearest[0].0)
    };
    let mut usual = map_products(labelled, labelled, |row, cosines| likeness(Some(row), cosines).0);
    usual.sort_by(f32::total_cmp);
    map_products(points, labelled, |_, cosines| {
        let (value, nearest) = likeness(None, cosines);
        (rank(&usual, value), nearest)
    })
}

impl Familiarity {
    /// `read` gives some rows' pretrained embeddings, and `labels` are a person's. None if they are too few.
    pub fn new(read: impl Fn(&[usize]) -> Result<Rows>, labels: &Labels) -> Result<Option<Self>> {
        let step = labels.labelled().count().div_ceil(MOST_LABELLED.max(20 * labels.known)).max(1);
        let thinned = |rows: Vec<usize>| Vec::from_iter(rows.into_iter().step_by(step));
        let by_class = Vec::from_iter(labels.by_class().into_iter().map(thinned));
        let takes_part = Vec::from_iter(by_class.iter().map(|rows| rows.len() > NEAREST));
        let mut labelled = Vec::from_iter(by_class.into_iter().filter(|rows| rows.len() > NEAREST).flatten());
        let unlabelled = labels.unlabelled();
        if labelled.is_empty() || unlabelled.is_empty() {
            return Ok(None);
        }
        labelled.sort_unstable();
        let step = unlabelled.len().div_ceil(MOST_JUDGED);
        let rows = Vec::from_iter(unlabelled.into_iter().step_by(step));

        // A metric that had seen the labels would draw the labelled rows together.
        let pretrained = read(&[&labelled[..], &rows].concat())?;
        let all = Metric::fit(&pretrained, &Labels::new(vec![None; pretrained.len()], 0)).apply(&pretrained);
        let [own, judged] = [0..labelled.len(), labelled.len()..all.len()].map(Vec::from_iter);
        let (reference, points) = (pretrained.select(&own), pretrained.select(&judged));
        let ranks = ranked(&all.select(&judged), &all.select(&own)).into_iter();
        let ranks = ranks.filter_map(|(rank, nearest)| Some((rank, labels.of_row[labelled[nearest]]?))).collect();

        let classes = Vec::from_iter(labels.select(&labelled).by_class().into_iter().filter(|rows| !rows.is_empty()));
        let within = classes.iter().map(|rows| tightness(&pretrained.select(rows))).sum::<f32>() / classes.len() as f32;
        let is_mostly_labelled = classes.len() > 1 && 2 * step * rows.len() < labels.of_row.len();
        let loose = is_mostly_labelled.then(|| (within + tightness(&reference)) / 2.0);
        Ok(Some(Self { rows, step, points, ranks, labelled, reference, loose, takes_part }))
    }

    /// The ranks of some rows on their embeddings as they are. Centring on a set that is mostly one class would take
    /// out what that class has in common.
    pub(super) fn plain_ranks(&self, places: &[usize]) -> Vec<f32> {
        ranked(&self.points.select(places), &self.reference).into_iter().map(|found| found.0).collect()
    }

    /// The share of the unlabelled rows that is of no known class. None unless the labels are dense enough to tell.
    pub fn share_new(&self) -> Option<f64> {
        let familiar = 2 * self.ranks.iter().filter(|rank| rank.0 > 0.5).count();
        self.loose.map(|_| 1.0 - familiar as f64 / self.ranks.len() as f64)
    }
}
